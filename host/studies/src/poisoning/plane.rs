//! The example in two dimensions: what one point can do, wherever it is placed.

use rayon::prelude::*;
use weightspill_audit::chart::{Axis, Chart, Map, Stroke};
use weightspill_audit::percent;
use weightspill_audit::poisoning::{Arena, Poison};
use weightspill_core::Random;
use weightspill_core::hyper::{Intercept, Loss};
use weightspill_model::{Body, Labels, Layer};
use weightspill_solve::{Sample, Trainer};

use crate::study::{Result, Study, mean};

const EDGE: f64 = 9.5;
const STEP: f64 = 0.5;

fn sample(features: Vec<f64>, targets: Vec<f64>) -> Sample {
    Sample { features, width: 2, labels: Labels::Classes(vec!["0".into(), "1".into()]), targets, weights: Vec::new() }
}

fn gaussians(rows: usize, random: &mut Random) -> Sample {
    let point = |row: usize| {
        [[-3.0, 3.0][row % 2] + 2.5f64.sqrt() * random.normal::<f64>(), 1.5f64.sqrt() * random.normal::<f64>()]
    };
    sample((0..rows).flat_map(point).collect(), (0..rows).map(|row| (row % 2) as f64).collect())
}

/// The part of the decision boundary that lies in the square.
fn boundary(layer: &Layer) -> Vec<[f64; 2]> {
    let [across, up, intercept] = layer.parameters()[..] else { return Vec::new() };
    let places = (0..=200).map(|step| EDGE * (f64::from(step) / 100.0 - 1.0));
    let point = |at: f64| {
        if across.abs() > up.abs() {
            [-(intercept + up * at) / across, at]
        } else {
            [at, -(intercept + across * at) / up]
        }
    };
    places.map(point).filter(|point| point.iter().all(|value| value.abs() <= EDGE)).collect()
}

pub fn run(seed: u64, study: &mut Study) -> Result<()> {
    let mut random = Random::new(seed).fork();
    let (train, trusted) = (gaussians(32, &mut random), gaussians(64, &mut random));
    let arena = Arena::new(Trainer::new(Loss::Logistic, 1, Intercept::Free), train, [&trusted; 2], seed)?;
    let sides = (0..=(2.0 * EDGE / STEP) as u32).map(|step| f64::from(step) * STEP - EDGE);
    let places: Vec<[f64; 2]> = sides.clone().flat_map(|x| sides.clone().map(move |y| [x, y])).collect();
    let fit = |place: &[f64; 2], ln_strength: f64| {
        arena.fit(Some(&Poison { points: sample(place.to_vec(), vec![0.0]), count: 1 }), ln_strength.exp())
    };
    let chart = |title: &str, label: &str, values: &[f64], range| {
        let cells = places.iter().zip(values).map(|(&[x, y], &value)| [x, y, value]).collect();
        let mut chart = Chart {
            map: Some(Map { label: label.to_owned(), cells, step: STEP, range }),
            ..Chart::new(title, Axis::linear("x1"), Axis::linear("x2"))
        };
        for (class, name) in ["class 0, as the poison is", "class 1"].into_iter().enumerate() {
            chart.add(
                name,
                2 - 2 * class,
                Stroke::None,
                arena.train.features.as_chunks().0.iter().skip(class).step_by(2).copied(),
            );
        }
        chart
    };

    let mut maps = Vec::new();
    for (file, title, ln_strength) in [
        ("plane-unpenalised", "One point, with no penalty", -8.0),
        ("plane-penalised", "One point, with lambda = ln 20", 20f64.ln()),
    ] {
        let errors = places
            .par_iter()
            .map(|place| Ok(100.0 * arena.error(&fit(place, ln_strength)?, &trusted)?))
            .collect::<Result<Vec<f64>>>()?;
        let (worst, clean) =
            (weightspill_core::algebra::first_largest(&errors), arena.fit(None, f64::exp(ln_strength))?);
        let mut drawn = chart(title, "error in % with the poison here", &errors, [0.0, 20.0]);
        drawn.add("clean boundary", 6, Stroke::Dashed, boundary(&clean));
        drawn.add("poisoned boundary", 1, Stroke::Solid, boundary(&fit(&places[worst], ln_strength)?));
        drawn.add("the worst point", 1, Stroke::None, [places[worst]]);
        study.charts.push((file.to_owned(), drawn));
        maps.push((errors[worst] / 100.0 - arena.error(&clean, &trusted)?, errors));
    }
    study.claim(
        "One point moves an unpenalised boundary far, and a penalised one little",
        format!(
            "the worst point adds {} of error with no penalty, and {} at lambda = ln 20",
            percent(maps[0].0),
            percent(maps[1].0)
        ),
        maps[0].0 > maps[1].0,
    );

    // By the loss, since most strengths tie in the error of so few rows.
    let best = |place: &[f64; 2]| {
        let judged = |ln_strength: i32| {
            let layer = fit(place, ln_strength.into())?;
            Ok((arena.trainer.mean_loss(&Body::Linear(layer), &trusted)?, f64::from(ln_strength)))
        };
        let all = (-8..=6).map(judged).collect::<Result<Vec<_>>>()?;
        Ok(all.into_iter().reduce(|best, own| if own.0 < best.0 { own } else { best }).map_or(0.0, |own| own.1))
    };
    let strengths = places.par_iter().map(best).collect::<Result<Vec<f64>>>()?;
    study.charts.push((
        "plane-lambda".to_owned(),
        chart("The best lambda against each point", "lambda", &strengths, [-8.0, 6.0]),
    ));
    let usual = mean(maps[0].1.iter().copied());
    let [harmless, harmful] = [false, true].map(|harms| {
        mean(maps[0].1.iter().zip(&strengths).filter(|(error, _)| (**error > usual) == harms).map(|own| *own.1))
    });
    study.claim(
        "The best lambda is larger where the point does more harm",
        format!("its mean is {harmful:.1} where the harm is above average, and {harmless:.1} elsewhere"),
        harmful > harmless,
    );
    Ok(())
}
