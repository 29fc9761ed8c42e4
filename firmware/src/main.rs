//! Start-up. The serving loop is the core's.
#![no_std]
#![no_main]

use static_cell::ConstStaticCell;
use weightspill_core::wire::{Board, Fault, Server};
use weightspill_firmware::link::Link;
use weightspill_firmware::{board, meters};

static FRAME: ConstStaticCell<[u8; board::FRAME_BYTES]> = ConstStaticCell::new([0; _]);
static MEMORY: ConstStaticCell<[u64; board::MEMORY_BYTES / 8]> = ConstStaticCell::new([0; _]);

#[repr(C, align(4))]
struct Aligned<T: ?Sized>(T);

/// Empty unless `WEIGHTSPILL_IMAGE` named one.
const IMAGE: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/image.bin")));

struct Chip;

impl Board for Chip {
    const NAME: &str = board::NAME;
    const IS_LOCKED: bool = cfg!(feature = "locked");
    const HAS_JOBS: bool = cfg!(feature = "jobs");
    const BUILT_IN: Option<&[u8]> = if IMAGE.0.is_empty() { None } else { Some(&IMAGE.0) };

    fn ticks(&mut self) -> u64 {
        meters::ticks()
    }

    fn calibrate(&mut self) -> u64 {
        meters::calibrate()
    }

    fn stack_used(&mut self) -> usize {
        meters::stack_used()
    }

    fn refused(&mut self, fault: Fault) {
        match fault {
            Fault::Locked => defmt::warn!("refused a command, being locked"),
            Fault::Guard(_) => defmt::warn!("the guard refused a query"),
            _ => defmt::warn!("a command failed"),
        }
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    meters::start_clock();
    let mut link = Link::new(board::uart());
    defmt::info!("serving on {=str}, with {=usize} bytes of memory", board::NAME, board::MEMORY_BYTES);
    Server::new(Chip, &mut link, FRAME.take(), MEMORY.take()).serve();
    weightspill_firmware::link::give_up()
}
