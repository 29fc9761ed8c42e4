use weightspill_core::Result;
use weightspill_core::hyper::{Equations, Form, LinearEquations};
use weightspill_solve::Faer;

/// Equations that keep their answer at the stored parameters, where every candidate starts.
pub(super) struct Remembered<'a> {
    equations: LinearEquations<'a, f64, Faer>,
    at: &'a [f64],
    values: Vec<f64>,
    jacobian: Vec<f64>,
    dispersion: f64,
}

impl<'a> Remembered<'a> {
    pub fn new(equations: LinearEquations<'a, f64, Faer>, at: &'a [f64]) -> Result<Self> {
        let (mut values, mut jacobian) = (vec![0.0; at.len()], vec![0.0; at.len() * at.len()]);
        let dispersion =
            equations.evaluate(at, &mut values, Some(&mut jacobian), &mut vec![0.0; equations.memory(true)])?;
        Ok(Self { equations, at, values, jacobian, dispersion })
    }
}

impl Equations<f64> for Remembered<'_> {
    fn memory(&self, with_jacobian: bool) -> usize {
        self.equations.memory(with_jacobian)
    }

    fn is_linear(&self) -> bool {
        self.equations.is_linear()
    }

    fn form(&self) -> Form {
        self.equations.form()
    }

    fn evaluate(
        &self,
        at: &[f64],
        values: &mut [f64],
        jacobian: Option<&mut [f64]>,
        scratch: &mut [f64],
    ) -> Result<f64> {
        if at != self.at {
            return self.equations.evaluate(at, values, jacobian, scratch);
        }
        values.copy_from_slice(&self.values);
        jacobian.into_iter().for_each(|jacobian| jacobian.copy_from_slice(&self.jacobian));
        Ok(self.dispersion)
    }
}
