//! A folder of images, with one subfolder for each class. Pixels are 0 to 255, with the channels last.

use std::path::{Path, PathBuf};

use image::{ImageEncoder, ImageFormat, ImageReader};
use rayon::prelude::*;
use weightspill_model::{Cell, Picture, Segment, Table};

use crate::guard::guarded;
use crate::limits::{TABLE_CELLS, TABLE_COLUMNS};
use crate::{FileError, Problem};

/// `features` is how many values the model takes, which says whether it wants grey, colour or transparency too.
/// With none, the first image says.
pub(crate) fn read(folder: &Path, features: usize) -> Result<Table, FileError> {
    let mut files = Vec::new();
    for class in entries(folder)?.into_iter().filter(|path| path.is_dir()) {
        let name = class.file_name().unwrap_or_default().to_string_lossy().into_owned();
        files.extend(
            entries(&class)?
                .into_iter()
                .filter(|path| ImageFormat::from_path(path).is_ok())
                .map(|path| (path, name.clone())),
        );
    }
    let Some((first, _)) = files.first() else {
        return Err(Problem::invalid(
            "it has no subfolder with images in it",
            "put each class's PNG, JPEG, BMP or PNM files in a folder of its own",
        )
        .in_file(folder));
    };
    let first = decode(first)?;
    let (height, width) = (first.height() as usize, first.width() as usize);
    let features =
        if features == 0 { height * width * if first.color().has_color() { 3 } else { 1 } } else { features };
    let channels = [1, 3, 4].into_iter().find(|channels| channels * height * width == features).ok_or_else(|| {
        Problem::invalid(
            format!("its images are {width} x {height}, and the model takes {features} values"),
            "resize them as training did",
        )
        .in_file(folder)
    })?;
    TABLE_CELLS.check(&[files.len(), features + 1]).map_err(|problem| problem.in_file(folder))?;
    let segment = |files: &[(PathBuf, String)]| {
        let mut segment = Segment::with_capacity(files.len() * (features + 1));
        for (path, class) in files {
            let image = decode(path)?;
            if (image.width(), image.height()) != (first.width(), first.height()) {
                let what =
                    format!("it is {} x {}, and the first image is {width} x {height}", image.width(), image.height());
                return Err(Problem::invalid(what, "resize them all as training did").in_file(path));
            }
            match channels {
                // The weights of Pillow, OpenCV and TensorFlow, which the library's own conversion does not use.
                1 => image.to_rgb8().pixels().for_each(|pixel| {
                    segment.push_number(
                        pixel
                            .0
                            .iter()
                            .zip([0.299, 0.587, 0.114])
                            .map(|(&own, share)| f64::from(own) * share)
                            .sum::<f64>()
                            .round(),
                    )
                }),
                3 => image.to_rgb8().iter().for_each(|&value| segment.push_number(value.into())),
                _ => image.to_rgba8().iter().for_each(|&value| segment.push_number(value.into())),
            }
            segment.push(class.parse().map_or(Cell::Text(class), Cell::Number));
        }
        Ok(segment.finish())
    };
    let segments = files.par_chunks(64).map(segment).collect::<Vec<_>>().into_iter().collect::<Result<_, _>>()?;
    let shape = vec![files.len(), height, width, channels];
    Ok(Table { segments, shape, ..Table::of_features(features, "folder") })
}

pub fn encode_png(Picture { width, height, pixels }: &Picture) -> Vec<u8> {
    let mut bytes = Vec::new();
    let encoder = image::codecs::png::PngEncoder::new(&mut bytes);
    let written =
        encoder.write_image(pixels.as_flattened(), *width as u32, *height as u32, image::ExtendedColorType::Rgb8);
    written.expect("memory takes any picture");
    bytes
}

/// In order of name, without hidden ones.
fn entries(folder: &Path) -> Result<Vec<PathBuf>, FileError> {
    let listed = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>());
    let mut paths = listed.map_err(|error| Problem::from(error).in_file(folder))?;
    paths.retain(|path| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    Ok(paths)
}

fn decode(path: &Path) -> Result<image::DynamicImage, FileError> {
    let decode = || {
        let mut reader = ImageReader::open(path)?.with_guessed_format()?;
        let mut limits = image::Limits::default();
        limits.max_alloc = Some(16 * TABLE_COLUMNS.most as u64);
        reader.limits(limits);
        reader.decode().map_err(|error| {
            Problem::invalid(
                format!("it cannot be decoded ({error})"),
                "give whole PNG, JPEG, BMP or PNM files of the model's size",
            )
        })
    };
    guarded("image", decode).map_err(|problem| problem.in_file(path))
}
