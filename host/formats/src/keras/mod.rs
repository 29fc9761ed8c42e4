//! Keras models, as `.h5` (versions 2 and 3) and as `.keras`.

mod layers;
mod rewrite;
mod settings;
mod topology;
mod weights;

use std::io::{Cursor, Read};

use serde_json::Value;
use weightspill_model::WrittenKind;
use zip::ZipArchive;

use crate::error::{Result, damaged};
use crate::guard::guarded;
use crate::limits::{CONFIGURATION_BYTES, Limit, MODEL_BYTES};
use crate::model_file::Parsed;
use crate::{Problem, written};
pub(crate) use rewrite::rewrite;
use weights::{Naming, Weights};

pub(crate) const HDF5_MAGIC: &[u8] = b"\x89HDF\r\n\x1a\n";
const CONFIG: &str = "config.json";

pub(crate) fn is_archive(bytes: &[u8]) -> bool {
    ZipArchive::new(Cursor::new(bytes)).is_ok_and(|archive| archive.index_for_name(CONFIG).is_some())
}

pub(crate) fn read_h5(bytes: Vec<u8>) -> Result<Parsed> {
    let weights = guarded("HDF5", || Weights::open(bytes, Naming::ByLayerName))?;
    let Some(config) = weights.text("model_config")? else {
        return Err(Problem::invalid(
            "it is an HDF5 file with no Keras architecture in it",
            "save the whole model, with model.save()",
        ));
    };
    let training = weights.text("training_config")?.map_or(Ok(Value::Null), |text| json(text.as_bytes()))?;
    let version = weights.text("keras_version")?.unwrap_or_default();
    Ok(parsed(&json(config.as_bytes())?, &training, &version, &weights))
}

pub(crate) fn read_archive(bytes: &[u8]) -> Result<Parsed> {
    let member = |name: &str, limit: Limit| {
        let mut archive = ZipArchive::new(Cursor::new(bytes)).or_else(|error| damaged(error.to_string()))?;
        let member = archive.by_name(name).or_else(|error| damaged(format!("{name}: {error}")))?;
        let (size, mut contents) = (limit.check(&[member.size() as usize])?, Vec::new());
        member.take(size as u64 + 1).read_to_end(&mut contents)?;
        Ok::<_, Problem>(contents)
    };
    let (config, about) =
        (json(&member(CONFIG, CONFIGURATION_BYTES)?)?, json(&member("metadata.json", CONFIGURATION_BYTES)?)?);
    let weights = guarded("HDF5", || Weights::open(member("model.weights.h5", MODEL_BYTES)?, Naming::ByClass))?;
    let mut parsed =
        parsed(&config, &config["compile_config"], about["keras_version"].as_str().unwrap_or_default(), &weights);
    parsed.written.extend(written::entry("date_saved", about["date_saved"].as_str().unwrap_or_default()));
    Ok(parsed)
}

fn json(text: &[u8]) -> Result<Value> {
    CONFIGURATION_BYTES.check(&[text.len()])?;
    serde_json::from_slice(text).or_else(|error| damaged(format!("its configuration is no valid JSON ({error})")))
}

fn parsed(config: &Value, training: &Value, version: &str, weights: &Weights) -> Parsed {
    let layers = topology::all_layers(config);
    let mut found = settings::of_layers(&layers);
    found.extend(settings::of_training(training));
    found.extend(weights.has_optimiser_state().then(|| WrittenKind::OptimiserState.says("the optimiser's variables")));
    found.extend(written::names("layers", layers.iter().filter_map(|layer| layer["config"]["name"].as_str())));
    found.extend(written::entry("keras_version", version));
    let operators = layers.iter().map(|layer| topology::class(layer).to_owned()).collect();
    Parsed { operators, written: found, model: topology::lower(config, weights) }
}
