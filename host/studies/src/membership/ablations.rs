//! PAST with one thing changed at a time.

use weightspill_audit::chart::{Axis, Chart, Stroke};
use weightspill_audit::percent;
use weightspill_learn::train::{Defence, DefenceKind};

use super::lab::{Lab, Trained};
use super::{Sweep, curves, past, train_all};
use crate::study::{Result, Study};

const MEAN: &str = "mean advantage";

/// Accuracy and advantage against one setting.
fn along(title: &str, label: &str, points: &[(f64, &Trained)]) -> Chart {
    let mut chart = Chart::new(title, Axis::linear(label), Axis::linear("%"));
    chart.add("test accuracy", 0, Stroke::Solid, points.iter().map(|(at, own)| [*at, 100.0 * own.standing.accuracy]));
    chart.add(MEAN, 1, Stroke::Dashed, points.iter().map(|(at, own)| [*at, 100.0 * own.mean_advantage()]));
    chart
}

fn listed(points: &[(f64, &Trained)]) -> String {
    let each = points
        .iter()
        .map(|(at, own)| format!("{at}: {} at {}", percent(own.mean_advantage()), percent(own.standing.accuracy)));
    each.collect::<Vec<_>>().join("; ")
}

pub fn run(lab: &Lab, base: &Trained, lambda: f32, study: &mut Study) -> Result<()> {
    let sweep = |name, defences: &[Defence]| {
        let plans: Vec<_> = defences.iter().map(|&defence| (defence, Some((base, lab.tuning_epochs)))).collect();
        train_all(lab, &plans).map(|points| Sweep { name, points })
    };
    let of_kind = |kind: DefenceKind, strengths: [f32; 4]| {
        sweep(kind.name(), &strengths.map(|strength| Defence { kind, strength, shape: 1.5 }))
    };
    let alphas = |name, factor: f32| sweep(name, &[0.0, 1.0, 2.0, 3.0].map(|alpha| past(factor * lambda, alpha)));
    let best_of = |sweeps: &[&Sweep]| {
        let bests: Vec<_> = sweeps.iter().map(|sweep| sweep.best(base, Trained::mean_advantage)).collect();
        let said: Vec<_> =
            sweeps.iter().zip(&bests).map(|(sweep, &best)| sweep.said(best, Trained::mean_advantage)).collect();
        let least: Vec<f64> = bests.iter().map(|best| best.map_or(1.0, Trained::mean_advantage)).collect();
        (format!("{}, {MEAN} within 2 points: {}", lab.name, said.join("; ")), least)
    };

    let lambdas = [
        alphas("lambda x 0.1", 0.1)?,
        alphas("lambda x 0.5", 0.5)?,
        alphas("lambda x 1", 1.0)?,
        alphas("lambda x 2", 2.0)?,
    ];
    study.charts.push((
        "lambda".to_owned(),
        curves(format!("PAST by alpha, around lambda {lambda}"), MEAN, base, &lambdas, Trained::mean_advantage),
    ));
    let (measured, least) = best_of(&lambdas.each_ref());
    study.claim("Too small a lambda leaves more leakage", measured, least[0] > least[2]);

    let by_alpha: Vec<_> =
        lambdas[2].points.iter().map(|own| (own.defence.map_or(0.0, |own| own.shape.into()), own)).collect();
    study.charts.push(("alpha".to_owned(), along("The effect of alpha", "alpha", &by_alpha)));
    let falls = |value: fn(&Trained) -> f64| {
        by_alpha.first().zip(by_alpha.last()).is_some_and(|(first, last)| value(last.1) < value(first.1))
    };
    study.claim(
        "Both accuracy and advantage fall as alpha rises",
        listed(&by_alpha),
        falls(Trained::mean_advantage) && falls(|own| own.standing.accuracy),
    );

    let epochs = [2, 5, 10, 20, 40];
    let tuned = train_all(lab, &epochs.map(|epochs| (past(lambda, 1.5), Some((base, epochs)))))?;
    let by_epochs: Vec<_> = epochs.iter().map(|&epochs| epochs as f64).zip(&tuned).collect();
    study.charts.push(("epochs".to_owned(), along("The effect of the tuning's length", "epochs", &by_epochs)));
    let is_settled = matches!(&tuned[..], [_, _, _, twenty, forty] if (twenty.mean_advantage() - forty.mean_advantage()).abs() < 0.03);
    study.claim("The advantage settles after 20 epochs", listed(&by_epochs), is_settled);

    let scaled = |factors: [f32; 4]| factors.map(|factor| factor * lambda);
    let penalties = [
        of_kind(DefenceKind::Past, scaled([0.6, 1.0, 1.3, 1.7]))?,
        of_kind(DefenceKind::L1, scaled([0.6, 1.0, 1.3, 1.7]))?,
        of_kind(DefenceKind::AdaptiveL2, scaled([2.0, 6.0, 12.0, 24.0]))?,
        of_kind(DefenceKind::L2, scaled([4.0, 8.0, 16.0, 32.0]))?,
        of_kind(DefenceKind::LossGap, [0.2, 0.35, 0.5, 1.0])?,
    ];
    study.charts.push((
        "penalties".to_owned(),
        curves("Tuning under each penalty".to_owned(), MEAN, base, &penalties, Trained::mean_advantage),
    ));
    let (measured, least) = best_of(&penalties[..4].iter().collect::<Vec<_>>());
    study.claim(
        "Adaptive L1 beats plain L1, plain L2 and adaptive L2",
        measured,
        least[1..].iter().all(|other| least[0] < *other),
    );
    let ends = [&penalties[0], &penalties[4]];
    let (measured, least) = best_of(&ends);
    study.claim("PAST beats the loss gap as a direct penalty", measured, least[0] < least[1]);

    let leak = |own: &Trained| own.reference_advantage;
    study.charts.push((
        "reference".to_owned(),
        curves("Leakage of the reference rows".to_owned(), "loss attack's advantage", base, ends, leak),
    ));
    let [ours, direct] = ends.map(|sweep| sweep.points.iter().map(leak).fold(0.0, f64::max));
    study.claim(
        "The direct penalty leaks the reference rows, and PAST does not",
        format!(
            "their greatest advantage is {} undefended, {} under PAST and {} under the direct penalty",
            percent(leak(base)),
            percent(ours),
            percent(direct)
        ),
        ours < leak(base) + 0.03 && direct > ours,
    );
    Ok(())
}
