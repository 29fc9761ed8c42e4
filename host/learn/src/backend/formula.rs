//! A formula as a list of operations, for a processor that takes whole tensors.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Sub};

use candle_core::{D, DType, Result, Tensor};
use weightspill_model::graph::Arithmetic;

/// Each works on earlier terms, by their places, and takes the next of the formula's numbers where it needs any.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Input,
    WithTerm(usize, Arithmetic, usize),
    WithNumber(usize, Arithmetic),
    Sqrt(usize),
    Sigmoid(usize),
    Clamp(usize),
    Within(usize),
}

#[derive(Default)]
pub(super) struct Formula {
    /// The inputs come first.
    pub operations: Vec<Operation>,
    pub numbers: Vec<f32>,
    /// Their places among the terms.
    pub results: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Results {
    New,
    /// They may take the memory of the first inputs.
    InPlace,
    /// Each is summed over its rows.
    Sums,
}

pub(super) fn on_whole_tensors<const I: usize, const O: usize>(
    inputs: [&Tensor; I],
    write: impl for<'a> Fn([Term<'a>; I]) -> [Term<'a>; O],
    wanted: Results,
) -> Result<[Tensor; O]> {
    let formula = RefCell::new(Formula { operations: vec![Operation::Input; I], ..Formula::default() });
    let results = write(std::array::from_fn(|place| Term(&formula, place))).map(|result| result.1).into();
    Ok(Formula { results, ..formula.into_inner() }.run(&inputs, wanted)?.try_into().expect("there are as many"))
}

impl Formula {
    fn run(self, inputs: &[&Tensor], wanted: Results) -> Result<Vec<Tensor>> {
        #[cfg(feature = "cuda")]
        if inputs[0].device().is_cuda() {
            return super::cuda::run_formula(self, inputs, wanted);
        }
        let (mut terms, mut numbers) = (Vec::<Tensor>::new(), self.numbers.iter().copied());
        let mut number = || numbers.next().expect("each operation recorded its own");
        for &operation in &self.operations {
            terms.push(match operation {
                Operation::Input => Ok(inputs[terms.len()].clone()),
                Operation::WithTerm(left, kind, right) => arithmetic(&terms[left], kind, &terms[right]),
                Operation::WithNumber(left, kind) => match (kind, f64::from(number())) {
                    (Arithmetic::Add, right) => &terms[left] + right,
                    (Arithmetic::Subtract, right) => &terms[left] - right,
                    (Arithmetic::Multiply, right) => &terms[left] * right,
                    (Arithmetic::Divide, right) => &terms[left] / right,
                },
                Operation::Sqrt(own) => terms[own].sqrt(),
                Operation::Sigmoid(own) => crate::operators::sigmoid(&terms[own]),
                Operation::Clamp(own) => match [number(), number()] {
                    [f32::NEG_INFINITY, f32::INFINITY] => Ok(terms[own].clone()),
                    [0.0, f32::INFINITY] => terms[own].relu(),
                    [low, high] => terms[own].clamp(low, high),
                },
                Operation::Within(own) => match [number(), number()] {
                    [0.0, f32::INFINITY] => terms[own].relu()?.sign(),
                    [low, high] => (terms[own].gt(low)? * terms[own].lt(high)?)?.to_dtype(DType::F32),
                },
            }?);
        }
        let result = |&place: &usize| {
            if wanted == Results::Sums { terms[place].sum(D::Minus2) } else { Ok(terms[place].clone()) }
        };
        self.results.iter().map(result).collect()
    }
}

pub(crate) fn arithmetic(left: &Tensor, kind: Arithmetic, right: &Tensor) -> Result<Tensor> {
    match kind {
        Arithmetic::Add => left.broadcast_add(right),
        Arithmetic::Subtract => left.broadcast_sub(right),
        Arithmetic::Multiply => left.broadcast_mul(right),
        Arithmetic::Divide => left.broadcast_div(right),
    }
}

/// A value within a formula that is being recorded, with the operations of [`super::Lanes`].
#[derive(Clone, Copy)]
pub(crate) struct Term<'a>(&'a RefCell<Formula>, usize);

impl Term<'_> {
    fn then(self, operation: Operation, numbers: &[f32]) -> Self {
        let mut formula = self.0.borrow_mut();
        formula.operations.push(operation);
        formula.numbers.extend(numbers);
        Self(self.0, formula.operations.len() - 1)
    }

    pub fn sqrt(self) -> Self {
        self.then(Operation::Sqrt(self.1), &[])
    }

    pub fn sigmoid(self) -> Self {
        self.then(Operation::Sigmoid(self.1), &[])
    }

    pub fn clamp(self, low: f32, high: f32) -> Self {
        self.then(Operation::Clamp(self.1), &[low, high])
    }

    pub fn within(self, low: f32, high: f32) -> Self {
        self.then(Operation::Within(self.1), &[low, high])
    }
}

macro_rules! record_arithmetic {
    ($($name:ident $method:ident $kind:ident),*) => {$(
        impl $name for Term<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.then(Operation::WithTerm(self.1, Arithmetic::$kind, other.1), &[])
            }
        }

        impl $name<f32> for Term<'_> {
            type Output = Self;

            fn $method(self, other: f32) -> Self {
                self.then(Operation::WithNumber(self.1, Arithmetic::$kind), &[other])
            }
        }
    )*};
}
record_arithmetic!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide);
