//! The clock and the stack's high-water mark. Under QEMU's `-icount`, the clock counts instructions.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use cortex_m::peripheral::SYST;
use cortex_m::peripheral::syst::SystClkSource;

const PERIOD: u32 = 1 << 24;
/// What cortex-m-rt fills the stack with.
const PAINT: u32 = 0xcccc_cccc;

static WRAPS: AtomicU32 = AtomicU32::new(0);

#[cortex_m_rt::exception]
fn SysTick() {
    // An M0 has no atomic addition, and nothing else writes this.
    WRAPS.store(WRAPS.load(Relaxed) + 1, Relaxed);
}

pub fn start_clock() {
    let mut timer = cortex_m::Peripherals::take().unwrap().SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(PERIOD - 1);
    timer.clear_current();
    timer.enable_interrupt();
    timer.enable_counter();
}

pub fn ticks() -> u64 {
    loop {
        let (wraps, left) = (WRAPS.load(Relaxed), SYST::get_current());
        if wraps == WRAPS.load(Relaxed) {
            return u64::from(wraps) * u64::from(PERIOD) + u64::from((PERIOD - left) % PERIOD);
        }
    }
}

/// The ticks over a million instructions.
pub fn calibrate() -> u64 {
    let start = ticks();
    // SAFETY: it only counts a register down.
    unsafe { core::arch::asm!("2: subs {0}, #1", "bne 2b", inout(reg) 500_000u32 => _) };
    ticks() - start
}

/// The most stack in use since the start, in bytes.
pub fn stack_used() -> usize {
    unsafe extern "C" {
        static _stack_end: u32;
        static _stack_start: u32;
    }
    let (bottom, top) = (&raw const _stack_end as usize, &raw const _stack_start as usize);
    // SAFETY: the linker puts the stack between those two.
    top - (bottom..top)
        .step_by(4)
        .find(|&address| unsafe { (address as *const u32).read_volatile() } != PAINT)
        .unwrap_or(top)
}
