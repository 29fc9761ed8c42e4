//! `weightspill-core` in firmware of one's own: a model behind a guard, and an attack on it, in fixed buffers.
#![no_std]
#![no_main]

use weightspill_core::algebra::Portable;
use weightspill_core::defend::{Guard, Guarded};
use weightspill_core::extract::{self, Access, DenseOracle, Interface, Settings};
use weightspill_core::model::{Activation, Dense, Link};

const WIDTHS: [usize; 3] = [2, 2, 1];
/// For each layer and output, the weights and then the bias.
const PARAMETERS: [f32; 9] = [0.8137, -0.5291, 0.1043, 0.3379, 0.9412, -0.2718, 1.5117, -0.7309, 0.0531];
const MOST_UNITS: usize = 8;

/// How many of the two units an attack finds behind this guard, and whether it finds nothing amiss.
fn audit(guard: Guard) -> weightspill_core::Result<(usize, bool)> {
    let oracle = DenseOracle {
        algebra: Portable,
        network: Dense::new(&PARAMETERS, &WIDTHS, &[Activation::Relu])?,
        link: Link::None,
        interface: Interface::unbounded(2, 1, Access::Gradient),
        scratch: &mut [0.0; 2 * Dense::<f32>::units(&WIDTHS)],
    };
    // In a product the key is a secret of each device's own.
    let mut guarded = Guarded { oracle, guard, key: [1, 2], threshold: 0.0, answered: 0 };
    let mut memory = [0.0; extract::memory(2, 1, MOST_UNITS)];
    let copy = extract::recover(Portable, &mut guarded, Settings::new(MOST_UNITS), &mut memory)?;
    Ok((copy.last.width(), copy.ending == extract::Ending::Complete))
}

#[cortex_m_rt::entry]
fn main() -> ! {
    for (name, guard) in [("open", Guard::OPEN), ("labels", Guard { access: Access::Label, ..Guard::OPEN })] {
        let (units, is_complete) = audit(guard).unwrap();
        defmt::println!("{=str}: {=usize} units, complete: {=bool}", name, units, is_complete);
    }
    weightspill_firmware::link::give_up()
}
