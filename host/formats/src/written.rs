//! What formats share in listing what a file simply says.

use weightspill_model::{Written, WrittenKind};

/// Words that mark a name as a training setting's.
const SETTINGS: [&str; 22] = [
    "alpha",
    "lambda",
    "l1",
    "l2",
    "l1_ratio",
    "c",
    "nu",
    "penalty",
    "weight_decay",
    "decay",
    "regularization",
    "regularisation",
    "regularizer",
    "learning_rate",
    "lr",
    "momentum",
    "epochs",
    "batch_size",
    "dropout",
    "optimizer",
    "optimiser",
    "hyperparameters",
];
const OPTIMISER_ARRAYS: [&str; 6] = ["optimizer", "optimiser", "exp_avg", "exp_avg_sq", "momentum_buffer", "adam"];
const DATA_ARRAYS: [&str; 8] = ["x", "y", "x_train", "y_train", "train_x", "train_y", "train_data", "training_data"];

/// Lower-case words between underscores, with one at each end.
fn words(name: &str) -> String {
    let spaced = name.char_indices().flat_map(|(index, c)| {
        let starts_word = c.is_uppercase() && name[..index].ends_with(char::is_lowercase);
        starts_word.then_some('_').into_iter().chain([if c.is_alphanumeric() { c.to_ascii_lowercase() } else { '_' }])
    });
    format!("_{}_", spaced.collect::<String>())
}

fn mentions(name: &str, vocabulary: &[&str]) -> bool {
    let words = words(name);
    vocabulary.iter().any(|word| words.contains(&format!("_{word}_")))
}

fn shortened(text: &str) -> String {
    const MOST: usize = 120;
    text.chars().take(MOST).chain(text.chars().nth(MOST).map(|_| '…')).collect()
}

/// A metadata entry, which is a hyperparameter if its key is a setting's or its text assigns one.
pub(crate) fn entry(key: &str, value: &str) -> Option<Written> {
    let assigned =
        value.split(['=', ':']).rev().skip(1).filter_map(|before| {
            before.trim_end_matches([' ', '"', '\'']).rsplit([' ', ',', '{', '(', '"', '\'']).next()
        });
    let is_setting =
        mentions(key, &SETTINGS) || assigned.into_iter().any(|name| SETTINGS.contains(&words(name).trim_matches('_')));
    let kind = if is_setting { WrittenKind::Hyperparameter } else { WrittenKind::Metadata };
    (!value.is_empty()).then(|| kind.says(format!("{} = {}", shortened(key), shortened(value))))
}

/// An array that the model does not use. `value` is its contents if it holds one thing.
pub(crate) fn spare_array(name: &str, value: Option<String>) -> Written {
    let described = format!("the array {:?}", shortened(name));
    match value.and_then(|value| entry(name, &value)) {
        _ if mentions(name, &OPTIMISER_ARRAYS[2..]) => WrittenKind::OptimiserState.says(described),
        Some(entry) => entry,
        None if mentions(name, &OPTIMISER_ARRAYS) => WrittenKind::OptimiserState.says(described),
        None if DATA_ARRAYS.contains(&words(name).trim_matches('_')) => WrittenKind::TrainingRows.says(described),
        None if mentions(name, &["alphas", "cs", "l1_ratio", "c", "alpha"]) => {
            WrittenKind::Hyperparameter.says(described)
        }
        None => WrittenKind::Metadata.says(described),
    }
}

pub(crate) fn names<'a>(what: &str, names: impl Iterator<Item = &'a str>) -> Option<Written> {
    let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
    let example = names.get(names.len() / 2)?;
    Some(WrittenKind::Names.says(format!("the names of {} {what}, such as {:?}", names.len(), shortened(example))))
}
