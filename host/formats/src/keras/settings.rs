//! The training settings in a Keras configuration. They are listed, and never reach the model.

use serde_json::Value;
use weightspill_model::{Written, WrittenKind};

use super::topology::class;

pub(super) fn of_layers(layers: &[&Value]) -> Vec<Written> {
    let mut settings: Vec<(String, usize)> = Vec::new();
    for layer in layers {
        for (key, value) in layer["config"].as_object().into_iter().flatten() {
            let is_dropout = (key == "rate" && class(layer).contains("Dropout")) || key.ends_with("dropout");
            let setting = match number(value) {
                _ if key.ends_with("_regularizer") && value.is_object() => {
                    format!("{key} {}", numbers(&value["config"]))
                }
                Some(rate) if is_dropout && rate > 0.0 => format!("dropout {rate}"),
                _ => continue,
            };
            match settings.iter_mut().take(100).find(|known| known.0 == setting) {
                Some(known) => known.1 += 1,
                None => settings.push((setting, 1)),
            }
        }
    }
    settings
        .into_iter()
        .map(|(setting, count)| WrittenKind::Hyperparameter.says(format!("{setting}, on {count} layer(s)")))
        .collect()
}

pub(super) fn of_training(training: &Value) -> Vec<Written> {
    let optimiser =
        [&training["optimizer_config"], &training["optimizer"]].into_iter().find(|optimiser| !optimiser.is_null());
    let optimiser = optimiser.map(|optimiser| format!("optimiser {}", object(optimiser)));
    let loss = (!training["loss"].is_null()).then(|| format!("loss {}", object(&training["loss"])));
    optimiser.into_iter().chain(loss).map(|what| WrittenKind::Hyperparameter.says(what)).collect()
}

/// Settings were `f32` on their way here, and read best as that.
fn number(value: &Value) -> Option<f32> {
    value.as_f64().map(|number| number as f32)
}

/// A name, or a class with its numbers.
fn object(value: &Value) -> String {
    value.as_str().map_or_else(|| format!("{} ({})", class(value), numbers(&value["config"])), str::to_owned)
}

fn numbers(config: &Value) -> String {
    let each = config.as_object().into_iter().flatten().filter_map(|(key, value)| match number(value) {
        Some(number) if number != 0.0 && !key.starts_with("ema_") => Some(format!("{key} = {number:?}")),
        None if key == "learning_rate" && value.is_object() => Some(format!("{key} = {}", object(value))),
        _ => None,
    });
    each.collect::<Vec<_>>().join(", ")
}
