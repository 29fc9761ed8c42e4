//! The paper's three tasks, each of two classes.

use std::path::Path;

use weightspill_formats::read_models;
use weightspill_learn::last_features;
use weightspill_learn::train::{Examples, Normalise, Scaling};
use weightspill_model::Dataset;
use weightspill_solve::{Faer, Sample};

use super::{TRAINING_ROWS, TRUSTED_ROWS};
use crate::images::{Set, read_classes, sample_of};
use crate::study::{Error, Result};

pub struct Task {
    pub name: &'static str,
    pub file: &'static str,
    /// What each repeat draws its training and trusted rows from.
    pub pool: Sample,
    pub test: Sample,
    pub bounds: [f64; 2],
    /// The paper's largest strength.
    pub large: f64,
}

fn two_classes(images: &Examples, classes: [usize; 2]) -> Examples {
    let rows: Vec<usize> =
        (0..images.rows()).filter(|&row| classes.iter().any(|&class| images.target(row)[class] > 0.5)).collect();
    Examples {
        targets: rows.iter().map(|&row| images.target(row)[classes[1]]).collect(),
        outputs: 1,
        ..images.select(&rows)
    }
}

fn of_features(name: &'static str, [mut pool, mut test]: [Examples; 2]) -> Task {
    let scaling = Scaling::fit(&pool.inputs, &[pool.width()], 1.0, Normalise::Standardise);
    [&mut pool, &mut test].into_iter().for_each(|rows| scaling.apply(&mut rows.inputs));
    // The paper's is for 2,048 features.
    let large = 20_000.0 * pool.width() as f64 / 2048.0;
    Task { name, file: "features", pool: sample_of(&pool), test: sample_of(&test), bounds: [-0.5, 0.5], large }
}

fn of_file(path: &Path) -> Result<Task> {
    let rows = read_classes(path)?;
    let (order, least) = (sample_of(&rows).shuffled(0), TRAINING_ROWS + TRUSTED_ROWS + 100);
    if rows.outputs != 1 || rows.rows() < least {
        return Err(Error::Unfit(
            path.display().to_string(),
            format!("the task needs two classes, and at least {least} rows"),
        ));
    }
    let (test, pool) = order.split_at((rows.rows() - TRAINING_ROWS - TRUSTED_ROWS).min(600));
    Ok(of_features("The given features", [rows.select(pool), rows.select(test)]))
}

fn of_network(path: &Path, images: [Examples; 2]) -> Result<Task> {
    let unfit = || {
        Error::Unfit(
            path.display().to_string(),
            "it is no network that takes CIFAR-10 images and ends in a dense layer".to_owned(),
        )
    };
    let model = read_models(path)?
        .models
        .pop()
        .and_then(|found| found.model.ok())
        .filter(|own| own.inputs.len() == 3072)
        .ok_or_else(unfit)?;
    let [pool, test] = images.map(|rows| {
        let pixels = Dataset::of_inputs(rows.inputs.iter().map(|&value| f64::from(255.0 * value)).collect(), 3072);
        let inputs: Vec<f32> =
            last_features(Faer, &model, &pixels)?.ok_or_else(unfit)?.into_iter().map(|value| value as f32).collect();
        Ok::<_, Error>(Examples { axes: vec![inputs.len() / rows.rows()], inputs, ..rows })
    });
    Ok(of_features("CIFAR-10 features (stand-in)", [pool?, test?]))
}

pub fn read(
    folder: &Path,
    features: Option<&Path>,
    network: Option<&Path>,
    notes: &mut Vec<String>,
) -> Result<Vec<Task>> {
    let mut tasks = Vec::new();
    for (set, file, classes, large) in
        [(Set::Mnist, "mnist", [0, 8], 200.0), (Set::FashionMnist, "fashion-mnist", [0, 2], 400.0)]
    {
        tasks.extend(set.read(folder, notes)?.map(|images| {
            let [pool, test] = [images.train, images.test].map(|rows| sample_of(&two_classes(&rows, classes)));
            Task { name: set.name(), file, pool, test, bounds: [0.0, 1.0], large }
        }));
    }
    match (features, network) {
        (Some(path), _) => tasks.push(of_file(path)?),
        (_, Some(path)) => {
            let images = Set::Cifar10
                .read(folder, notes)?
                .map(|own| [two_classes(&own.train, [5, 8]).sample(2000), two_classes(&own.test, [5, 8])]);
            tasks.extend(images.map(|images| of_network(path, images)).transpose()?);
            notes.push(
                "A network's features of CIFAR-10 dogs and ships stand in for ImageNet's dogs and fish.".to_owned(),
            );
        }
        _ => notes.push("The ImageNet task is left out; give --features, or --network for a stand-in.".to_owned()),
    }
    Ok(tasks)
}
