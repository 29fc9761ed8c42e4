//! The paper's six data sets, from the files that the UCI repository and scikit-learn publish.

use std::path::Path;

use weightspill_formats::read_tables;
use weightspill_model::{Cell, Labels, Table};
use weightspill_solve::Sample;

use crate::study::Error;

pub(super) struct DataSet {
    pub name: &'static str,
    pub sample: Sample,
}

struct Source {
    name: &'static str,
    files: &'static [&'static str],
    columns: usize,
    /// The columns before this one are the features.
    target: usize,
    classifies: bool,
    difference: &'static str,
}

const SOURCES: [Source; 6] = [
    Source {
        name: "Diabetes",
        files: &["diabetes/diabetes.csv"],
        columns: 11,
        target: 10,
        classifies: false,
        difference: "has scikit-learn's scaling",
    },
    Source {
        name: "GeoOrig",
        files: &["geo_music/default_features_1059_tracks.csv.gz"],
        columns: 70,
        target: 68,
        classifies: false,
        difference: "predicts latitude; the paper does not name its target",
    },
    Source {
        name: "UJIIndoor",
        files: &["ujiindoorloc/trainingData.csv.gz"],
        columns: 529,
        target: 520,
        classifies: false,
        difference: "predicts longitude from the 520 signals; the paper counts all 529 columns as features",
    },
    Source {
        name: "Iris",
        files: &["iris/iris.csv"],
        columns: 5,
        target: 4,
        classifies: true,
        difference: "is the first two species, which a line separates; the paper does not name its two",
    },
    Source {
        name: "Madelon",
        files: &["madelon/madelon_train.csv.gz", "madelon/madelon_valid.csv.gz"],
        columns: 501,
        target: 500,
        classifies: true,
        difference: "has the 2,600 labelled rows; the paper counts 4,400",
    },
    Source {
        name: "Bank",
        files: &["bank/bank-full.csv.gz"],
        columns: 17,
        target: 16,
        classifies: true,
        difference: "numbers each category as it first appears; the paper does not give its coding",
    },
];

/// Text, and with `as_codes` numbers too, is numbered as it first appears.
fn column(tables: &[Table], index: usize, as_codes: bool) -> Option<Vec<f64>> {
    let mut seen = Vec::new();
    let value = |cell| match cell {
        Cell::Missing => None,
        Cell::Number(value) if !as_codes => Some(value),
        _ => {
            Some(seen.iter().position(|known| *known == cell).unwrap_or_else(|| (seen.len(), seen.push(cell)).0) as f64)
        }
    };
    tables.iter().flat_map(|table| table.column(index)).map(value).collect()
}

fn standardise(values: &mut [f64], scales: bool) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let deviation = (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64).sqrt();
    values
        .iter_mut()
        .for_each(|value| *value = (*value - mean) / if scales && deviation > 1e-9 { deviation } else { 1.0 });
}

fn load(source: &Source, tables: &[Table]) -> Option<Sample> {
    tables.iter().all(|table| table.width == source.columns).then_some(())?;
    let mut targets = column(tables, source.target, source.classifies)?;
    let kept: Vec<usize> = (0..targets.len()).filter(|&row| !source.classifies || targets[row] < 2.0).collect();
    let (width, mut features) = (source.target, vec![0.0; kept.len() * source.target]);
    for index in 0..width {
        let all = column(tables, index, false)?;
        let mut own: Vec<f64> = kept.iter().map(|&row| all[row]).collect();
        standardise(&mut own, source.name != "Diabetes");
        features[index..].iter_mut().step_by(width).zip(own).for_each(|(feature, value)| *feature = value);
    }
    targets = kept.iter().map(|&row| targets[row]).collect();
    if !source.classifies {
        standardise(&mut targets, false);
    }
    let labels = if source.classifies { Labels::Classes(vec!["0".into(), "1".into()]) } else { Labels::Real(1) };
    (kept.len() >= 50).then_some(Sample { features, width, labels, targets, weights: Vec::new() })
}

/// Those that the folder has.
pub(super) fn read(folder: &Path, notes: &mut Vec<String>) -> Result<Vec<DataSet>, Error> {
    let mut sets = Vec::new();
    for source in &SOURCES {
        let paths: Vec<_> = source.files.iter().map(|file| folder.join(file)).collect();
        if !paths[0].exists() {
            notes.push(format!("{} is left out, since there is no {}.", source.name, paths[0].display()));
            continue;
        }
        let sample = load(source, &read_tables(&paths, source.target, &[])?)
            .ok_or_else(|| Error::Layout(paths[0].display().to_string(), source.columns))?;
        notes.push(format!("{}, {} x {}, {}.", source.name, sample.rows(), sample.width, source.difference));
        sets.push(DataSet { name: source.name, sample });
    }
    if sets.is_empty() { Err(Error::Missing(folder.display().to_string(), SOURCES[0].files[0])) } else { Ok(sets) }
}

pub(super) fn named<'a>(sets: &'a [DataSet], name: &str) -> Option<&'a Sample> {
    sets.iter().find(|set| set.name == name).map(|set| &set.sample)
}
