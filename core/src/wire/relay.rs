//! What a device asks of its host while it works: an oracle's answers, and linear programs.

use core::cell::RefCell;

use bytemuck::{cast_slice, cast_slice_mut};

use super::port::Port;
use super::{Command, Status};
use crate::extract::{Gradients, Interface, Oracle, Refusal};
use crate::hyper::hinge::{Balance, BalanceSolver};

/// Any other command means that the host has given up, and is not answered.
fn ask(port: &mut Port, status: Status, parts: &[&[u8]], answer: &mut [u8]) -> Result<(), Refusal> {
    if port.is_abandoned {
        return Err(Refusal::Failed);
    }
    port.send(status, parts);
    match port.receive(answer) {
        Some((Command::Answer(None), length)) if length == answer.len() => Ok(()),
        Some((Command::Answer(Some(refusal)), _)) => Err(refusal),
        _ => {
            port.is_abandoned = true;
            Err(Refusal::Failed)
        }
    }
}

pub(super) struct RelayedOracle<'a, 'p> {
    pub port: &'a mut Port<'p>,
    pub interface: Interface<f32>,
    /// Room for one row of outputs and one gradient.
    pub answer: &'a mut [f32],
}

impl Oracle<f32> for RelayedOracle<'_, '_> {
    fn interface(&self) -> Interface<f32> {
        self.interface
    }

    fn ask(&mut self, points: &[f32], values: &mut [f32], mut gradients: Gradients<f32>) -> Result<(), Refusal> {
        let Interface { inputs, outputs, access, .. } = self.interface;
        let output = gradients.as_ref().map(|(output, _)| *output);
        let answer = &mut self.answer[..outputs + output.map_or(0, |_| inputs)];
        for (row, (point, values)) in points.chunks_exact(inputs).zip(values.chunks_exact_mut(outputs)).enumerate() {
            ask(self.port, Status::Ask(output), &[cast_slice(point)], cast_slice_mut(answer))?;
            if access.has_values() {
                values.copy_from_slice(&answer[..outputs]);
            }
            gradients
                .iter_mut()
                .for_each(|(_, gradients)| gradients[row * inputs..][..inputs].copy_from_slice(&answer[outputs..]));
        }
        Ok(())
    }
}

pub(super) struct RelayedSolver<'a, 'p>(pub RefCell<&'a mut Port<'p>>);

impl BalanceSolver for RelayedSolver<'_, '_> {
    fn extremes(&self, balance: &Balance) -> Option<(f64, f64)> {
        let (width, mut ends) = (balance.slopes.len(), [0.0; 2]);
        let undecided = &balance.undecided.layout().0[..balance.undecided.rows() * width];
        let parts = [balance.slopes, balance.slacks, balance.pads, balance.inside, undecided].map(cast_slice);
        ask(&mut self.0.borrow_mut(), Status::Balance(width), &parts, cast_slice_mut(&mut ends)).ok()?;
        Some(ends.into())
    }
}
