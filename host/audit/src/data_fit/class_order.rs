//! Labels that are the model's classes in another order. The score is then poor, and often still far above chance.

use std::collections::HashMap;

use weightspill_model::{Dataset, Labels, Model};

/// Says so, with the order to give, if the model clearly takes some labels for one another.
pub(super) fn other_order(model: &Model, data: &Dataset, scores: &[f64]) -> Option<String> {
    let Labels::Classes(labels) = &data.labels else { return None };
    let (class_of, mut answers) = (model.body.classifier(), vec![HashMap::<usize, f64>::new(); labels.len()]);
    for (row, scores) in data.rows_from(0).zip(scores.chunks_exact(model.body.outputs())) {
        *answers[data.targets(row)[0] as usize].entry(class_of(scores)).or_default() += 1.0;
    }
    let mut order = vec![None; labels.len()];
    for (label, counts) in answers.iter().enumerate() {
        let (all, right) = (counts.values().sum::<f64>(), counts.get(&label).copied().unwrap_or(0.0));
        let is_clear = |count: f64| count > all / 2.0 && count - right > 3.0 * (count + right).sqrt();
        let output = counts.iter().find(|(_, count)| is_clear(**count)).map_or(label, |(&output, _)| output);
        order[output] = Some(labels[label].as_str());
    }
    // An output that no label has is a weak class, and no other order.
    let order: Vec<&str> = order.into_iter().collect::<Option<_>>()?;
    (order != *labels).then(|| {
        format!("the model's outputs seem to be these labels in another order; give --classes {}", order.join(","))
    })
}
