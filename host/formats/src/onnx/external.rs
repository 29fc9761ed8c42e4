//! Tensors whose values lie in files beside the model.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use super::proto::GraphProto;
use crate::Problem;
use crate::error::{Result, damaged};
use crate::limits::MODEL_BYTES;

pub(super) fn load(graph: &mut GraphProto, folder: &Path) -> Result<()> {
    let mut total = 0;
    for tensor in graph.initializer.iter_mut().filter(|tensor| tensor.data_location != 0) {
        let entry =
            |key: &str| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let (name, location) = (&tensor.name, entry("location").unwrap_or_default());
        let outside = || {
            Problem::invalid(
                format!("tensor {name:?} is stored in {location:?}, outside the model's folder"),
                "keep a model's data beside it",
            )
        };
        if !Path::new(location)
            .components()
            .all(|part| matches!(part, std::path::Component::Normal(_) | std::path::Component::CurDir))
        {
            return Err(outside());
        }
        let missing = |error| {
            Problem::invalid(
                format!("tensor {name:?} is stored in {location:?}: {error}"),
                "copy that file along with the model",
            )
        };
        // Resolved, so that a link cannot lead out either.
        let path = folder.join(location).canonicalize().map_err(missing)?;
        if !path.starts_with(folder.canonicalize()?) || !path.is_file() {
            return Err(outside());
        }
        let mut file = File::open(path).map_err(missing)?;
        let (size, number) = (file.metadata()?.len(), |key| entry(key).map(|text| text.parse().unwrap_or(u64::MAX)));
        let offset = number("offset").unwrap_or(0);
        let Some(length) = size
            .checked_sub(offset)
            .and_then(|room| Some(number("length").unwrap_or(room)).filter(|&length| length <= room))
        else {
            return damaged(format!("tensor {name:?} lies past the end of {location:?}"));
        };
        total = MODEL_BYTES.check(&[total + length as usize])?;
        file.seek(SeekFrom::Start(offset))?;
        file.take(length).read_to_end(&mut tensor.raw_data)?;
        tensor.data_location = 0;
    }
    Ok(())
}
