//! The verdict on a set of attacks.

use weightspill_core::extract::Access;

use super::{Attack, Details, Options};
use crate::{Verdict, count};

/// The verdict, the access that it is about, its summary and its advice.
pub(super) fn conclude(
    Details { attacks, queries_per_second }: &Details,
    options: &Options,
) -> (Verdict, Access, String, String) {
    let gives = |attack: &Attack| {
        format!(
            "{} access gives {} in {}",
            attack.extraction.access.name(),
            attack.extraction.describe(),
            attack.cost(*queries_per_second)
        )
    };
    if let Some(attack) = attacks.iter().find(|attack| attack.leaks) {
        let advice = match (attack.extraction.access, &attack.extraction.distilled) {
            (Access::Value, None) => {
                "Answer with labels or coarse scores, and limit how many queries the device takes."
            }
            (Access::Value | Access::Label, _) => {
                "Limit how many queries the device takes; coarser answers only slow this attack. Far fewer may give a copy too, so try your limit as --budget."
            }
            _ => "Do not answer with gradients or saliency maps, or limit how many queries the device takes.",
        };
        return (Verdict::Leaks, attack.extraction.access, gives(attack), advice.to_owned());
    }
    let share = |attack: &&Attack| attack.extraction.measures.agreement.map_or(0.0, |agreement| agreement.share);
    let trained = || attacks.iter().filter(|attack| attack.extraction.method == super::Method::Distill);
    let Some(best) = trained().max_by(|a, b| share(a).total_cmp(&share(b))) else {
        let first = attacks.first().map(|attack| &attack.extraction);
        let summary = format!("no exact copy: {}", first.map_or("labels alone allow none", |first| &first.reason));
        let advice =
            "This is not safe. Give --holdout, so that a copy can be trained on real rows and judged on others.";
        return (Verdict::Inconclusive, first.map_or(Access::Label, |first| first.access), summary, advice.to_owned());
    };
    let access = best.extraction.access;
    let summary = match best.extraction.is_blank() {
        true => format!("no copy: {}", best.extraction.reason),
        false => format!("no close copy: {}", gives(best)),
    };
    match trained().find_map(|attack| doubt(attack, attacks, options)) {
        Some(doubt) => (Verdict::Inconclusive, access, summary, format!("This is not safe: {doubt}.")),
        None => {
            let advice =
                format!("This holds for {} queries. Make the device refuse more.", count(best.extraction.queries));
            (Verdict::Resisted, access, summary, advice)
        }
    }
}

/// Why a failed distillation does not show that the model resists, if it does not.
fn doubt(attack: &Attack, all: &[Attack], options: &Options) -> Option<String> {
    let (own, queries) = (&attack.extraction, attack.extraction.queries);
    let Some((distilled, agreement)) = own.distilled.as_ref().zip(own.measures.agreement) else {
        return Some("no copy could be trained and then judged on real rows".to_owned());
    };
    // A device's limit may have gone on an earlier attack.
    let is_limited = distilled.met_limit && all.iter().all(|other| 9 * other.extraction.queries <= 10 * queries);
    let is_spent = options.budget.is_some_and(|budget| 10 * queries >= 8 * budget);
    Some(match () {
        () if options.doubt.is_some() => options.doubt?.to_owned(),
        () if agreement.most() >= options.least_agreement => {
            format!(
                "the {} rows that judged the copy cannot tell it from one over the line; give more, with every class among them",
                count(agreement.rows as u64)
            )
        }
        () if !is_limited && options.budget.is_none() => {
            "more queries would give a better copy. State the most that an attacker gets, with --budget".to_owned()
        }
        () if distilled.real_inputs < distilled.inputs || !(is_limited || is_spent) => {
            format!(
                "the budget allows more real inputs than the {} that were asked about",
                count(distilled.real_inputs as u64)
            )
        }
        () if !distilled.fits_answers || own.access == Access::GradientOnly => {
            "the check's short training did not learn the answers. Try `extract --method distill` with more --steps"
                .to_owned()
        }
        () => return None,
    })
}
