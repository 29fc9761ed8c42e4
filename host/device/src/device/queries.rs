//! A device as an oracle.

use bytemuck::cast_slice;
use weightspill_core::extract::{Access, Gradients, Interface, Oracle, Refusal};
use weightspill_core::wire::{Command, Fault};

use super::{Device, numbers};
use crate::{DeviceError, Result};

/// Queries are sent about this many bytes at a time, which a serial line carries in under a second.
const BATCH_BYTES: usize = 8192;

impl Device {
    /// Outputs, or classes under label access, and then any gradients.
    fn query(&mut self, points: &[f32], output: Option<usize>) -> Result<Vec<f32>> {
        Ok(numbers(&self.call(&Command::Query(output), cast_slice(points))?.1))
    }

    /// What is asked of it as an oracle, which may be less than its guard allows.
    pub fn set_access(&mut self, access: Access) {
        self.access = access;
    }

    /// Why the last query failed.
    pub fn take_failure(&mut self) -> Option<DeviceError> {
        self.failure.take()
    }

    fn answer(&mut self, points: &[f64], values: &mut [f64], mut gradients: Gradients<f64>) -> Result<()> {
        let Interface { inputs, outputs, access: offered, .. } =
            self.description.model.ok_or(DeviceError::Refused(Fault::NoModel))?;
        if !offered.allows(self.access) {
            return Err(DeviceError::Refused(Fault::Guard(Refusal::NotOffered)));
        }
        let output = gradients.as_ref().map(|(output, _)| *output);
        let batch = (BATCH_BYTES.min(self.description.memory[1] / 8) / (4 * (inputs + outputs))).max(1);
        for (index, (points, values)) in
            points.chunks(batch * inputs).zip(values.chunks_mut(batch * outputs)).enumerate()
        {
            let answer = self.query(&points.iter().map(|&value| value as f32).collect::<Vec<_>>(), output)?;
            let (gives_classes, rows) = (offered == Access::Label && outputs > 1, points.len() / inputs);
            let (given, slopes) = answer
                .split_at_checked(if gives_classes { rows } else { values.len() })
                .ok_or(DeviceError::Unexpected)?;
            if slopes.len() != output.map_or(0, |_| points.len()) {
                return Err(DeviceError::Unexpected);
            }
            for (place, value) in values.iter_mut().enumerate().filter(|_| self.access.has_values()) {
                *value = if gives_classes {
                    f64::from(given[place / outputs] == (place % outputs) as f32)
                } else {
                    given[place].into()
                };
            }
            let wanted = gradients.iter_mut().flat_map(|(_, gradients)| &mut gradients[index * batch * inputs..]);
            wanted.zip(slopes).for_each(|(out, &slope)| *out = slope.into());
        }
        Ok(())
    }
}

impl Oracle<f64> for Device {
    fn interface(&self) -> Interface<f64> {
        let served = self.description.model.unwrap_or(Interface::unbounded(1, 1, self.access));
        Interface { access: self.access, ..served.cast() }
    }

    fn ask(
        &mut self,
        points: &[f64],
        values: &mut [f64],
        gradients: Gradients<f64>,
    ) -> std::result::Result<(), Refusal> {
        self.answer(points, values, gradients).map_err(|error| {
            let refusal =
                if let DeviceError::Refused(Fault::Guard(refusal)) = error { refusal } else { Refusal::Failed };
            self.failure = Some(error);
            refusal
        })
    }
}
