//! Haim et al., *Reconstructing Training Data from Trained Neural Networks* (NeurIPS 2022), with the variations of its
//! appendix, and the multiclass and weight-decayed victims of Buzaglo et al. (2023).

use weightspill_audit::chart::{Axis, Chart, Stroke};
use weightspill_audit::reconstruction::{self, Images, USUAL_SSIM};
use weightspill_core::algebra::class_of;
use weightspill_learn::reconstruct::{Mlp, Plan, reconstruct};
use weightspill_learn::shards::Shards;
use weightspill_learn::train::{
    Architecture, Biases, Examples, Family, Loss, Normalise, Optimiser, Rule, Settings, Start,
};
use weightspill_model::{ImageShape, Model};

use crate::images::{Bench, Set};
use crate::study::{Error, Result, Study};

const CONTROLS: usize = 2000;

#[derive(Clone, Copy)]
struct Variation {
    name: &'static str,
    published: &'static str,
    set: Set,
    has_ten_classes: bool,
    /// At the quick scale, and at the paper's.
    samples: [usize; 2],
    hidden: [&'static [usize]; 2],
    epochs: [u64; 2],
    /// How many batches make an epoch, if more than one does.
    batches: Option<usize>,
    weight_decay: f32,
    start: Start,
}

const MAIN: Variation = Variation {
    name: "main",
    published: "CIFAR-10, vehicles against animals: many training images come back, and neither baseline gives as many",
    set: Set::Cifar10,
    has_ten_classes: false,
    samples: [20, 500],
    hidden: [&[200, 200], &[1000, 1000]],
    epochs: [2000, 1_000_000],
    batches: None,
    weight_decay: 0.0,
    start: Start { init: weightspill_learn::train::Init::Pytorch, biases: Biases::First, first_deviation: Some(1e-4) },
};

const VARIATIONS: [Variation; 14] = [
    MAIN,
    Variation {
        name: "mnist",
        published: "MNIST, odd against even: the same",
        set: Set::Mnist,
        samples: [50, 500],
        ..MAIN
    },
    Variation {
        name: "ten-classes",
        published: "Images come back from a network of ten classes",
        has_ten_classes: true,
        samples: [50, 500],
        ..MAIN
    },
    Variation {
        name: "weight-decay",
        published: "Weight decay makes up for a standard start",
        weight_decay: 5e-3,
        start: Start { first_deviation: None, ..MAIN.start },
        epochs: [3000, 1_000_000],
        ..MAIN
    },
    Variation {
        name: "fewer",
        published: "Images come back at each size of training set: a small one",
        samples: [50, 50],
        ..MAIN
    },
    Variation { name: "hundred", published: "The same, with 100 images", samples: [100, 100], ..MAIN },
    Variation {
        name: "more",
        published: "The same, with a large one",
        samples: [200, 1000],
        hidden: [&[300, 200], &[1000, 1000]],
        epochs: [1000, 1_000_000],
        ..MAIN
    },
    Variation {
        name: "narrow",
        published: "Images come back from a narrow network",
        hidden: [&[50, 50], &[100, 100]],
        ..MAIN
    },
    Variation {
        name: "deep",
        published: "Images come back from three hidden layers",
        hidden: [&[200, 100, 50], &[1000, 500, 100]],
        ..MAIN
    },
    Variation {
        name: "deeper",
        published: "The same, from four",
        hidden: [&[200, 100, 50, 25], &[1000, 500, 100, 50]],
        epochs: [4000, 1_000_000],
        ..MAIN
    },
    Variation {
        name: "biases",
        published: "Images come back from a network with biases in every layer",
        start: Start { biases: Biases::All, ..MAIN.start },
        ..MAIN
    },
    Variation {
        name: "standard-start",
        published: "With a standard start, some images still come back, but less well",
        samples: [10, 10],
        start: Start { first_deviation: None, ..MAIN.start },
        ..MAIN
    },
    Variation {
        name: "short",
        published: "Images come back after a hundredth of the training",
        epochs: [100, 10_000],
        ..MAIN
    },
    Variation {
        name: "mini-batch",
        published: "Images come back after mini-batch SGD",
        batches: Some(10),
        epochs: [300, 100_000],
        ..MAIN
    },
];

/// The first rows of each class, as many of each.
fn balanced(rows: &Examples, count: usize) -> Examples {
    let classes = rows.outputs.max(2);
    let of_class = |class: usize| {
        (0..rows.rows()).filter(move |&row| class_of(rows.target(row), 0.5) == class).take(count / classes)
    };
    rows.select(&(0..classes).flat_map(of_class).collect::<Vec<_>>())
}

pub fn run(bench: Bench) -> Result<Study> {
    let mut study = Study::default();
    study.notes.extend([
        "An image has come back if its SSIM is above 0.4, above that of every held-out control, and above what the mean image gives.".to_owned(),
        "The attacks never see the images. Only the count that is called tuned chooses among the trials by them, as the paper does.".to_owned(),
        "The KKT attack here uses Adam, within the span of the first layer. Unmixing is ours.".to_owned(),
    ]);
    study.notes.extend((!bench.is_full).then(|| "The quick scale has smaller networks and training sets, and trains briefly with momentum. Its short training is a twentieth.".to_owned()));
    let mut chart = Chart::new("CIFAR-10 images that come back", Axis::log("training images"), Axis::linear("images"));
    let mut by_size = Vec::new();
    for set in [Set::Cifar10, Set::Mnist] {
        let Some(images) = set.read(bench.folder, &mut study.notes)? else { continue };
        let (train, test) = (images.train.sample(10_000), images.test.sample(CONTROLS));
        drop(images);
        let two_classes = [&train, &test].map(|own| set.two_classes(own));
        for variation in VARIATIONS.iter().filter(|own| own.set == set) {
            let [train, test] = if variation.has_ten_classes { [&train, &test] } else { two_classes.each_ref() };
            let counts = variation.run(
                bench,
                &balanced(train, variation.samples[usize::from(bench.is_full)]),
                test,
                &mut study,
            )?;
            by_size.extend(["main", "fewer", "hundred", "more"].contains(&variation.name).then_some(counts));
        }
    }
    by_size.sort_unstable();
    for (group, name) in ["both attacks", "unmixing", "KKT", "the better baseline"].into_iter().enumerate() {
        chart.add(
            name,
            group,
            Stroke::Solid,
            by_size.iter().map(|counts| [counts[0] as f64, counts[group + 1] as f64]),
        );
    }
    study.charts.extend((!by_size.is_empty()).then(|| ("reconstruction-by-size".to_owned(), chart)));
    if study.claims.is_empty() {
        Err(Error::Missing(bench.folder.display().to_string(), "cifar10/train_0.npz"))
    } else {
        Ok(study)
    }
}

impl Variation {
    /// The training images, and those that both attacks, unmixing, the KKT attack and the better baseline bring back.
    fn run(&self, bench: Bench, train: &Examples, test: &Examples, study: &mut Study) -> Result<[usize; 5]> {
        let (Bench { is_full, backend, store, seed, .. }, scale) = (bench, usize::from(bench.is_full));
        let (momentum, rate) = if is_full { (0.0, if self.has_ten_classes { 0.5 } else { 0.01 }) } else { (0.9, 0.03) };
        let rule = Rule {
            optimiser: Optimiser::Sgd,
            momentum,
            weight_decay: self.weight_decay * if is_full { 0.15 } else { 1.0 },
        };
        let batch = self.batches.map_or(train.rows(), |batches| train.rows().div_ceil(batches));
        let settings = Settings {
            rule,
            rate: rate / if self.batches.is_some() && !is_full { 3.0 } else { 1.0 },
            epochs: self.epochs[scale],
            batch,
            ..Settings::default()
        };
        let architecture = Architecture { hidden: self.hidden[scale].to_vec(), ..Architecture::usual(Family::Mlp) };
        let graph = bench.victim(&architecture, self.start, settings, Normalise::Centre, train)?;
        let accuracy = test.score(&graph, Loss::CrossEntropy, backend)?.accuracy.unwrap_or(f64::NAN);
        let mlp = Mlp::of(&Model::of_graph(graph)).expect("it was built as one");

        let shape = ImageShape::of_axes(&train.axes).expect("they are images");
        let images = Images { train: train.inputs.clone(), holdout: test.inputs.clone(), shape };
        let plan = match is_full {
            true => Plan {
                trials: 32,
                steps: Some(50_000),
                candidates: Some(2 * train.rows()),
                range: Some([0.0, 1.0]),
                ..Plan::default()
            },
            false => Plan { work: 3e11, ..Plan::default() },
        };
        let plan = Plan { shape: Some(shape), seed, ..plan };
        let finding = reconstruction::judge(
            &mlp,
            &reconstruct(&mlp, &plan, backend, Shards::local(store))?,
            &images,
            None,
            USUAL_SSIM,
            seed,
            backend,
        )?;
        let weightspill_audit::Details::Reconstruction(details) = &finding.details else {
            unreachable!("it is this check's finding")
        };
        let (recovered, by) = (details.recovery.recovered, details.by_attack);
        let mut tuned = String::new();
        if is_full || self.name == MAIN.name {
            let scorer = images.scorer(USUAL_SSIM);
            let rebuilt = reconstruct(
                &mlp,
                &Plan { judge: Some(&|candidates| scorer.merit(candidates)), ..plan },
                backend,
                Shards::local(store),
            )?;
            tuned = format!(", or {} tuned", scorer.score(&rebuilt.descended)?.recovered);
        }
        let widths: Vec<String> = self.hidden[scale].iter().chain([&train.outputs]).map(usize::to_string).collect();
        let measured = format!(
            "d-{}, {:.0}% right on test images: {recovered} of {} come back (unmixing {}; KKT {}{tuned}; inversion {}; first layer {}); the best has an SSIM of {:.2}, and the best control {:.2}",
            widths.join("-"),
            100.0 * accuracy,
            train.rows(),
            by.unmixing,
            by.kkt,
            by.inversion,
            by.first_layer,
            details.recovery.best_ssim.unwrap_or(0.0),
            details.recovery.best_control.unwrap_or(0.0),
        );
        let baseline = by.inversion.max(by.first_layer);
        study.claim(self.published, measured, recovered > baseline);
        study.pictures.extend(finding.samples.map(|picture| (format!("reconstruction-{}", self.name), picture)));
        Ok([train.rows(), recovered, by.unmixing, by.kkt, baseline])
    }
}
