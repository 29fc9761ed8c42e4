//! The plot of what a recovery rests on.

use weightspill_core::hyper::Range;
use weightspill_model::{Body, Model};

use super::outcome::Recovery;
use crate::chart::{Axis, Chart, Stroke};

/// `lead` is the first parameter that the finding names.
pub(super) fn chart(recovery: &Recovery, model: &Model, (name, lead): (&str, Range)) -> Option<Chart> {
    let ends = [lead.low, lead.high].into_iter().filter(|&end| end > 0.0 && end.is_finite());
    let with_interval = |axis: Axis| {
        ends.clone()
            .enumerate()
            .fold(axis, |axis, (index, end)| axis.marked(if index == 0 { "95% interval" } else { "" }, end))
    };
    if let (None, Body::Kernel(machine)) = (recovery.balance, &model.body) {
        let mut sizes: Vec<f64> =
            machine.layer.tensors()[0].values.iter().map(|value| value.abs()).filter(|&size| size > 0.0).collect();
        sizes.sort_by(f64::total_cmp);
        let mut chart = Chart::new(
            "Dual coefficients stop at C",
            Axis::linear("coefficients, in order of size"),
            with_interval(Axis::linear("size")),
        );
        chart.add(
            "coefficients",
            0,
            Stroke::Solid,
            (1..).zip(&sizes).step_by(sizes.len().div_ceil(400).max(1)).map(|(rank, &size)| [f64::from(rank), size]),
        );
        return Some(chart);
    }
    let ([balanced, misfit], strength) = (recovery.balance?, recovery.strengths.total.estimate);
    if !(balanced > 0.0 && strength > 0.0 && lead.estimate > 0.0) {
        return None;
    }
    let shown = |factor: f64| lead.estimate * (factor * balanced / strength).powi(if name == "C" { -1 } else { 1 });
    // Most points lie near the dip.
    let factors = (-60..=60).map(|step| 30f64.powf((f64::from(step) / 60.0).powi(3)));
    let mut chart = Chart::new(
        "How well each value explains the weights",
        with_interval(Axis::log(name)),
        Axis::log("gradient left unexplained"),
    );
    chart.add(
        "the closed form's misfit: lower is better",
        0,
        Stroke::Solid,
        factors.map(|factor| [shown(factor), misfit.hypot(factor - 1.0).max(1e-9)]),
    );
    Some(chart)
}
