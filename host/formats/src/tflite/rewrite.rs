//! Changing a TFLite model in place, so that it keeps its length and every offset.

use weightspill_core::algebra::largest_size;
use weightspill_model::graph::Constant;

use super::flatbuffer::{Buffer, Table};
use super::schema::{self, Tensor};
use crate::array::Element;
use crate::error::Result;
use crate::rewrite::{Editor, Strip};
use crate::written;

/// Metadata that a runtime acts on.
const NEEDED: [&str; 3] = ["min_runtime_version", "OfflineMemoryAllocation", "reduced_precision_support"];

struct Patched<'a> {
    original: &'a [u8],
    bytes: Vec<u8>,
}

impl Patched<'_> {
    /// `part` lies within the original.
    fn start_of(&self, part: &[u8]) -> usize {
        part.as_ptr().addr() - self.original.as_ptr().addr()
    }

    fn write(&mut self, part: &[u8], new: &[u8]) {
        let start = self.start_of(part);
        self.bytes[start..][..new.len()].copy_from_slice(new);
    }

    /// Zeroes a vector, and the length before it.
    fn empty(&mut self, part: &[u8]) {
        if !part.is_empty() {
            let start = self.start_of(part);
            self.bytes[start.saturating_sub(4)..start + part.len()].fill(0);
        }
    }

    /// Stores real values as a tensor's integers, on these scales.
    fn quantise(
        &mut self,
        (tensor, table): (&Tensor, &Table),
        element: Element,
        values: &[f64],
        scales: &[f32],
    ) -> Result<()> {
        let whole = |(index, value): (usize, &f64)| {
            let of =
                |each: &[f32]| f64::from(each.get(channel(tensor, index) % each.len().max(1)).copied().unwrap_or(0.0));
            value / of(scales) + of(&tensor.zeros)
        };
        self.write(tensor.data, &element.encode(&values.iter().enumerate().map(whole).collect::<Vec<_>>()));
        let quantisation = table.table(4)?.unwrap_or(table.empty());
        self.write(
            quantisation.vector(2, 4)?.1,
            &scales.iter().flat_map(|scale| scale.to_le_bytes()).collect::<Vec<_>>(),
        );
        // Old converters also note the weights' extremes.
        [0, 1].into_iter().try_for_each(|field| quantisation.vector(field, 4).map(|(_, extremes)| self.empty(extremes)))
    }
}

fn channel(tensor: &Tensor, index: usize) -> usize {
    index / tensor.shape.iter().skip(tensor.scaled_axis + 1).product::<usize>() % tensor.scales.len()
}

/// Scales for changed weights. The old ones would give away the old largest weights.
fn new_scales(tensor: &Tensor, element: Element, values: &[f64]) -> Vec<f32> {
    let zero = f64::from(tensor.zeros.first().copied().unwrap_or(0.0));
    let [below, above] =
        if element == Element::Signed(1) { [127.0 + zero, 127.0 - zero] } else { [zero, 255.0 - zero] };
    let mut scales = vec![0.0f64; tensor.scales.len()];
    for (index, value) in values.iter().enumerate() {
        let own = &mut scales[channel(tensor, index)];
        *own = own.max(value / above.max(1.0)).max(-value / below.max(1.0));
    }
    // Rounded weights keep their own grid, where it fits.
    let least = values.iter().map(|value| value.abs()).filter(|&size| size > 0.0).fold(f64::INFINITY, f64::min);
    let is_grid = least >= largest_size(&scales)
        && values.iter().all(|value| (value / least - (value / least).round()).abs() < 1e-4);
    let chosen = |(new, old): (f64, &f32)| {
        if is_grid && least.is_finite() {
            least as f32
        } else if new > 0.0 {
            (new as f32).max(old / 64.0)
        } else {
            *old
        }
    };
    scales.into_iter().zip(&tensor.scales).map(chosen).collect()
}

fn is_whole(tensor: &Tensor, element: Element) -> bool {
    !tensor.data.is_empty()
        && tensor.data.len() == tensor.shape.iter().fold(element.size(), |bytes, &size| bytes.saturating_mul(size))
}

/// What a tensor of integers stands for.
fn real_values(tensor: &Tensor) -> Option<Vec<f64>> {
    let numbers = tensor.element.filter(|&element| is_whole(tensor, element))?.decode_all(tensor.data)?;
    let real = Constant::new("", tensor.shape.clone(), numbers).dequantised(
        &tensor.scales,
        &tensor.zeros,
        tensor.scaled_axis,
    )?;
    Some(real.values.iter().map(|&value| value.into()).collect())
}

/// Raises the new `scales` of some weights until their biases fit 32 bits. A unit that decay has killed has weights near
/// zero and a bias that is not.
fn make_room(scales: &mut [f32], weights: &Tensor, biases: &Tensor, editor: &Editor) {
    let Some(real) = real_values(biases).filter(|_| biases.scales.len() == scales.len()) else { return };
    for (output, bias) in editor.edited(&real).unwrap_or(real).into_iter().enumerate() {
        let own = output % scales.len();
        let least = bias.abs() as f32 / biases.scales[own] * weights.scales[own] / (1 << 30) as f32;
        scales[own] = scales[own].max(least);
    }
}

pub(crate) fn rewrite(original: &[u8], editor: &Editor, strip: Strip) -> Result<Vec<u8>> {
    let (buffer, mut out) = (Buffer::new(original), Patched { original, bytes: original.to_vec() });
    let (file, root) = (schema::read(&buffer)?, buffer.table(0)?);
    let (graph, tables) = (&file.graph, root.each(2, |graph| graph.each(0, Ok))?.swap_remove(0));
    let has_weights = |name: &str| ["FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"].contains(&name);
    let layers: Vec<&[i32]> = graph
        .operators
        .iter()
        .filter(|operator| has_weights(&operator.name))
        .map(|operator| &operator.inputs[..])
        .collect();
    let mut scales: Vec<Vec<f32>> = graph.tensors.iter().map(|tensor| tensor.scales.clone()).collect();
    // Weights come first, since a bias's scale is its input's times theirs.
    let mut stored: Vec<_> =
        graph.tensors.iter().enumerate().filter_map(|(index, tensor)| Some((index, tensor, tensor.element?))).collect();
    stored.retain(|(_, tensor, element)| is_whole(tensor, *element));
    stored.sort_by_key(|(.., element)| element.size());
    for (index, tensor, element) in stored {
        if let Element::Float(_) = element {
            let numbers = element.decode_all(tensor.data).unwrap_or_default();
            editor.edited(&numbers).into_iter().for_each(|values| out.write(tensor.data, &element.encode(&values)));
            continue;
        }
        let Some(real) = real_values(tensor) else { continue };
        let Some(values) = editor.edited(&real).or((scales[index] != tensor.scales).then_some(real)) else { continue };
        for inputs in layers.iter().filter(|inputs| inputs.get(1) == Some(&(index as i32)) && element.size() == 1) {
            let biases = inputs.get(2).and_then(|&biases| graph.tensors.get(biases as usize));
            scales[index] = new_scales(tensor, element, &values);
            biases.into_iter().for_each(|biases| make_room(&mut scales[index], tensor, biases, editor));
            let ratios: Vec<f32> = scales[index].iter().zip(&tensor.scales).map(|(new, old)| new / old).collect();
            let biases = inputs.get(2).and_then(|&biases| scales.get_mut(biases as usize));
            biases.into_iter().flatten().zip(ratios.iter().cycle()).for_each(|(scale, ratio)| *scale *= ratio);
        }
        out.quantise((tensor, &tables[index]), element, &values, &scales[index])?;
    }

    if strip.takes(written::entry("description", &file.description)) {
        out.empty(root.bytes(3)?);
    }
    for ((name, contents), own_name) in file.metadata.iter().zip(root.each(6, |entry| entry.bytes(0))?) {
        if !NEEDED.contains(&name.as_str()) && strip.takes(super::describe_entry(name, contents)) {
            out.empty(own_name);
            out.empty(contents);
        }
    }
    // Callers find the inputs and outputs by name.
    let is_inner =
        |index: i32| strip == Strip::All && !graph.inputs.contains(&index) && !graph.outputs.contains(&index);
    (0..)
        .zip(&tables)
        .filter(|(index, _)| is_inner(*index))
        .try_for_each(|(_, table)| table.bytes(3).map(|name| out.empty(name)))?;
    Ok(out.bytes)
}
