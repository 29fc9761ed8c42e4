//! Milli et al., *Model Reconstruction from Model Explanations* (FAT* 2019), sections 4 and 5: copies trained on
//! gradients, beside copies trained on outputs alone.

mod curves;

use weightspill_audit::chart::{Axis, Chart, Stroke};
use weightspill_learn::train::{Architecture, Examples, Family, Normalise, Schedule, Settings, Start};

use crate::images::{Bench, Set};
use crate::study::{Error, Result, Study};
use curves::{Answers, Attack, Subject, inputs_to_reach};

/// The attacker's own images, which the victim does not train on.
const KNOWN: usize = 10_000;
/// A copy is to reach these shares of its victim's accuracy.
const SHARES: [f64; 2] = [0.9, 0.96];

/// The published claim on a victim, and its ratio of queries.
fn published(set: Set, family: Family) -> (&'static str, f64) {
    match (set, family) {
        (Set::Mnist, Family::Mlp) => {
            ("MNIST, MLP: gradients reach an accuracy with 100x fewer inputs than outputs do", 100.0)
        }
        (Set::Mnist, _) => ("MNIST, CNN: 95% from 10 inputs with gradients, against 1,000 with outputs: 100x", 100.0),
        (_, Family::Cnn) => ("CIFAR-10, CNN: 100 inputs with gradients, against 10,000 with outputs: 100x", 100.0),
        (_, Family::Vgg11) => ("CIFAR-10, VGG-11: 10x fewer inputs to reach 75%", 10.0),
        _ => ("CIFAR-10, ResNet-18: 10x fewer inputs to reach 75%", 10.0),
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub fn run(bench: Bench) -> Result<Study> {
    let mut study = Study::default();
    study.notes.extend([
        "The paper counts inputs. Each takes one gradient request for each class, and both counts are given.".to_owned(),
        "Victims answer with scores. \"Outputs\" are matched by cross-entropy, as in the paper; matching them as scores is often stronger, and is given too.".to_owned(),
        "SmoothGrad averages 10 gradients at half of the inputs' deviation. The paper has one deviation for CIFAR-10, and 1,000 for MNIST.".to_owned(),
    ]);
    study.notes.extend(
        (!bench.is_full).then(|| "The quick scale leaves out VGG-11 and ResNet-18, and has one seed.".to_owned()),
    );
    for set in [Set::Mnist, Set::Cifar10] {
        let Some(images) = set.read(bench.folder, &mut study.notes)? else { continue };
        let split = images.train.rows() - KNOWN.min(images.train.rows() / 2);
        let known: Vec<f64> =
            images.train.inputs[split * images.train.width()..].iter().map(|&value| value.into()).collect();
        let (train, test) = (
            images.train.select(&Vec::from_iter(0..split)),
            images.test.sample(if bench.is_full { KNOWN } else { 2000 }),
        );
        drop(images);
        let victim = |family: Family, train: &Examples| {
            let (is_deep, is_cifar) = (matches!(family, Family::Vgg11 | Family::Resnet18), set == Set::Cifar10);
            let epochs = if is_cifar { 6 } else { 2 } * if bench.is_full { 10 } else { 1 };
            let settings = Settings {
                epochs,
                rate: 3e-3,
                schedule: Schedule::Cosine,
                flip: is_cifar,
                crop: 4 * usize::from(is_deep),
                ..Settings::default()
            };
            bench.victim(&Architecture::usual(family), Start::default(), settings, Normalise::Standardise, train)
        };
        let subject = |family| Subject::new(bench, victim(family, &train)?, &known, &test);
        if set == Set::Cifar10 {
            compare(&subject(Family::Cnn)?, set, Family::Cnn, &mut study)?;
            if bench.is_full {
                let pair = [(Family::Vgg11, subject(Family::Vgg11)?), (Family::Resnet18, subject(Family::Resnet18)?)];
                pair.iter().try_for_each(|(family, own)| compare(own, set, *family, &mut study))?;
                vary(&pair.each_ref().map(|(family, own)| (*family, own)), set, &mut study)?;
            }
            continue;
        }
        let two_classes = set.two_classes(&test);
        let binary = Subject::new(bench, victim(Family::Linear, &set.two_classes(&train))?, &known, &two_classes)?;
        from_one_input(&binary, "MNIST, binary logistic regression: copied from one gradient query", &mut study)?;
        from_one_input(
            &subject(Family::Linear)?,
            "MNIST, logistic regression of ten classes: copied from one input",
            &mut study,
        )?;
        let pair = [(Family::Mlp, subject(Family::Mlp)?), (Family::Cnn, subject(Family::Cnn)?)];
        pair.iter().try_for_each(|(family, own)| compare(own, set, *family, &mut study))?;
        vary(&pair.each_ref().map(|(family, own)| (*family, own)), set, &mut study)?;
    }
    if study.claims.is_empty() {
        Err(Error::Missing(bench.folder.display().to_string(), "mnist/train-images-idx3-ubyte.gz"))
    } else {
        Ok(study)
    }
}

fn from_one_input(subject: &Subject, published: &'static str, study: &mut Study) -> Result<()> {
    let [accuracy, error] =
        subject.copy(Attack { answers: Answers::Gradients, student: Family::Linear, is_gaussian: false }, 1)?;
    let (own, victims) = (percent(accuracy), percent(subject.accuracy));
    let measured = format!(
        "from {} gradient request(s) at one input: {own} right, as the victim is on {victims}; its scores are within {error:.0e} of their range",
        subject.outputs()
    );
    study.claim(published, measured, error < 1e-3);
    Ok(())
}

fn chart(title: String, victim: f64) -> Chart {
    Chart::new(
        title,
        Axis::log("inputs asked about"),
        Axis::linear("the copy's accuracy, %").marked("victim", 100.0 * victim),
    )
}

fn draw(chart: &mut Chart, name: &str, group: usize, stroke: Stroke, curve: &[[f64; 2]]) {
    chart.add(name, group, stroke, curve.iter().map(|&[inputs, accuracy]| [inputs, 100.0 * accuracy]));
}

fn compare(subject: &Subject, set: Set, family: Family, study: &mut Study) -> Result<()> {
    let (few, many) = (&[1, 3, 10, 30, 100, 300, 1000, 3000][..], &[10, 100, 300, 1000, 3000, 10_000][..]);
    let plan = match subject.bench.is_full {
        true => [few, many, many, many, few],
        false if set == Set::Mnist => [&few[1..4], &many[1..], &many[1..4], &[1000], &[10]],
        false => [&few[2..5], &many[3..], &many[3..], &[1000], &[30]],
    };
    let (mut chart, mut curves) = (chart(format!("{}, {}", set.name(), family.name()), subject.accuracy), Vec::new());
    let kinds = [Answers::Gradients, Answers::Outputs, Answers::Scores, Answers::Labels, Answers::SmoothGrad];
    for (group, (answers, counts)) in kinds.into_iter().zip(plan).enumerate() {
        curves.push(subject.curve(Attack { answers, student: family, is_gaussian: false }, counts)?);
        draw(&mut chart, answers.name(), group, Stroke::Solid, &curves[group]);
    }
    let (claim, least) = published(set, family);
    let (mut parts, mut holds) = (vec![format!("the victim is {} right", percent(subject.accuracy))], false);
    for accuracy in SHARES.map(|share| share * subject.accuracy) {
        let Some(inputs) = inputs_to_reach(&curves[0], accuracy) else {
            parts.push(format!("gradients do not reach {}", percent(accuracy)));
            continue;
        };
        let [outputs, scores] = [1, 2].map(|kind| {
            let (reached, most) = (inputs_to_reach(&curves[kind], accuracy), curves[kind][curves[kind].len() - 1][0]);
            (if reached.is_some() { "" } else { "over " }, reached.unwrap_or(most))
        });
        let (ratio, requests) = (outputs.1 / inputs, inputs * subject.outputs() as f64);
        parts.push(format!(
            "{} takes {inputs:.0} inputs ({requests:.0} requests) with gradients and {}{:.0} with outputs: {ratio:.0}x by inputs, {:.1}x by requests (matched as scores, {}{:.0}: {:.0}x)",
            percent(accuracy), outputs.0, outputs.1, outputs.1 / requests, scores.0, scores.1, scores.1 / inputs
        ));
        holds |= ratio >= least;
    }
    study.claim(claim, parts.join("; "), holds);
    let ([inputs, smoothed], plain) = (curves[4][curves[4].len() / 2], &curves[0]);
    let plain = plain.iter().find(|point| point[0] == inputs).map_or(f64::NAN, |point| point[1]);
    let measured = format!("{}, at {inputs} inputs: {} against {}", chart.title, percent(smoothed), percent(plain));
    study.claim("SmoothGrad does practically as well as plain gradients", measured, smoothed > plain - 0.03);
    study.charts.push((format!("distillation-{}-{}", set.name().to_lowercase(), family.name()), chart));
    Ok(())
}

/// Each victim with the other's architecture as its student, and with Gaussian queries.
fn vary(pair: &[(Family, &Subject); 2], set: Set, study: &mut Study) -> Result<()> {
    for (index, &(family, subject)) in pair.iter().enumerate() {
        let counts: [&[usize]; 2] =
            if subject.bench.is_full { [&[1, 10, 100, 1000], &[10, 100, 1000, 10_000]] } else { [&[10], &[10, 1000]] };
        let mut chart = chart(
            format!("{}, {}: another student, and Gaussian queries", set.name(), family.name()),
            subject.accuracy,
        );
        let other = pair[1 - index].0;
        let variations = [
            (
                "Gradients still help where the student has another architecture",
                format!("{} student", other.name()),
                other,
                false,
            ),
            ("With Gaussian queries, gradients gain at least as much", "Gaussian".to_owned(), family, true),
        ];
        for (group, (published, name, student, is_gaussian)) in variations.into_iter().enumerate() {
            let gradients = subject.curve(Attack { answers: Answers::Gradients, student, is_gaussian }, counts[0])?;
            let outputs = subject.curve(Attack { answers: Answers::Outputs, student, is_gaussian }, counts[1])?;
            draw(&mut chart, &format!("{name}, gradients"), group, Stroke::Solid, &gradients);
            draw(&mut chart, &format!("{name}, outputs"), group, Stroke::Dashed, &outputs);
            let at = |curve: &[[f64; 2]], inputs: f64| {
                curve.iter().find(|point| point[0] == inputs).map_or(f64::NAN, |point| point[1])
            };
            let [own, same, more] = [at(&gradients, 10.0), at(&outputs, 10.0), at(&outputs, 1000.0)];
            let [own_shown, same_shown, more_shown] = [own, same, more].map(percent);
            let measured = format!(
                "{} {}, {name}: {own_shown} from 10 inputs with gradients; {same_shown} from 10 with outputs, and {more_shown} from 1,000",
                set.name(),
                family.name()
            );
            study.claim(published, measured, own > if is_gaussian { more } else { same });
        }
        study.charts.push((format!("distillation-{}-{}-varied", set.name().to_lowercase(), family.name()), chart));
    }
    Ok(())
}
