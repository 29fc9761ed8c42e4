//! An attack that the device itself runs.

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use weightspill_audit::extraction::{self, Extraction, Plan, Victim as _};
use weightspill_core::extract::{self, Gradients, Interface, Oracle, Refusal, Settings};
use weightspill_core::wire::{self, Recovery};
use weightspill_device::boards::Build;
use weightspill_device::{Device, DeviceError, Logs};

use crate::board::DeviceFlags;
use crate::victim::{Target, Victim};

const MOST_UNITS: usize = 512;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OnChip {
    /// Against the model that it serves, through its guard
    Own,
    /// Against the file or command, whose answers this program relays
    Relay,
}

/// An oracle in a chip's precision.
struct Narrowed<'a>(&'a mut dyn Oracle<f64>);

impl Oracle<f32> for Narrowed<'_> {
    fn interface(&self) -> Interface<f32> {
        self.0.interface().cast()
    }

    fn ask(&mut self, points: &[f32], values: &mut [f32], gradients: Gradients<f32>) -> Result<(), Refusal> {
        let (mut wide_values, mut wide_gradients) = (vec![0.0; values.len()], vec![0.0; points.len()]);
        let wanted = gradients.as_ref().map(|(output, _)| (*output, &mut wide_gradients[..]));
        self.0.ask(&points.iter().map(|&value| value.into()).collect::<Vec<f64>>(), &mut wide_values, wanted)?;
        let narrow = values
            .iter_mut()
            .zip(wide_values)
            .chain(gradients.into_iter().flat_map(|(_, gradients)| gradients).zip(wide_gradients));
        narrow.for_each(|(out, wide)| *out = wide as f32);
        Ok(())
    }
}

/// As much room as the device has, beside its model's own work.
pub fn fit_in(device: &Device, plan: &Plan, victim: wire::Victim, [inputs, outputs]: [usize; 2]) -> Recovery {
    let [all, free] = device.description().memory;
    let values = (free.saturating_sub((all - free) / 2) / 4).saturating_sub(4 * (inputs + outputs) + 64);
    let most_units = plan
        .most_units
        .or((1..=MOST_UNITS).rfind(|&units| extract::memory(inputs, outputs, units) <= values))
        .unwrap_or(1);
    let memory = extract::ample_memory(inputs, outputs, most_units)
        .min(values)
        .max(extract::memory(inputs, outputs, most_units));
    Recovery {
        victim,
        method: plan.method,
        settings: Settings { most_units, seed: plan.seed },
        budget: plan.budget,
        memory,
    }
}

pub fn extract(place: OnChip, flags: &DeviceFlags, victim: &mut Victim, plan: &Plan) -> Result<Extraction> {
    let mut oracle = Narrowed(victim.attackers(plan.access));
    let interface = oracle.interface();
    let sizes = [interface.inputs, interface.outputs];
    let recovered = match place {
        OnChip::Relay => {
            let mut device = flags.connect(Build::default(), &Logs::default())?;
            device.recover(fit_in(&device, plan, wire::Victim::Relayed(interface), sizes), Some(&mut oracle))
        }
        OnChip::Own => {
            let Target::Device { device, .. } = &mut victim.target else {
                bail!("--on-chip own needs a model on a device")
            };
            device.recover(fit_in(device, plan, wire::Victim::Own(plan.access), sizes), None)
        }
    };
    let (summary, numbers) = recovered.map_err(|error| flags.named(error))?;
    let numbers: Vec<f64> = numbers.into_iter().map(f64::from).collect();
    let copy = summary.recovered(sizes, &numbers).ok_or_else(|| anyhow!(flags.named(DeviceError::Unexpected)))?;
    Ok(extraction::judge_remote(victim, plan, interface.cast(), &copy, summary.queries))
}
