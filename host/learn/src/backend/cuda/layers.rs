//! The kernels of `layers.cu`.
#![expect(unsafe_code, reason = "each launches a kernel")]

use candle_core::{D, Result, Tensor};
use weightspill_model::graph::Window;

use super::{Grid, Kernel, unwritten};

fn kernel(name: &'static str) -> Kernel {
    Kernel { name, formula: None }
}

/// A matrix turned, and contiguous.
pub(crate) fn transposed(matrix: &Tensor) -> Result<Tensor> {
    let ((rows, columns), matrix) = (matrix.dims2()?, matrix.contiguous()?);
    let turned = unwritten(matrix.device().as_cuda_device()?, (columns, rows))?;
    let grid = Grid { blocks: [rows.div_ceil(32) * columns.div_ceil(32), 1, 1], threads: [32, 8, 1] };
    // SAFETY: both have `rows · columns` values.
    unsafe { kernel("transpose").launch(grid, &[&matrix, &turned], &[rows, columns], &[])? };
    Ok(turned)
}

pub(crate) fn log_softmax(scores: &Tensor) -> Result<Tensor> {
    let (width, scores) = (scores.dim(D::Minus1)?, scores.contiguous()?);
    let (rows, results) = (scores.elem_count() / width, unwritten(scores.device().as_cuda_device()?, scores.shape())?);
    // SAFETY: both have `rows · width` values.
    unsafe { kernel("log_softmax").launch(Grid::of(32 * rows), &[&scores, &results], &[rows, width], &[])? };
    Ok(results)
}

/// Pools images `[count, height, width, channels]` to `windows` down and across. `average` says whether padding counts.
/// With the results comes what takes their slopes to the images'.
pub(crate) fn pool(
    images: &Tensor,
    (window, windows): (Window, [usize; 2]),
    average: Option<bool>,
) -> Result<(Tensor, impl Fn(&Tensor) -> Result<Tensor> + use<>)> {
    let (images, device) = (images.contiguous()?, images.device().as_cuda_device()?.clone());
    let (shape @ (count, height, width, channels), Window { size, stride, dilation, padding }) =
        (images.dims4()?, window);
    let axis =
        |own: usize| [[height, width][own], windows[own], size[own], stride[own], dilation[own], padding[own][0]];
    let kind = average.map_or(0, |counts_padding| 1 + usize::from(counts_padding));
    let sizes = [&[count, kind, channels][..], &axis(0), &axis(1)].concat();
    let room = || unwritten(&device, (count, windows[0], windows[1], channels));
    let (results, notes) = (room()?, room()?);
    // SAFETY: `sizes` are those of the three, and the kernel reads only within an image.
    unsafe { kernel("pool").launch(Grid::of(results.elem_count()), &[&images, &results, &notes], &sizes, &[])? };
    Ok((results, move |slopes: &Tensor| {
        let (slopes, found) = (slopes.reshape(notes.shape())?.contiguous()?, unwritten(&device, shape)?);
        // SAFETY: these have the shapes of the results and the images.
        unsafe {
            kernel("pool_gradient").launch(Grid::of(found.elem_count()), &[&slopes, &notes, &found], &sizes, &[])?
        };
        Ok(found)
    }))
}
