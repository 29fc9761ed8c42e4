//! Holding an [`Outcome`] to the lines, and putting it into words.

use weightspill_core::hyper::{FeatureMap, Intercept, Range};
use weightspill_model::{Body, Model};

use super::conventions::{self, Parameters, Sizes, describe};
use super::outcome::{Outcome, Recovery};
use super::weighting::Scheme;
use super::{Details, Estimator, Options, Training, evidence};
use crate::data_fit::better_scaling;
use crate::{Check, Finding, Verdict, figure, figure_with_interval};

/// The lines between the verdicts, as factors.
#[derive(Clone, Copy, Debug)]
pub struct Lines {
    /// An interval that stays within this of its estimate leaks.
    pub pinned: f64,
    /// One whose ends are further apart than this resists.
    pub hidden: f64,
}

impl Lines {
    pub const USUAL: Self = Self { pinned: 2.0, hidden: 10.0 };
}

impl Default for Lines {
    fn default() -> Self {
        Self::USUAL
    }
}

const WITH_DATA: &str = "has the weights and the training data";
const WITHOUT_DATA: &str = "has the weights alone";
const FIX_THE_DATA: &str = "Give --train the rows that trained the model, in its column order and units. \
    If they are only some of them, say how many there were with --trained-rows.";

/// A verdict with its summary and advice.
type Ruling = (Verdict, String, String);

fn finding(
    (verdict, summary, advice): Ruling,
    attacker: &'static str,
    notes: Vec<String>,
    details: Details,
    Lines { pinned, hidden }: Lines,
) -> Finding {
    let line = format!(
        "leaks if the 95% interval pins each parameter within {pinned}x; resisted if it is wider than {hidden}x"
    );
    let details = crate::Details::Hyperparameters(details);
    Finding {
        check: Check::Hyperparameters,
        verdict,
        attacker,
        summary,
        line,
        advice,
        notes,
        details,
        charts: Vec::new(),
        samples: None,
    }
}

pub(super) fn unsupported(reason: &str, lines: Lines) -> Finding {
    let advice = "This says nothing about what the model gives away. The check reads linear, kernel and dense models.";
    finding((Verdict::NotRun, reason.to_owned(), advice.into()), WITH_DATA, Vec::new(), Details::default(), lines)
}

pub(super) fn judge(outcome: Outcome, model: &Model, training: Option<Training>, options: &Options) -> Finding {
    let mut details = Details {
        kernel: if let Body::Kernel(machine) = &model.body { Some(machine.kernel.name()) } else { None },
        storage: Some(model.body.storage()),
        ..Details::default()
    };
    // Scores on other scalings cost passes, so they are taken only where the attack has failed.
    let unscaled = |training: Training| (!outcome.is_decisive()).then(|| better_scaling(model, training.data))?;
    let doubt = training.and_then(|training| training.fit.doubt.clone().or_else(|| unscaled(training)));
    // With only some of the rows, their means are bound to differ from a scaler's.
    let expected = options.trained_rows.is_some() && training.is_some_and(|training| !training.fit.is_near_chance());
    let certain = outcome.is_certain();
    let ruling = match (outcome, doubt.clone()) {
        (Outcome::NeedsData, _) => {
            let advice = "Run it again with --train, as an attacker who has or can guess the data would.";
            (Verdict::NotRun, "this model's hyperparameters are read with its training data".into(), advice.into())
        }
        (Outcome::NotApplicable(reason), _) => {
            (Verdict::NotRun, reason, "Leave out the hints, or correct them.".into())
        }
        (Outcome::Found(recovery), _) if doubt.is_none() || expected || certain => {
            let (ruling, mut notes) = rule(&recovery, model, training, options, doubt.is_none(), &mut details);
            if let Some(doubt) = doubt.filter(|_| !expected) {
                notes.push(format!("The result stands on the weights' own evidence, although {doubt}."));
            }
            let lead = conventions_of(&recovery, model, sizes(model, training, options))[0].1[0];
            let charts = evidence::chart(&recovery, model, lead).into_iter().collect();
            return Finding {
                charts,
                ..finding(
                    ruling,
                    if recovery.needs_data { WITH_DATA } else { WITHOUT_DATA },
                    notes,
                    details,
                    options.lines,
                )
            };
        }
        (_, Some(doubt)) => (Verdict::Inconclusive, doubt, FIX_THE_DATA.to_owned()),
        (Outcome::Unclear { reason, advice }, None) => (Verdict::Inconclusive, reason, advice.into()),
        (_, None) => no_fit(model, options),
    };
    finding(ruling, if training.is_some() { WITH_DATA } else { WITHOUT_DATA }, Vec::new(), details, options.lines)
}

fn no_fit(model: &Model, options: &Options) -> Ruling {
    let rounding = if model.body.is_rounded() { ", or the rounding is too coarse to undo" } else { "" };
    let tried = if options.loss.is_some() || options.penalty.is_some() {
        "the stated objective"
    } else {
        "any objective tried"
    };
    let summary = format!(
        "the weights are not the optimum of {tried} on these rows: \
         the rows or their column order differ from training's, or training stopped early or used another objective{rounding}"
    );
    (Verdict::Inconclusive, summary, format!("{FIX_THE_DATA} Give any weights with --weight or --class-weight."))
}

fn rule(
    recovery: &Recovery,
    model: &Model,
    training: Option<Training>,
    options: &Options,
    data_fits: bool,
    details: &mut Details,
) -> (Ruling, Vec<String>) {
    let mut notes = recovery.notes.clone();
    let sizes = sizes(model, training, options);
    let conventions = conventions_of(recovery, model, sizes);
    let (lead_name, lead) = conventions.first().expect("some convention always fits");
    let name = describe(recovery.objective, recovery.classifies);
    let values = if *lead_name == "scikit-learn" { listed(lead) } else { format!("{lead_name} {}", listed(lead)) };
    let hidden = recovery.width_is_inherent
        && data_fits
        && options.estimator == Estimator::Best
        && recovery.strengths.total.wider_than(options.lines.hidden);
    let inconclusive = |summary: String, advice: &str| (Verdict::Inconclusive, summary, advice.to_owned());

    if let Scheme::Fitted(ratio) = recovery.weighting {
        let summary = format!(
            "{name} in which the second class weighs {} times the first; if the first has weight 1, {values}",
            figure(ratio)
        );
        return (
            inconclusive(summary, "Only C times each weight can be read. State the weights with --class-weight."),
            notes,
        );
    }
    if !recovery.rivals.is_empty() && !hidden && recovery.strengths.total.low == 0.0 {
        let summary =
            "no penalty shows in the weights: there is none, or it is too weak to tell from what training left"
                .to_owned();
        return (inconclusive(summary, "To bound it, state the algorithm with --loss and --penalty."), notes);
    }
    if !recovery.rivals.is_empty() && !hidden {
        let rivals: Vec<_> = recovery.rivals.iter().map(|&rival| describe(rival, recovery.classifies)).collect();
        let summary = format!("the weights do not tell {name} from {}", rivals.join(" or "));
        return (
            inconclusive(summary, "An attacker may know the algorithm: state it with --loss and --penalty."),
            notes,
        );
    }
    if lead.iter().all(|(_, range)| range.low == 0.0 && range.high.is_infinite()) {
        let summary = format!("as {name}, the weights put no bound on the penalty that this attack can find");
        return (inconclusive(summary, width_advice(recovery, model)), notes);
    }
    if recovery.rivals.is_empty() {
        describe_in(details, recovery, &conventions, options);
        details.layers = recovery
            .layers
            .iter()
            .map(|(name, strength)| conventions::of_layer(name, *strength, recovery.objective.loss, sizes))
            .collect();
    }
    if recovery.batch_shares.len() > 1 && matches!(model.body, Body::Network(_)) {
        notes.push(
            "scikit-learn's alpha depends on the batch size, which the weights do not show; --batch-size states it."
                .into(),
        );
    }
    let pinned = lead.iter().all(|(_, range)| range.pins_within(options.lines.pinned));
    let misses = |range: &Range, truth: f64| {
        range.low > options.lines.pinned * truth || range.high * options.lines.pinned < truth
    };
    let misled = options.true_strength.is_some_and(|truth| misses(&recovery.strengths.total, truth))
        || !options.true_values.is_empty()
            && options.true_values.iter().all(|(name, truth)| {
                let range =
                    conventions.iter().flat_map(|convention| &convention.1).find(|parameter| parameter.0 == name);
                if range.is_none() {
                    notes.push(format!("--true-value names {name:?}, which this objective does not have."));
                }
                range.is_some_and(|(_, range)| misses(range, *truth))
            });
    let ruling = if misled && data_fits && (pinned || recovery.width_is_inherent) && options.trained_rows.is_none() {
        let advice =
            "The weights point at another value. Whoever has the data can still cross-validate one of their own.";
        (
            Verdict::Resisted,
            format!("{name}, {values}, which is over {}x from the true value", options.lines.pinned),
            advice.into(),
        )
    } else if recovery.differs_by_layer
        && recovery.layers.iter().all(|(_, range)| range.pins_within(options.lines.pinned))
    {
        (Verdict::Leaks, format!("{name}, whose strength differs by layer"), leak_advice(recovery).into())
    } else if pinned {
        (Verdict::Leaks, format!("{name}, {values}"), leak_advice(recovery).into())
    } else if hidden {
        let summary = if recovery.rivals.is_empty() {
            format!("{name}, {values}")
        } else {
            "the stored weights show neither the penalty's kind nor its strength".into()
        };
        (
            Verdict::Resisted,
            summary,
            "This attack learns little. Whoever has the data can still cross-validate a value of their own.".into(),
        )
    } else {
        inconclusive(format!("{name}, {values}, which is too wide to call a leak"), width_advice(recovery, model))
    };
    (ruling, notes)
}

/// The one to lead with comes first.
fn conventions_of(recovery: &Recovery, model: &Model, sizes: Sizes) -> Vec<(&'static str, Parameters)> {
    let mut conventions = conventions::all(recovery, sizes);
    if matches!(model.body, Body::Graph(_) | Body::Network(_)) && recovery.batch_shares.len() != 1 {
        // PyTorch decays biases and Keras does not, which is the best guess at whose network it is.
        let own =
            if matches!(recovery.intercepts.first(), Some(Intercept::Penalised(_))) { "pytorch" } else { "keras" };
        conventions.sort_by_key(|(name, _)| *name != own);
    }
    conventions
}

fn sizes(model: &Model, training: Option<Training>, options: &Options) -> Sizes {
    let (given, weight) = training
        .map_or((1.0, 1.0), |training| (training.data.rows() as f64, training.data.class_totals().iter().sum()));
    let rows = options.trained_rows.map_or(given, |rows| rows as f64);
    Sizes { rows, weight: weight * rows / given, outputs: model.body.outputs() as f64 }
}

fn describe_in(
    details: &mut Details,
    recovery: &Recovery,
    conventions: &[(&'static str, Parameters)],
    options: &Options,
) {
    details.loss = Some(if recovery.insensitive { conventions::INSENSITIVE } else { recovery.objective.loss.name() });
    details.penalty = Some(recovery.objective.penalty.name());
    details.intercept = recovery.intercepts.first().map(|mode| match mode {
        Intercept::Free => "free",
        Intercept::Penalised(_) => "penalised",
        Intercept::Absent => "absent",
    });
    details.class_weights = recovery.classifies.then(|| recovery.weighting.name());
    details.method = Some(recovery.method);
    let interval = |&(name, range): &(&'static str, Range)| {
        // Noise can put an estimate below zero. The paper's is shown as it is; ours is moved inside its interval.
        let usable = range.estimate > 0.0 || options.estimator == Estimator::Paper;
        let inside = if range.high.is_finite() { range.low.midpoint(range.high) } else { 2.0 * range.low };
        (name, Range { estimate: if usable { range.estimate } else { inside }, ..range }.into())
    };
    details.parameters =
        conventions.iter().map(|(name, parameters)| (*name, parameters.iter().map(interval).collect())).collect();
}

fn listed(parameters: &Parameters) -> String {
    let each = parameters
        .iter()
        .map(|(name, range)| format!("{name} {}", figure_with_interval(range.estimate, range.low, range.high)));
    each.collect::<Vec<_>>().join(", ")
}

fn leak_advice(recovery: &Recovery) -> &'static str {
    if recovery.needs_data {
        "Treat this value as known to anyone who has the model and its training data. Keep one of the two private, \
         or run `weightspill harden` to ship weights trained at another value; rounding them hides little."
    } else {
        "Treat this value as known to anyone who has the model file, and note that its support vectors are training rows. \
         To hide them, ship a model fitted to this one's outputs."
    }
}

fn width_advice(recovery: &Recovery, model: &Model) -> &'static str {
    if recovery.objective.features == FeatureMap::Network {
        "The network is not near enough to a stationary point. This is not safe: a stronger attack may do better."
    } else if model.body.is_rounded() {
        "Rounding, or a solver that stopped early, blurs the value without hiding it. Do not count on it staying secret."
    } else {
        "The penalty is weak or absent, or training stopped early. This is not safe: an attacker who repeats the training may do better."
    }
}
