//! A formula as one kernel.

use candle_core::{D, Result, Shape, Tensor};
use weightspill_model::graph::Arithmetic;

use super::{Grid, Kernel, unwritten};
use crate::backend::formula::{Formula, Operation, Results};

/// The values that a thread reads at once.
const TURNS: usize = 4;
/// So many blocks of a sum keep a large GPU busy.
const BLOCKS: usize = 264;

pub(in crate::backend) fn run_formula(formula: Formula, inputs: &[&Tensor], wanted: Results) -> Result<Vec<Tensor>> {
    let inputs = inputs.iter().map(|own| own.contiguous()).collect::<Result<Vec<_>>>()?;
    let (first, count) = (&inputs[0], inputs[0].elem_count());
    let repeated = inputs.iter().find(|own| own.elem_count() != count);
    // A stack of networks has a row for each.
    let [groups, width] = match (wanted, first.dims(), repeated.map(Tensor::dims)) {
        (Results::Sums, &[groups, _, width], _) | (_, &[groups, _, width], Some(&[(2..), 1, _])) => [groups, width],
        (Results::Sums, ..) => [1, first.dim(D::Minus1)?],
        _ => [1, repeated.map_or(1, Tensor::elem_count)],
    };
    if !count.is_multiple_of(groups * width)
        || inputs.iter().any(|own| ![count, groups * width].contains(&own.elem_count()))
    {
        candle_core::bail!("a formula's inputs have the first's shape, or are one row of it");
    }
    let (rows, columns) = (count / groups / width, width.next_power_of_two().min(32));
    let (name, grid, sizes, shape) = if wanted == Results::Sums {
        let (depth, tiles) = (1024 / columns, width.div_ceil(columns));
        let slabs = BLOCKS.div_ceil(tiles * groups).min(rows / (depth * 16)).max(1);
        let shape = [&first.dims()[..first.rank() - 2], &[slabs, width][usize::from(slabs == 1)..]].concat();
        let grid = Grid { blocks: [tiles, groups, slabs], threads: [columns, depth, 1] };
        ("each_column", grid, [rows, width, 0], Shape::from(shape))
    } else {
        let mut grid = Grid::of((rows * width).div_ceil(TURNS));
        grid.blocks[1] = groups;
        ("each_value", grid, [rows * width, width, Grid::THREADS % width], first.shape().clone())
    };
    let result = |place: usize| match wanted {
        Results::InPlace if inputs[place].elem_count() == count => Ok(inputs[place].clone()),
        _ => unwritten(first.device().as_cuda_device()?, &shape),
    };
    let results = (0..formula.results.len()).map(result).collect::<Result<Vec<_>>>()?;
    let repeats = inputs.iter().map(|own| own.elem_count() != count).collect();
    let kernel = Kernel { name, formula: Some((formula.operations, formula.results, repeats)) };
    #[expect(unsafe_code, reason = "it launches a kernel")]
    // SAFETY: the inputs' sizes were checked above, and the results were made to them.
    unsafe {
        kernel.launch(grid, &Vec::from_iter(inputs.iter().chain(&results)), &sizes, &formula.numbers)?;
    }
    if grid.blocks[2] == 1 {
        return Ok(results);
    }
    // A second pass adds up the slabs. Atomic sums would differ from run to run.
    let (operations, places) = (vec![Operation::Input; results.len()], (0..results.len()).collect());
    run_formula(Formula { operations, results: places, numbers: Vec::new() }, &Vec::from_iter(&results), wanted)
}

pub(super) fn source(operations: &[Operation], results: &[usize], repeats: &[bool]) -> String {
    let mut numbers = (0..).map(|place| format!("numbers[{place}]"));
    let mut number = || numbers.next().unwrap_or_default();
    let sign = |kind| match kind {
        Arithmetic::Add => '+',
        Arithmetic::Subtract => '-',
        Arithmetic::Multiply => '*',
        Arithmetic::Divide => '/',
    };
    let terms = operations.iter().enumerate().map(|(place, &operation)| {
        let value = match operation {
            Operation::Input => format!("inputs[{place}]"),
            Operation::WithTerm(left, kind, right) => format!("term{left} {} term{right}", sign(kind)),
            Operation::WithNumber(left, kind) => format!("term{left} {} {}", sign(kind), number()),
            Operation::Sqrt(own) => format!("sqrtf(term{own})"),
            Operation::Sigmoid(own) => format!("1 / (1 + expf(-term{own}))"),
            // By comparisons, which keep a NaN.
            Operation::Clamp(own) => {
                format!("term{own} < {0} ? {0} : term{own} > {1} ? {1} : term{own}", number(), number())
            }
            Operation::Within(own) => format!("term{own} > {} && term{own} < {}", number(), number()),
        };
        format!("float term{place} = {value};\n")
    });
    let stores = results.iter().enumerate().map(|(place, own)| format!("results[{place}] = term{own};\n"));
    format!(
        "const int TURNS = {TURNS}, INPUTS = {}, RESULTS = {}, REPEATS = {};\n\
         __device__ void evaluate(const float* inputs, const Numbers& numbers, float* results) {{\n{}}}\n{}",
        repeats.len(),
        results.len(),
        repeats.iter().rev().fold(0, |bits, &own| 2 * bits + u32::from(own)),
        String::from_iter(terms.chain(stores)),
        include_str!("formulas.cu"),
    )
}
