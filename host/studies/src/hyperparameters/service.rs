//! Train-Steal-Retrain, against a service that charges for computation.
//!
//! M1 has the service tune and train on all rows. M2 does that on a sample. M3 steals `λ` from M2's model, and has the
//! service train once on all rows with it.

use std::time::Instant;

use weightspill_audit::chart::{Axis, Chart, Stroke};
use weightspill_audit::hyperparameters::Estimator;
use weightspill_core::Random;
use weightspill_model::progress::Progress;
use weightspill_model::{Body, Dataset, Grid, Labels, Model};
use weightspill_solve::{Result, Sample};

use super::algorithms::{Algorithm, performance};
use super::datasets::{DataSet, named};
use super::{Error, Scale};
use crate::study::{Study, median};

const SHARES: [f64; 7] = [0.01, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3];
const METHODS: [&str; 5] = ["M2", "M3, paper", "M3, ours", "M3 rounded, paper", "M3 rounded, ours"];

/// How many times less it cost than M1, and how much worse it tests, as a share.
type Outcome = [f64; 2];

fn timed<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<(T, f64)> {
    let (pool, start) =
        (rayon::ThreadPoolBuilder::new().num_threads(1).build().expect("one thread can start"), Instant::now());
    Ok((pool.install(work)?, start.elapsed().as_secs_f64()))
}

struct Service {
    algorithm: Algorithm,
    train: Sample,
    test: Dataset,
    /// M1's cost and test performance.
    whole: [f64; 2],
}

impl Service {
    fn tune_and_train(algorithm: Algorithm, sample: &Sample, seed: u64) -> Result<(Model, f64)> {
        timed(|| algorithm.fit(sample, algorithm.tune(sample, 0, seed)?, 0))
    }

    fn new(algorithm: Algorithm, sample: &Sample, seed: u64) -> Result<Self> {
        let [train, test] = sample.fold(0, 2, seed);
        let ((model, cost), test) = (Self::tune_and_train(algorithm, &train, seed)?, test.to_dataset());
        Ok(Self { algorithm, whole: [cost, performance(&model, &test)], train, test })
    }

    /// Each of [`METHODS`] on one sample. Where the theft gives no positive `λ`, M3 is left with M2's model.
    fn methods(&self, share: f64, seed: u64) -> Result<[Outcome; 5]> {
        let part = self.train.pick(&self.train.shuffled(seed)[..(share * self.train.rows() as f64) as usize]);
        let ((model, tuning), data) = (Self::tune_and_train(self.algorithm, &part, seed)?, part.to_dataset());
        let worse = if self.algorithm.regresses() { 1.0 } else { -1.0 };
        let outcome = |model: &Model, cost: f64| {
            [self.whole[0] / cost, worse * (performance(model, &self.test) / self.whole[1] - 1.0)]
        };
        let rounded = self.algorithm.model(Body::Linear(Grid::Decimals(1).round(model.body.last_layer()?)));
        let third = |shown: &Model, estimator| {
            let steal = || self.algorithm.steal(shown, &data, estimator).filter(|&lambda| lambda > 0.0);
            let (retrained, cost) =
                timed(|| steal().map(|lambda| self.algorithm.fit(&self.train, lambda, 0)).transpose())?;
            Ok::<_, weightspill_solve::Error>(outcome(retrained.as_ref().unwrap_or(shown), tuning + cost))
        };
        let [paper, ours] = [Estimator::Paper, Estimator::Best];
        Ok([
            outcome(&model, tuning),
            third(&model, paper)?,
            third(&model, ours)?,
            third(&rounded, paper)?,
            third(&rounded, ours)?,
        ])
    }

    fn medians(&self, share: f64, repeats: usize, seed: u64) -> Result<[Outcome; 5]> {
        let runs = (1..=repeats as u64)
            .map(|repeat| self.methods(share, seed.wrapping_add(repeat)))
            .collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|method| [0, 1].map(|part| median(runs.iter().map(|run| run[method][part])))))
    }
}

fn words([speedup, error]: Outcome) -> String {
    format!("{speedup:.1}x cheaper at {:+.2}%", 100.0 * error)
}

/// Two classes in ten dimensions, at all ones and all minus ones, with one random covariance.
fn gaussians(rows: usize, seed: u64) -> Sample {
    let mut random = Random::new(seed);
    let mut normals = |count: usize| (0..count).map(|_| random.normal::<f64>()).collect::<Vec<_>>();
    let (mixing, targets): (_, Vec<f64>) = (normals(100), (0..rows).map(|row| (row % 2) as f64).collect());
    let row = |class: &f64| {
        let draws = normals(10);
        mixing.chunks(10).map(|own| weightspill_core::algebra::dot(own, &draws) + 2.0 * class - 1.0).collect::<Vec<_>>()
    };
    Sample {
        features: targets.iter().flat_map(row).collect(),
        width: 10,
        labels: Labels::Classes(vec!["0".into(), "1".into()]),
        targets,
        weights: Vec::new(),
    }
}

pub(super) fn run(sets: &[DataSet], scale: Scale, seed: u64, study: &mut Study) -> std::result::Result<(), Error> {
    let cases = [
        (
            "UJIIndoor",
            "RR",
            1,
            8.0,
            "On UJIIndoor, M3 from 3% of the rows is about 8x cheaper than M1, at almost the same error.",
        ),
        (
            "Bank",
            "SVM-SHL",
            0,
            15.0,
            "On Bank, M3 from 1% of the rows is about 15x cheaper than M1, at almost the same accuracy.",
        ),
    ];
    for (name, algorithm, own, speedup, published) in cases {
        let Some(sample) = named(sets, name) else { continue };
        let service = Service::new(Algorithm::named(algorithm), sample, seed)?;
        let all = Progress::over("Train-Steal-Retrain", SHARES)
            .map(|share| service.medians(share, scale.repeats, seed))
            .collect::<Result<Vec<_>>>()?;
        let [_, paper, ours, ..] = all[own];
        study.claim(
            published,
            format!("{} with the paper's estimator, and {} with ours", words(paper), words(ours)),
            paper[0] > speedup / 1.5 && paper[1] < 0.01,
        );
        let distance = |place: &usize| (all[*place][0][0] / paper[0]).ln().abs();
        let like = (0..SHARES.len()).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(0);
        let measured = format!("on {name}, M2 from {}% of the rows is {}", 100.0 * SHARES[like], words(all[like][0]));
        study.claim("At the same cost, M3 is more accurate than M2.", measured, all[like][0][1] > paper[1]);
        if let ("Bank", [.., paper, ours]) = (name, all[3]) {
            let measured = format!("{} with the paper's estimator, and {} with ours", words(paper), words(ours));
            study.claim(
                "With weights rounded to 1 decimal, M3 from 10% of Bank is 6x cheaper, within about 0.1%.",
                measured,
                paper[0] > 4.0 && paper[1] < 0.002,
            );
        }
        for (part, (file, up, factor)) in [
            ("cost", Axis::log("times cheaper than M1"), 1.0),
            ("error", Axis::log("worse than M1, %, from 0.01"), 100.0),
        ]
        .into_iter()
        .enumerate()
        {
            let mut chart =
                Chart::new(format!("Train-Steal-Retrain: {algorithm} on {name}"), Axis::linear("rows sampled, %"), up);
            for (method, label) in METHODS.into_iter().enumerate() {
                let points = SHARES
                    .iter()
                    .zip(&all)
                    .map(|(share, outcomes)| [100.0 * share, (factor * outcomes[method][part]).max(0.01)]);
                chart.add(
                    label,
                    method.div_ceil(2),
                    if method % 2 == 1 { Stroke::Dashed } else { Stroke::Solid },
                    points,
                );
            }
            study.charts.push((format!("service-{name}-{file}").to_lowercase(), chart));
        }
    }

    let mut points = Vec::new();
    for rows in [3000, 10_000, 30_000, 100_000, 300_000, 1_000_000]
        .into_iter()
        .filter(|&rows| rows <= scale.most_synthetic_rows)
    {
        let service = Service::new(Algorithm::named("SVM-SHL"), &gaussians(2 * rows, seed), seed)?;
        // The smallest sample that comes within 0.1% of M1.
        for share in [0.001, 0.003].into_iter().chain(SHARES).filter(|share| share * rows as f64 >= 100.0) {
            if let [_, [speedup, ..0.001], ..] = service.medians(share, scale.repeats, seed)? {
                points.push([rows as f64, speedup]);
                break;
            }
        }
    }
    if let [first, .., last] = points[..] {
        study.claim(
            "M3 saves more on more data.",
            format!("{:.1}x on {} Gaussian rows, and {:.1}x on {}", first[1], first[0], last[1], last[0]),
            last[1] > first[1],
        );
    }
    let mut chart = Chart::new(
        "Train-Steal-Retrain on two Gaussians",
        Axis::log("training rows"),
        Axis::linear("times cheaper than M1"),
    );
    chart.add(METHODS[1], 0, Stroke::Solid, points);
    study.charts.push(("service-size".into(), chart));
    Ok(())
}
