//! A recipe: the data, the network and how to train it. Each value is checked where it is read, so that an error has
//! its line.

use std::num::{NonZeroU16, NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::Deserialize;
use toml::Spanned;
use weightspill_learn::train::{
    Architecture, Biases, Family, Init, Loss, Normalise, Optimiser, Rule, Schedule, Settings, Start,
};
use weightspill_model::{Binding, Windows};

use crate::settings::Named;
use crate::values;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub out: Option<PathBuf>,
    pub seed: Option<u64>,
    /// How many networks to train, from consecutive seeds.
    pub count: Option<NonZeroU16>,
    pub checkpoint_seconds: Option<Amount>,
    pub data: Data,
    pub model: Spanned<Network>,
    #[serde(default)]
    pub training: Training,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Data {
    pub train: Spanned<List<PathBuf>>,
    #[serde(default)]
    pub holdout: List<PathBuf>,
    #[serde(default)]
    pub label: List<String>,
    #[serde(default)]
    ignore: List<String>,
    pub shape: Option<Spanned<Vec<NonZeroUsize>>>,
    pub scale: Option<Positive>,
    #[serde(alias = "normalize")]
    pub normalise: Option<Named<Normalise>>,
    window: Option<NonZeroUsize>,
    stride: Option<Spanned<NonZeroUsize>>,
    recording: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Network {
    pub architecture: Option<Named<Family>>,
    pub like: Option<PathBuf>,
    hidden: Option<Spanned<Vec<NonZeroUsize>>>,
    channels: Option<Spanned<Vec<NonZeroUsize>>>,
    init: Option<Named<Init>>,
    #[serde(default)]
    biases: Named<Biases>,
    first_layer_deviation: Option<Positive>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Training {
    pub loss: Option<Named<Loss>>,
    #[serde(alias = "optimizer")]
    optimiser: Named<Optimiser>,
    #[serde(alias = "learning_rate", alias = "lr")]
    rate: Option<Positive>,
    momentum: Option<Spanned<Amount>>,
    weight_decay: Option<Amount>,
    schedule: Named<Schedule>,
    warmup_epochs: u64,
    epochs: Option<NonZeroU64>,
    #[serde(alias = "batch_size")]
    batch: Option<NonZeroUsize>,
    pub flip: Option<Spanned<bool>>,
    pub crop: Option<Spanned<u16>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name in quotes, or a list of them")]
pub enum List<T> {
    One(T),
    Several(Vec<T>),
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self::Several(Vec::new())
    }
}

impl<T> List<T> {
    pub fn items(&self) -> &[T] {
        match self {
            Self::One(item) => std::slice::from_ref(item),
            Self::Several(items) => items,
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number, or a fraction in quotes")]
enum Number {
    Plain(f64),
    Fraction(String),
}

/// A number that is finite and not negative.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Number")]
pub struct Amount(pub f32);

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Amount")]
pub struct Positive(pub f32);

impl TryFrom<Number> for Amount {
    type Error = String;

    fn try_from(number: Number) -> Result<Self, String> {
        let value = match number {
            Number::Plain(value) => value,
            Number::Fraction(text) => values::fraction(&text)?,
        };
        (0.0..1e30)
            .contains(&value)
            .then_some(Self(value as f32))
            .ok_or(format!("{value} is not a finite number of zero or more"))
    }
}

impl TryFrom<Amount> for Positive {
    type Error = &'static str;

    fn try_from(Amount(value): Amount) -> Result<Self, Self::Error> {
        (value > 0.0).then_some(Self(value)).ok_or("this must be above zero")
    }
}

fn sizes(list: &Spanned<Vec<NonZeroUsize>>) -> Vec<usize> {
    list.get_ref().iter().map(|size| size.get()).collect()
}

impl Recipe {
    /// With its paths taken from its own folder.
    pub fn read(file: &crate::settings::Settings, path: &Path) -> Result<Self> {
        let mut recipe: Self = file.parse()?;
        let (Data { train, stride, recording, window, .. }, network) = (&recipe.data, recipe.model.get_ref());
        let takes = |families: &[Family]| network.architecture.is_some_and(|own| families.contains(&own.0));
        let (hidden, channels, momentum) =
            (network.hidden.as_ref(), network.channels.as_ref(), recipe.training.momentum.as_ref());
        let faults = [
            (train.get_ref().items().is_empty().then(|| train.span()), "name a file to train on"),
            (
                (network.architecture.is_some() == network.like.is_some()).then(|| recipe.model.span()),
                "give one of `architecture` and `like`",
            ),
            (
                hidden.filter(|_| !takes(&[Family::Mlp, Family::Cnn])).map(Spanned::span),
                "only \"mlp\" and \"cnn\" take this",
            ),
            (
                channels.filter(|_| !takes(&[Family::Cnn, Family::DsCnn])).map(Spanned::span),
                "only \"cnn\" and \"ds-cnn\" take this",
            ),
            (momentum.filter(|own| own.get_ref().0 >= 1.0).map(Spanned::span), "this must be under 1"),
            (
                stride
                    .as_ref()
                    .map(Spanned::span)
                    .or(recording.as_ref().map(Spanned::span))
                    .filter(|_| window.is_none()),
                "this needs `window`",
            ),
        ];
        if let Some((span, message)) = faults.into_iter().find(|(span, _)| span.is_some()) {
            bail!(file.error(span, message));
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        for list in [recipe.data.train.get_mut(), &mut recipe.data.holdout] {
            *list = List::Several(list.items().iter().map(|own| folder.join(own)).collect());
        }
        recipe.out.iter_mut().chain(&mut recipe.model.get_mut().like).for_each(|own| *own = folder.join(&own));
        Ok(recipe)
    }

    pub fn binding(&self) -> Binding {
        let Data { label, ignore, window, stride, recording, .. } = &self.data;
        let windows = window.map(|length| Windows {
            length: length.get(),
            stride: stride.as_ref().map_or(length, |own| *own.get_ref()).get(),
            recording: recording.clone().map(Spanned::into_inner),
        });
        Binding { labels: label.items().to_vec(), ignored: ignore.items().to_vec(), windows, ..Binding::default() }
    }

    pub fn shape(&self) -> Option<Vec<usize>> {
        self.data.shape.as_ref().map(sizes)
    }

    pub fn architecture(&self) -> Option<Architecture> {
        let Network { architecture, hidden, channels, .. } = self.model.get_ref();
        let usual = Architecture::usual((*architecture)?.0);
        Some(Architecture {
            hidden: hidden.as_ref().map_or(usual.hidden, sizes),
            channels: channels.as_ref().map_or(usual.channels, sizes),
            ..usual
        })
    }

    pub fn start(&self) -> Start {
        let &Network { init, biases, first_layer_deviation, ref like, .. } = self.model.get_ref();
        // A shipped network has no batch normalisation left, and is too deep to start as PyTorch's do.
        let usual = if like.is_some() { Init::He } else { Init::Pytorch };
        Start {
            init: init.map_or(usual, |own| own.0),
            biases: biases.0,
            first_deviation: first_layer_deviation.map(|own| own.0),
        }
    }

    pub fn settings(&self, loss: Loss) -> Settings {
        let (own, usual) = (&self.training, Settings::default());
        let momentum = own.momentum.as_ref().map_or(usual.rule.momentum, |own| own.get_ref().0);
        Settings {
            loss,
            rule: Rule {
                optimiser: own.optimiser.0,
                momentum,
                weight_decay: own.weight_decay.map_or(0.0, |own| own.0),
            },
            rate: own.rate.map_or(if own.optimiser.0 == Optimiser::Sgd { 0.01 } else { usual.rate }, |own| own.0),
            schedule: own.schedule.0,
            warmup: own.warmup_epochs,
            epochs: own.epochs.map_or(usual.epochs, NonZeroU64::get),
            batch: own.batch.map_or(usual.batch, NonZeroUsize::get),
            flip: own.flip.as_ref().is_some_and(|own| *own.get_ref()),
            crop: own.crop.as_ref().map_or(0, |own| (*own.get_ref()).into()),
        }
    }
}
