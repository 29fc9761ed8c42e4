//! Inputs in units of their own range, which the attacker is told. The attack then moves them all alike.

use weightspill_core::algebra::largest_size;
use weightspill_core::extract::{Gradients, Interface, Oracle, Refusal, Region};
use weightspill_model::progress::Progress;

/// `input = centre + spread · framed`
#[derive(Clone, Debug)]
pub struct Frame {
    pub centres: Vec<f64>,
    pub spreads: Vec<f64>,
}

impl Frame {
    /// From real rows. Bounded inputs need none, and get one that changes nothing.
    pub fn new(interface: &Interface<f64>, rows: &[f64]) -> Self {
        let inputs = interface.inputs;
        if rows.len() < 2 * inputs || !Region::of(interface).is_free() {
            return Self { centres: vec![0.0; inputs], spreads: vec![1.0; inputs] };
        }
        let (mut centres, mut ends) = (vec![0.0; inputs], vec![[f64::MAX, f64::MIN]; inputs]);
        for row in rows.chunks_exact(inputs) {
            for ((centre, ends), &value) in centres.iter_mut().zip(&mut ends).zip(row) {
                *centre += value / (rows.len() / inputs) as f64;
                *ends = [ends[0].min(value), ends[1].max(value)];
            }
        }
        let mut spreads: Vec<f64> = ends.iter().map(|[low, high]| (high - low) / 4.0).collect();
        let mut sorted: Vec<f64> = spreads.iter().copied().filter(|&spread| spread > 0.0).collect();
        sorted.sort_by(f64::total_cmp);
        let usual = sorted.get(sorted.len() / 2).copied().unwrap_or(1.0);
        spreads.iter_mut().filter(|spread| **spread == 0.0).for_each(|spread| *spread = usual);
        Self { centres, spreads }
    }

    /// Turns framed rows into the victim's inputs.
    pub fn place(&self, points: &mut [f64]) {
        for point in points.chunks_exact_mut(self.centres.len()) {
            for ((value, centre), spread) in point.iter_mut().zip(&self.centres).zip(&self.spreads) {
                *value = centre + spread * *value;
            }
        }
    }

    /// Turns a unit's weights and bias on framed inputs into those on the victim's.
    pub fn unframe(&self, weights: &mut [f64], bias: &mut f64) {
        for ((weight, centre), spread) in weights.iter_mut().zip(&self.centres).zip(&self.spreads) {
            *weight /= spread;
            *bias -= *weight * centre;
        }
    }
}

pub struct Framed<'a> {
    oracle: &'a mut dyn Oracle<f64>,
    frame: &'a Frame,
    placed: Vec<f64>,
    progress: Progress,
    offset: f64,
}

impl<'a> Framed<'a> {
    pub fn new(oracle: &'a mut dyn Oracle<f64>, frame: &'a Frame, budget: u64) -> Self {
        let offsets: Vec<f64> =
            frame.centres.iter().zip(&frame.spreads).map(|(centre, spread)| centre / spread).collect();
        Self {
            oracle,
            frame,
            placed: Vec::new(),
            progress: Progress::start("queries", budget),
            offset: largest_size(&offsets),
        }
    }
}

impl Oracle<f64> for Framed<'_> {
    fn interface(&self) -> Interface<f64> {
        Interface { offset: self.offset, ..self.oracle.interface() }
    }

    fn ask(&mut self, points: &[f64], values: &mut [f64], mut gradients: Gradients<f64>) -> Result<(), Refusal> {
        self.progress.advance((points.len() / self.oracle.interface().inputs) as u64);
        points.clone_into(&mut self.placed);
        self.frame.place(&mut self.placed);
        self.oracle.ask(
            &self.placed,
            values,
            gradients.as_mut().map(|(output, gradients)| (*output, &mut **gradients)),
        )?;
        let slopes = gradients.into_iter().flat_map(|(_, gradients)| gradients);
        slopes.zip(self.frame.spreads.iter().cycle()).for_each(|(slope, spread)| *slope *= spread);
        Ok(())
    }
}
