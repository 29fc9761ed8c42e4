//! Firmware images, and finding the TFLite models in them.

use object::{Object, ObjectSection, SectionKind};

use crate::error::{Result, damaged};
use crate::tflite;

const UF2_MAGIC: &[u8] = b"UF2\nWQ]\x9e";
/// How many models and false leads are followed, which bounds the work on any image.
const MOST_LEADS: usize = 64;

/// Bytes at consecutive addresses.
type Region = (u64, Vec<u8>);

pub(crate) struct Image {
    pub container: &'static str,
    regions: Vec<Region>,
}

impl Image {
    /// `None` for anything but UF2, Intel HEX and ELF.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
        let (container, pieces) = match text {
            _ if bytes.starts_with(UF2_MAGIC) => ("uf2", uf2(bytes)?),
            _ if bytes.starts_with(b"\x7fELF") => ("elf", elf(bytes)?),
            [b':', digits @ ..] if digits.len() >= 10 && digits[..10].iter().all(u8::is_ascii_hexdigit) => {
                ("hex", intel_hex(text)?)
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { container, regions: pieces }))
    }

    pub fn raw(bytes: Vec<u8>) -> Self {
        Self { container: "bin", regions: vec![(0, bytes)] }
    }

    /// Each whole model with its address. An error only where there is none, and the start of one.
    pub fn models(&self) -> Result<Vec<(u64, &[u8])>> {
        let (mut found, mut broken, mut leads) = (Vec::new(), None, 0);
        for (address, bytes) in &self.regions {
            let mut end_of_last = 0;
            for start in memchr::memmem::find_iter(bytes, tflite::MAGIC).filter_map(|place| place.checked_sub(4)) {
                // The runtime holds the same four letters, to check models with. A model's root comes soon after them.
                let is_lead = matches!(bytes[start..], [root, 0, 0, 0, ..] if root >= 8 && root % 4 == 0);
                if start < end_of_last || !is_lead {
                    continue;
                }
                leads += 1;
                if leads > MOST_LEADS {
                    return Err(crate::Problem::TooLarge(crate::limits::Limit {
                        most: MOST_LEADS,
                        unit: "models in an image",
                    }));
                }
                match tflite::length(&bytes[start..]) {
                    Ok(length) => {
                        end_of_last = start + length;
                        found.push((address.wrapping_add(start as u64), &bytes[start..end_of_last]));
                    }
                    Err(_) => broken = broken.or(Some(address.wrapping_add(start as u64))),
                }
            }
        }
        match broken {
            Some(address) if found.is_empty() => {
                damaged(format!("a TFLite model starts at address {address:#x}, and is not whole"))
            }
            _ => Ok(found),
        }
    }
}

/// Joins pieces that adjoin, in whatever order the file had them. `K` keeps apart images for different chips.
fn joined<K: Ord + Copy>(mut pieces: Vec<(K, u64, impl AsRef<[u8]>)>) -> Vec<Region> {
    pieces.sort_by_key(|piece| (piece.0, piece.1));
    let (mut regions, mut last_key): (Vec<Region>, _) = (Vec::new(), None);
    for (key, address, bytes) in pieces {
        match regions.last_mut().filter(|_| last_key == Some(key)) {
            Some((start, region)) if start.checked_add(region.len() as u64) == Some(address) => {
                region.extend_from_slice(bytes.as_ref())
            }
            _ => regions.push((address, bytes.as_ref().to_vec())),
        }
        last_key = Some(key);
    }
    regions
}

/// Read here, since the `uf2-decode` crate drops blocks that name no chip family and panics on ones out of order.
fn uf2(bytes: &[u8]) -> Result<Vec<Region>> {
    const NOT_FOR_FLASH: u32 = 1;
    const HAS_FAMILY: u32 = 0x2000;
    let (blocks, []) = bytes.as_chunks::<512>() else { return damaged("the UF2 image ends within a block") };
    let mut pieces = Vec::new();
    for (index, block) in blocks.iter().enumerate() {
        let [flags, address, length, family] = [2, 3, 4, 7].map(|word| u32::from_le_bytes(block.as_chunks().0[word]));
        let Some(payload) = block[32..508].get(..length as usize).filter(|_| block.starts_with(UF2_MAGIC)) else {
            return damaged(format!("block {index} of the UF2 image is not valid"));
        };
        if flags & NOT_FOR_FLASH == 0 {
            pieces.push(((flags & HAS_FAMILY != 0).then_some(family), address.into(), payload));
        }
    }
    Ok(joined(pieces))
}

fn intel_hex(text: &[u8]) -> Result<Vec<Region>> {
    use rayon::prelude::*;
    let text = String::from_utf8_lossy(text);
    let lines: Vec<_> = text.split(if text.contains('\n') { '\n' } else { '\r' }).map(str::trim).collect();
    let records: Vec<_> =
        lines.par_iter().map(|line| (!line.is_empty()).then(|| ihex::Record::from_record_string(line))).collect();
    let (mut pieces, mut base) = (Vec::new(), 0);
    for (line, record) in (1..).zip(records).filter_map(|(line, record)| Some((line, record?))) {
        match record {
            Ok(ihex::Record::Data { offset, value }) => pieces.push(((), base + u64::from(offset), value)),
            Ok(ihex::Record::ExtendedSegmentAddress(segment)) => base = u64::from(segment) << 4,
            Ok(ihex::Record::ExtendedLinearAddress(upper)) => base = u64::from(upper) << 16,
            Ok(ihex::Record::EndOfFile) => return Ok(joined(pieces)),
            Ok(_) => {}
            Err(error) => return damaged(format!("line {line} of the HEX image: {error}")),
        }
    }
    damaged("the HEX image has no end record")
}

/// Sections, at the addresses that the program sees them at; segments where those have been stripped.
fn elf(bytes: &[u8]) -> Result<Vec<Region>> {
    use object::ObjectSegment;
    let read = || {
        let file = object::File::parse(bytes)?;
        let holds_data = |kind| {
            matches!(
                kind,
                SectionKind::Text | SectionKind::Data | SectionKind::ReadOnlyData | SectionKind::ReadOnlyString
            )
        };
        let sections = file
            .sections()
            .filter(|section| holds_data(section.kind()))
            .map(|section| Ok((section.address(), section.data()?)));
        let sections = sections.collect::<object::Result<Vec<_>>>()?;
        if sections.is_empty() {
            file.segments().map(|segment| Ok((segment.address(), segment.data()?))).collect()
        } else {
            Ok(sections)
        }
    };
    match read() {
        Ok(parts) if parts.iter().map(|part| part.1.len()).sum::<usize>() > 2 * bytes.len() => {
            damaged("the ELF file's sections overlap")
        }
        Ok(parts) => Ok(parts.into_iter().map(|(address, data): (u64, &[u8])| (address, data.to_vec())).collect()),
        Err::<_, object::Error>(error) => damaged(format!("it is no valid ELF file ({error})")),
    }
}
