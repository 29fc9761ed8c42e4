//! Where a vector's work is done: on this machine and, if there is one, again on a chip.

use weightspill_core::algebra::Portable;
use weightspill_core::extract::{self, Counted, Oracle};
use weightspill_core::hyper::Role;
use weightspill_core::hyper::hinge::BalanceSolver;
use weightspill_core::jobs::Job;
use weightspill_core::wire::{Recovery, Summary};
use weightspill_core::{Arena, Error, Real};

use crate::Failure;

/// No job may ask for more memory than this.
const MOST_BYTES: usize = 1 << 28;

/// A device that runs the core. Its errors say why it gave no answer at all.
pub trait Chip {
    /// The bytes of memory that it has for a job.
    fn memory(&self) -> usize;
    fn run(&mut self, job: &Job, numbers: &[f64]) -> Result<Result<Vec<f64>, Error>, String>;
    fn recover(&mut self, recovery: Recovery, oracle: &mut dyn Oracle<f32>) -> Result<(Summary, Vec<f32>), String>;
}

pub(crate) struct Engine<'a, 'c, S> {
    pub solver: &'a S,
    pub chip: Option<&'a mut (dyn Chip + 'c)>,
}

/// The bits of a NaN differ between processors, and nothing depends on them.
fn require_same_bits<T: Real>(own: &[T], chips: &[T]) -> Result<(), Failure> {
    let differs =
        |(own, chips): &(&T, &T)| own.widen().to_bits() != chips.widen().to_bits() && !(own.is_nan() && chips.is_nan());
    match own.iter().zip(chips).find(differs) {
        None if own.len() == chips.len() => Ok(()),
        None => Err(Failure::Differs(format!("the chip gave {} numbers, and this machine {}", chips.len(), own.len()))),
        Some((own, chips)) => Err(Failure::Differs(format!("the chip gave {chips:?}, and this machine {own:?}"))),
    }
}

impl<S: BalanceSolver> Engine<'_, '_, S> {
    fn run_in(&self, bytes: usize, job: &Job, numbers: &[f64]) -> Result<Vec<f64>, Error> {
        let (memory, roles) = (&mut vec![0; bytes / 8], &mut vec![Role::Silent; numbers.len()]);
        job.run(numbers, &mut Arena::new(memory), roles, self.solver).map(<[f64]>::to_vec)
    }

    /// The inner error is the job's own.
    pub fn run(&mut self, job: &Job, numbers: &[f64]) -> Result<Result<Vec<f64>, Error>, Failure> {
        // Each refusal says how much the job had come to need.
        let (mut bytes, mut answer) = (0, Err(Error::BufferTooSmall { needed: 0, given: 0 }));
        while let Err(Error::BufferTooSmall { needed, .. }) = answer
            && (needed > bytes || bytes == 0)
            && needed <= MOST_BYTES
        {
            bytes = needed.max(8);
            answer = self.run_in(bytes, job, numbers);
        }
        let Some(chip) = &mut self.chip else { return Ok(answer) };
        let needed = bytes + size_of_val(numbers) + size_of_val(job);
        if needed > chip.memory() {
            return Err(Failure::TooLarge { needed, given: chip.memory() });
        }
        match (&answer, chip.run(job, numbers).map_err(Failure::Unreachable)?) {
            (Ok(own), Ok(chips)) => require_same_bits(own, &chips)?,
            (own, chips) if *own == chips => {}
            (own, chips) => return Err(Failure::Differs(format!("the chip gave {chips:?}, and this machine {own:?}"))),
        }
        Ok(answer)
    }

    pub fn recover(
        &mut self,
        recovery: Recovery,
        oracle: &mut dyn Oracle<f32>,
    ) -> Result<(Summary, Vec<f32>), Failure> {
        let own = recover_here(recovery, oracle)?;
        let Some(chip) = &mut self.chip else { return Ok(own) };
        let needed = 4 * (recovery.memory + oracle.interface().inputs + oracle.interface().outputs + 2);
        if needed > chip.memory() {
            return Err(Failure::TooLarge { needed, given: chip.memory() });
        }
        let (summary, numbers) = chip.recover(recovery, oracle).map_err(Failure::Unreachable)?;
        if summary != own.0 {
            return Err(Failure::Differs(format!("the chip gave {summary:?}, and this machine {:?}", own.0)));
        }
        require_same_bits(&own.1, &numbers).map(|()| own)
    }
}

/// The attack's copy, as a chip would send it.
pub(crate) fn recover_here<T: Real>(
    recovery: Recovery,
    oracle: &mut dyn Oracle<T>,
) -> Result<(Summary, Vec<T>), Failure> {
    let (mut counted, memory) = (Counted::new(oracle, recovery.budget), &mut vec![T::zero(); recovery.memory]);
    let copy = extract::recover_by(recovery.method, Portable, &mut counted, recovery.settings, memory)?;
    Ok((Summary::of(&copy, counted.queries()), copy.numbers().concat()))
}
