//! A recipe: the data, the network and how to train it. Each value is checked where it is read, so that an error has
//! its line.

use std::num::{NonZeroU16, NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::Deserialize;
use toml::Spanned;
use weightspill_learn::train::{
    Architecture, Biases, Defence, DefenceKind, Family, Init, Loss, Normalise, Optimiser, Rule, Schedule, Settings,
    Start,
};
use weightspill_model::{Binding, Windows};

use super::values::{Amount, List, Positive};
use crate::settings::Named;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub out: Option<PathBuf>,
    pub seed: Option<u64>,
    /// How many networks to train, from consecutive seeds.
    pub count: Option<NonZeroU16>,
    pub checkpoint_seconds: Option<Amount>,
    #[serde(default)]
    pub data: Data,
    #[serde(default = "unstated")]
    pub model: Spanned<Network>,
    #[serde(default)]
    pub training: Training,
    #[serde(alias = "defense")]
    defence: Option<Spanned<Defended>>,
    past: Option<Spanned<Past>>,
}

/// What a recipe is read for. Shadows take their rows and their architecture from elsewhere.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Training,
    Shadows,
}

fn unstated<T: Default>() -> Spanned<T> {
    Spanned::new(0..0, T::default())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Defended {
    name: Named<DefenceKind>,
    strength: Option<Spanned<Positive>>,
    /// RelaxLoss's most for the true class.
    cap: Option<Spanned<Positive>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Past {
    lambda: Option<Positive>,
    alpha: Option<Spanned<Amount>>,
    epochs: Option<NonZeroU64>,
    #[serde(alias = "learning_rate", alias = "lr")]
    rate: Option<Positive>,
}

impl Default for Data {
    fn default() -> Self {
        toml::from_str("").expect("every key has a default")
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Data {
    #[serde(default = "unstated")]
    pub train: Spanned<List<PathBuf>>,
    /// Rows that a defence compares the members with.
    #[serde(default)]
    pub reference: List<PathBuf>,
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

#[derive(Default, Deserialize)]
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

fn sizes(list: &Spanned<Vec<NonZeroUsize>>) -> Vec<usize> {
    list.get_ref().iter().map(|size| size.get()).collect()
}

impl Recipe {
    /// With its paths taken from its own folder.
    pub fn read(file: &crate::settings::Settings, path: &Path, purpose: Purpose) -> Result<Self> {
        let mut recipe: Self = file.parse()?;
        let (Data { train, stride, recording, window, .. }, network) = (&recipe.data, recipe.model.get_ref());
        let takes = |families: &[Family]| network.architecture.is_some_and(|own| families.contains(&own.0));
        let (hidden, channels, momentum) =
            (network.hidden.as_ref(), network.channels.as_ref(), recipe.training.momentum.as_ref());
        let (trains, defence) = (purpose == Purpose::Training, recipe.defence.as_ref());
        let is_one_of = |kinds: &[DefenceKind]| defence.is_some_and(|own| kinds.contains(&own.get_ref().name.0));
        let [strength, cap] =
            defence.map_or([None; 2], |own| [own.get_ref().strength.as_ref(), own.get_ref().cap.as_ref()]);
        let comparing = defence.filter(|own| own.get_ref().name.0.needs_reference()).map(Spanned::span);
        let faults = [
            (
                (!trains && file.parse::<toml::Table>()?.is_empty()).then_some(0..0),
                "this recipe has no keys; state its [training]",
            ),
            (
                (trains && train.get_ref().items().is_empty()).then(|| train.span()),
                "name a file to `train` on, under [data]",
            ),
            (
                (trains && network.architecture.is_some() == network.like.is_some()).then(|| recipe.model.span()),
                "give one of `architecture` and `like`, under [model]",
            ),
            (
                comparing
                    .or(recipe.past.as_ref().map(Spanned::span))
                    .filter(|_| trains && recipe.data.reference.items().is_empty()),
                "this needs rows that are neither trained on nor audited; name them as `reference` under [data]",
            ),
            (
                strength
                    .filter(|own| {
                        own.get_ref().0 >= 1.0 && is_one_of(&[DefenceKind::Dropout, DefenceKind::LabelSmoothing])
                    })
                    .map(Spanned::span),
                "this must be under 1",
            ),
            (
                cap.filter(|own| own.get_ref().0 > 1.0 || !is_one_of(&[DefenceKind::RelaxLoss])).map(Spanned::span),
                "only \"relax-loss\" takes this, and at most 1",
            ),
            (
                recipe
                    .past
                    .iter()
                    .flat_map(|own| &own.get_ref().alpha)
                    .find(|own| own.get_ref().0 > 8.0)
                    .map(Spanned::span),
                "this must be at most 8",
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
        for list in [recipe.data.train.get_mut(), &mut recipe.data.holdout, &mut recipe.data.reference] {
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
        let &Network { init, biases, first_layer_deviation, architecture, .. } = self.model.get_ref();
        let usual = if architecture.is_some() { Init::Pytorch } else { Start::LIKE.init };
        Start {
            init: init.map_or(usual, |own| own.0),
            biases: biases.0,
            first_deviation: first_layer_deviation.map(|own| own.0),
        }
    }

    /// The scale and the normalisation that it states, or that its architecture implies.
    pub fn normalisation(&self) -> Option<(f32, Normalise)> {
        let usual = if self.model.get_ref().architecture.is_some() { Normalise::Standardise } else { Normalise::None };
        let found = (self.data.scale.map_or(1.0, |own| own.0), self.data.normalise.map_or(usual, |own| own.0));
        (found != (1.0, Normalise::None)).then_some(found)
    }

    /// PAST's epochs, after those of `training`.
    pub fn tuning(&self, training: Settings) -> Option<Settings> {
        let (own, usual, past) = (self.past.as_ref()?.get_ref(), training.tuning(), DefenceKind::Past.usual(0));
        let (strength, shape) = (
            own.lambda.map_or(past.strength, |own| own.0),
            own.alpha.as_ref().map_or(past.shape, |own| own.get_ref().0),
        );
        Some(Settings {
            epochs: own.epochs.map_or(usual.epochs, NonZeroU64::get),
            rate: own.rate.map_or(usual.rate, |own| own.0),
            defence: Some(Defence { strength, shape, ..past }),
            ..usual
        })
    }

    pub fn settings(&self, loss: Loss, outputs: usize) -> Settings {
        let defence = self.defence.as_ref().map(Spanned::get_ref).map(|Defended { name, strength, cap }| {
            let (usual, or) = (name.0.usual(outputs.max(2)), |own: &Option<Spanned<Positive>>, usual| {
                own.as_ref().map_or(usual, |own| own.get_ref().0)
            });
            Defence { strength: or(strength, usual.strength), shape: or(cap, usual.shape), ..usual }
        });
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
            is_relative: false,
            schedule: own.schedule.0,
            warmup: own.warmup_epochs,
            epochs: own.epochs.map_or(usual.epochs, NonZeroU64::get),
            batch: own.batch.map_or(usual.batch, NonZeroUsize::get),
            flip: own.flip.as_ref().is_some_and(|own| *own.get_ref()),
            crop: own.crop.as_ref().map_or(0, |own| (*own.get_ref()).into()),
            defence,
        }
    }
}
