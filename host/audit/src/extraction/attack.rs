//! One attack under one kind of access, and its measurement.

use memmap2::MmapMut;
use weightspill_core::Error;
use weightspill_core::extract::{
    self, Access, Counted, Ending, Interface, Method, Oracle, Reading, Recovered, Refusal, Replica, Settings,
};
use weightspill_solve::Faer;

use super::frame::{Frame, Framed};
use super::measure::{Fresh, Measures, measure};
use super::stolen::Stolen;
use super::{Copied, Extraction, normalised};

/// The most units in a layer, and the most numbers in their weights, that there is room for by default.
const MOST_UNITS: usize = 2048;
const MOST_WEIGHTS: usize = 1 << 24;

/// A model that can be asked under more than one kind of access.
pub trait Victim {
    /// As an attacker has it, behind any guard.
    fn attackers(&mut self, access: Access) -> &mut dyn Oracle<f64>;
    /// As plainly as its owner can have it, to score a copy with. It gives at least this access.
    fn owners(&mut self, access: Access) -> &mut dyn Oracle<f64>;
    /// What went wrong with the last query. The next may start the victim again.
    fn take_failure(&mut self) -> Option<Failure>;
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub message: String,
    /// Whether it only lacked what this kind of access asks for.
    pub is_unoffered: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan<'a> {
    pub method: Method,
    pub access: Access,
    pub budget: u64,
    pub most_units: Option<usize>,
    /// How many fresh random inputs measure the copy. With none, real rows are not asked about either.
    pub verify: usize,
    pub seed: u64,
    /// Real rows. An exact attack learns only each input's mean and range from them; distillation asks about them.
    pub ranges: &'a [f64],
    /// Real rows that the attack never sees, to judge the copy on.
    pub holdout: &'a [f64],
    /// Whether outputs that are no probabilities stand for classes all the same.
    pub classifies: bool,
}

/// The error under which a copy is exact: a little above what the victim's own rounding allows.
fn exact_within(interface: &Interface<f64>) -> f64 {
    match interface.access {
        _ if interface.precision > f64::EPSILON => 1e-4,
        Access::Value => 1e-6,
        _ => 1e-8,
    }
}

pub fn extract(victim: &mut dyn Victim, plan: &Plan) -> weightspill_core::Result<Extraction> {
    let oracle = victim.attackers(plan.access);
    let interface = oracle.interface();
    let most_units = plan.most_units.unwrap_or(MOST_UNITS.min(MOST_WEIGHTS / (interface.inputs + interface.outputs)));
    let frame = Frame::new(&interface, if plan.method == Method::Exact { plan.ranges } else { &[] });
    // Straight from the system, which clears only the pages that are touched. A small victim needs few of them.
    let needed = 8 * extract::ample_memory(interface.inputs, interface.outputs, most_units);
    let mut pages = MmapMut::map_anon(needed).or(Err(Error::BufferTooSmall { needed, given: 0 }))?;
    let mut counted = Counted::new(oracle, plan.budget);
    let settings = Settings { most_units, seed: plan.seed };
    let mut framed = Framed::new(&mut counted, &frame, plan.budget);
    let recovered =
        extract::recover_by(plan.method, Faer, &mut framed, settings, bytemuck::cast_slice_mut(&mut pages))?;
    let (is_single, Recovered { mut ending, mut check_error, .. }) = (interface.precision > f64::EPSILON, recovered);
    let mut copy = Stolen::new(&recovered, &frame, is_single);
    if recovered.reading == Reading::Softmax && ending == Ending::Smooth {
        match normalised::solve(&mut framed, plan.seed) {
            Ok(Some((scores, error))) => {
                (copy, ending, check_error) =
                    (Stolen::one_against_rest(scores, &frame, is_single), Ending::Complete, error);
            }
            Ok(None) | Err(Refusal::Budget) => {}
            Err(refusal) => ending = refusal.into(),
        }
    }
    drop(framed);
    let attacked = Attacked {
        copy,
        ending,
        check_error,
        queries: counted.queries(),
        planes: recovered.first.unwrap_or(recovered.last),
    };
    Ok(judge(victim, plan, interface, &frame, attacked))
}

/// Measures a copy that an attack elsewhere made.
pub fn judge_remote(
    victim: &mut dyn Victim,
    plan: &Plan,
    interface: Interface<f64>,
    recovered: &Recovered<f64>,
    queries: u64,
) -> Extraction {
    let (frame, &Recovered { ending, check_error, first, last, .. }) = (Frame::new(&interface, &[]), recovered);
    let attacked = Attacked {
        copy: Stolen::new(recovered, &frame, true),
        ending,
        check_error,
        queries,
        planes: first.unwrap_or(last),
    };
    judge(victim, plan, interface, &frame, attacked)
}

struct Attacked<'a> {
    copy: Stolen,
    ending: Ending,
    check_error: f64,
    queries: u64,
    planes: Replica<'a, f64>,
}

fn judge(
    victim: &mut dyn Victim,
    plan: &Plan,
    interface: Interface<f64>,
    frame: &Frame,
    attacked: Attacked,
) -> Extraction {
    let Attacked { copy, mut ending, check_error, queries, planes } = attacked;
    let (mut measures, mut verification_queries, mut failure) = (Measures::default(), 0, victim.take_failure());
    let mut is_measured = plan.verify > 0 && !matches!(ending, Ending::OracleFailed | Ending::NotFinite);
    if is_measured {
        let fresh = Fresh {
            count: plan.verify.max(16),
            real: plan.holdout,
            seed: plan.seed,
            frame,
            planes,
            classifies: plan.classifies || copy.reading != Reading::Scores,
            is_floating: !plan.access.has_values(),
        };
        let mut counted = Counted::new(victim.owners(plan.access), u64::MAX);
        match measure(&mut counted, &copy, &fresh) {
            Ok(measured) => measures = measured,
            // A device's own limit leaves the attack's checks as the only ones.
            Err(Refusal::Budget) => is_measured = false,
            Err(refusal) => ending = refusal.into(),
        }
        (verification_queries, failure) = (counted.queries(), victim.take_failure());
    }
    let doubt = match ending {
        Ending::Complete if is_measured => doubt_of_measures(&measures, exact_within(&interface)),
        Ending::Complete => doubt_of_checks(check_error, exact_within(&interface), &copy),
        _ => Some(failure.as_ref().map_or(ending.to_string(), |failure| format!("{ending}: {}", failure.message))),
    };
    Extraction {
        method: if plan.method == Method::Exact { super::Method::Exact } else { super::Method::Paper },
        access: plan.access,
        exact: doubt.is_none(),
        queries,
        verification_queries,
        hidden_units: copy.hidden.iter().sum(),
        hidden_layers: copy.hidden.clone(),
        outputs: copy.reading,
        measures,
        ending,
        reason: doubt.unwrap_or_else(|| "the copy agrees with the victim at every fresh point".to_owned()),
        distilled: None,
        copy: Copied::Recovered(copy),
        failure,
    }
}

fn doubt_of_measures(measures: &Measures, within: f64) -> Option<String> {
    match (measures.max_relative_error, measures.edge_error) {
        (None, _) => Some(
            "the victim's outputs did not vary on the fresh inputs, so they bear nothing out; give real rows".into(),
        ),
        (Some(error), _) if error > within => Some(format!(
            "the attack found nothing more, but on fresh inputs the copy is {error:.1e} off, above {within:.0e}"
        )),
        (_, Some(error)) if error > 3.0 * within => {
            Some(format!("the copy is right on usual inputs, but {error:.1e} off at the edge of their range"))
        }
        _ => None,
    }
}

fn doubt_of_checks(error: f64, within: f64, copy: &Stolen) -> Option<String> {
    // The attack tries far fewer points than a measurement does, so its largest error must be well under the line.
    (copy.is_blank() || error > within / 10.0)
        .then(|| "the attack's own checks do not bear the copy out, and it was not measured".to_owned())
}
