//! "Defending Membership Inference Attacks via Privacy-aware Sparsity Tuning".

mod ablations;
mod lab;

use rayon::prelude::*;
use weightspill_audit::chart::{Axis, Chart, Stroke};
use weightspill_audit::percent;
use weightspill_learn::train::{
    Architecture, Defence, DefenceKind, Examples, Family, Optimiser, Rule, Schedule, Settings,
};

use crate::images::{Bench, Set, read_classes};
use crate::study::{Error, Result, Study};
use lab::{ATTACKS, Lab, Trained};

const BASELINES: [(DefenceKind, [f32; 3]); 8] = [
    (DefenceKind::RelaxLoss, [0.8, 1.2, 1.6]),
    (DefenceKind::MixupMmd, [1.0, 5.0, 20.0]),
    (DefenceKind::Adversarial, [1.0, 3.0, 6.0]),
    (DefenceKind::Dropout, [0.5, 0.8, 0.9]),
    (DefenceKind::LabelSmoothing, [0.1, 0.5, 0.8]),
    (DefenceKind::ConfidencePenalty, [0.3, 1.0, 3.0]),
    (DefenceKind::L1, [5e-4, 1.5e-3, 3e-3]),
    (DefenceKind::L2, [5e-3, 2e-2, 4e-2]),
];
const ALPHAS: [f32; 5] = [0.5, 1.0, 1.5, 2.0, 2.5];
/// The quick scale tunes for a tenth of the paper's steps, so its penalty is stronger.
const QUICK_LAMBDA: f32 = 2.5e-3;
/// The accuracy that a defence may cost.
const SLACK: f64 = 0.02;
/// The paper's other data sets, each as `NAME/data.npz`, with its lambda.
const OTHER_SETS: [(&str, f32); 4] =
    [("cifar100", 1e-4), ("imagenet", 1e-5), ("purchase100", 1e-5), ("texas100", 1e-5)];

/// A defence at several settings.
struct Sweep {
    name: &'static str,
    points: Vec<Trained>,
}

fn past(lambda: f32, alpha: f32) -> Defence {
    Defence { kind: DefenceKind::Past, strength: lambda, shape: alpha }
}

type Plan<'a> = (Defence, Option<(&'a Trained, u64)>);

/// Those that do not diverge, in order.
fn train_all(lab: &Lab, plans: &[Plan]) -> Result<Vec<Trained>> {
    let mut trained = Vec::new();
    for plans in plans.chunks(2 * lab.at_once()?) {
        let own = plans
            .par_iter()
            .with_min_len(if lab.at_once()? == 1 { 2 } else { 1 })
            .map(|&(defence, from)| lab.train(Some(defence), from));
        trained.extend(own.collect::<Result<Vec<_>>>()?.into_iter().flatten());
    }
    Ok(trained)
}

/// Accuracy across, and this advantage up.
fn curves<'a>(
    title: String,
    up: &str,
    base: &Trained,
    sweeps: impl IntoIterator<Item = &'a Sweep>,
    advantage: impl Fn(&Trained) -> f64,
) -> Chart {
    let across = Axis::linear("test accuracy, %").marked("undefended", 100.0 * base.standing.accuracy);
    let mut chart = Chart::new(title, across, Axis::linear(format!("{up}, %")).marked("", 100.0 * advantage(base)));
    for (group, Sweep { name, points }) in sweeps.into_iter().enumerate() {
        let stroke = if group < 7 { Stroke::Solid } else { Stroke::Dashed };
        // A setting that ruins the model would squeeze the rest of the plot.
        let useful = points.iter().filter(|own| own.standing.accuracy > 0.7 * base.standing.accuracy);
        chart.add(
            *name,
            group + group / 7,
            stroke,
            useful.map(|own| [100.0 * own.standing.accuracy, 100.0 * advantage(own)]),
        );
    }
    chart
}

impl Sweep {
    /// The point with the least of this advantage, within [`SLACK`] of the undefended accuracy.
    fn best(&self, base: &Trained, advantage: impl Fn(&Trained) -> f64) -> Option<&Trained> {
        let within = self.points.iter().filter(|own| own.standing.accuracy >= base.standing.accuracy - SLACK);
        within.min_by(|a, b| advantage(a).total_cmp(&advantage(b)))
    }

    fn best_p1(&self) -> Option<&Trained> {
        self.points.iter().max_by(|a, b| a.p1().total_cmp(&b.p1()))
    }

    fn said(&self, best: Option<&Trained>, advantage: impl Fn(&Trained) -> f64) -> String {
        let found = best.map(|own| format!("{} at {}", percent(advantage(own)), percent(own.standing.accuracy)));
        format!("{} {}", self.name, found.as_deref().unwrap_or("none within the limit"))
    }
}

fn compare(lab: &Lab, lambda: f32, classes: usize, study: &mut Study) -> Result<Trained> {
    let (name, file) = (&lab.name, lab.name.to_lowercase().replace([' ', ','], "-").replace("--", "-"));
    let base =
        lab.train(None, None)?.ok_or_else(|| Error::Unfit(name.clone(), "its plain training diverges".to_owned()))?;
    let tuned = ALPHAS.map(|alpha| (past(lambda, alpha), Some((&base, lab.tuning_epochs))));
    let mut sweeps = vec![Sweep { name: "PAST", points: train_all(lab, &tuned)? }];
    let plans = BASELINES
        .iter()
        .flat_map(|&(kind, strengths)| strengths.map(|strength| (Defence { strength, ..kind.usual(classes) }, None)));
    let mut baselines = train_all(lab, &plans.collect::<Vec<_>>())?;
    for (kind, _) in BASELINES {
        let points = baselines.extract_if(.., |own| own.defence.is_some_and(|own| own.kind == kind)).collect();
        sweeps.push(Sweep { name: kind.name(), points });
    }
    for (place, attack) in ATTACKS.iter().enumerate() {
        let chart =
            curves(format!("{name}: {attack} attack"), "advantage", &base, &sweeps, |own| own.advantages[place]);
        study.charts.push((format!("{file}-{attack}"), chart));
    }

    let loss = |own: &Trained| own.advantages[0];
    let bests: Vec<Option<&Trained>> = sweeps.iter().map(|sweep| sweep.best(&base, loss)).collect();
    let (ours, said) = (bests[0].map_or(1.0, loss), |place: usize| sweeps[place].said(bests[place], loss));
    study.claim(
        "PAST cuts the loss attack's advantage to 5.2% with no loss of accuracy. Here: at least halved, for at most 2 points",
        format!("{name}: undefended {} at an accuracy of {}; {}", percent(loss(&base)), percent(base.standing.accuracy), said(0)),
        ours <= loss(&base) / 2.0,
    );
    study.claim(
        "At that accuracy no baseline does as well; the best, Mixup+MMD, leaves 14.8%",
        format!("{name}: {}", (0..sweeps.len()).map(said).collect::<Vec<_>>().join("; ")),
        bests[1..].iter().flatten().all(|own| loss(own) > ours),
    );
    if let Some(best) = sweeps[0].best_p1() {
        let [before, after] = [base.standing, best.standing];
        study.claim(
            "PAST raises the P1 score, shrinks the loss gap, and leaves sparser weights",
            format!(
                "{name}: P1 {:.3} to {:.3}, loss gap {:.2} to {:.2}, Gini index {:.2} to {:.2} (higher is sparser)",
                base.p1(),
                best.p1(),
                before.loss_gap,
                after.loss_gap,
                before.gini,
                after.gini
            ),
            best.p1() > base.p1() && after.loss_gap < before.loss_gap && after.gini > before.gini,
        );
    }

    let defended: Vec<(&str, &Trained)> =
        sweeps[1..].iter().filter_map(|sweep| Some((sweep.name, sweep.best_p1()?))).collect();
    let on_top = defended
        .par_iter()
        .with_min_len(defended.len() / lab.at_once()?)
        .map(|&(_, own)| lab.train(Some(past(lambda, 1.5)), Some((own, lab.tuning_epochs))));
    let pairs: Vec<_> = defended
        .iter()
        .zip(on_top.collect::<Result<Vec<_>>>()?)
        .map(|(&(name, own), top)| (name, own.p1(), top.map_or(0.0, |top| top.p1())))
        .collect();
    study.claim(
        "PAST on top of each other defence raises its P1 score",
        format!(
            "{name}: {}",
            pairs
                .iter()
                .map(|(name, alone, top)| format!("{name} {alone:.3} to {top:.3}"))
                .collect::<Vec<_>>()
                .join("; ")
        ),
        pairs.iter().all(|(_, alone, top)| top > alone),
    );

    let sizes = lab.sensitivities(&base)?;
    let share = |first: usize| sizes[..first].iter().map(|&size| f64::from(size)).sum::<f64>();
    let mut chart = Chart::new(
        format!("{name}: privacy sensitivity"),
        Axis::linear("most sensitive weights, %"),
        Axis::linear("share of all sensitivity, %"),
    );
    chart.add(
        "cumulative",
        0,
        Stroke::Solid,
        (0..=50).map(|step| [2.0 * step as f64, 100.0 * share(sizes.len() * step / 50) / share(sizes.len())]),
    );
    study.charts.push((format!("{file}-sensitivity"), chart));
    let top = share(sizes.len() / 5) / share(sizes.len());
    study.claim(
        "The most sensitive fifth of the weights holds 89% of the sensitivity",
        format!("{name}: {}", percent(top)),
        top > 0.8,
    );
    Ok(base)
}

/// The mean of each square of four pixels.
fn halved(images: &Examples) -> Examples {
    let [height, width, channels] = images.axes[..] else { return images.clone() };
    let pixel = |image: &[f32], place: usize| {
        let (line, across, channel) =
            (place / channels / (width / 2), place / channels % (width / 2), place % channels);
        [0, 1, width, width + 1]
            .iter()
            .map(|near| image[(2 * (line * width + across) + near) * channels + channel] / 4.0)
            .sum()
    };
    let size = height / 2 * (width / 2) * channels;
    let inputs = images
        .inputs
        .chunks_exact(images.width())
        .flat_map(|image| (0..size).map(|place| pixel(image, place)))
        .collect();
    Examples {
        inputs,
        axes: vec![height / 2, width / 2, channels],
        targets: images.targets.clone(),
        outputs: images.outputs,
    }
}

pub fn run(bench: Bench) -> Result<Study> {
    let mut study = Study::default();
    let mut sets =
        Vec::from_iter(Set::Cifar10.read(bench.folder, &mut study.notes)?.map(|own| ("CIFAR-10", own.train, 1e-3)));
    for (name, lambda) in OTHER_SETS {
        match bench.folder.join(name).join("data.npz") {
            path if path.exists() => sets.push((name, read_classes(&path)?, lambda)),
            path => study.notes.push(format!("{name} is left out, since there is no {}.", path.display())),
        }
    }
    if sets.is_empty() {
        return Err(Error::Missing(bench.folder.display().to_string(), "cifar10/train_0.npz"));
    }
    let rule = Rule { optimiser: Optimiser::Sgd, momentum: 0.9, weight_decay: 5e-4 };
    let paper = Settings { rule, rate: 0.01, schedule: Schedule::Cosine, epochs: 100, ..Settings::default() };
    let mlp = |hidden: &[usize]| Architecture { hidden: hidden.to_vec(), ..Architecture::usual(Family::Mlp) };
    let small_cnn = Architecture { family: Family::Cnn, hidden: vec![64], channels: vec![8, 16] };
    for (number, (set, rows, lambda)) in sets.into_iter().enumerate() {
        let (rows, most, lambda) =
            if bench.is_full { (rows, usize::MAX, lambda) } else { (halved(&rows), 2500, QUICK_LAMBDA) };
        let are_images = rows.axes.len() == 3;
        let mut networks = match (bench.is_full, set) {
            (true, "CIFAR-10") => vec![(Architecture::usual(Family::Resnet18), paper, 50)],
            (true, _) if are_images => vec![(Architecture::usual(Family::Densenet121), paper, 20)],
            (true, _) => vec![(mlp(&[1024, 512, 256, 128]), paper, 20)],
            (false, _) => vec![(mlp(&[128]), Settings { epochs: 40, batch: 64, ..paper }, 15)],
        };
        networks.extend(
            (!bench.is_full && are_images)
                .then(|| (small_cnn.clone(), Settings { epochs: 25, batch: 64, rate: 0.03, ..paper }, 12)),
        );
        for (place, (architecture, settings, epochs)) in networks.into_iter().enumerate() {
            let name = format!("{set}, {}", architecture.family.name().to_uppercase());
            let lab = Lab::new(name, bench, (&rows, most), &architecture, settings, epochs)?;
            let base = compare(&lab, lambda, rows.outputs.max(2), &mut study)?;
            if number + place == 0 {
                ablations::run(&lab, &base, lambda, &mut study)?;
            }
        }
    }
    study.notes.extend((!bench.is_full).then(|| {
        "At this scale images have half their size, each sixth has at most 2,500 rows, and the networks are small."
            .to_owned()
    }));
    study
        .notes
        .push("As in the paper, each defence's best setting is chosen on the test rows. There is one seed.".to_owned());
    Ok(study)
}
