//! Logs the instructions that `libm` and `micromath` take, and `micromath`'s largest relative error.
#![no_std]
#![no_main]

use core::hint::black_box;

use micromath::F32;
use weightspill_firmware::{link, meters};

type Function = fn(f32) -> f32;

const POINTS: usize = 500;

fn ticks(function: Function, inputs: &[f32]) -> u64 {
    let (function, start) = (black_box(function), meters::ticks());
    inputs.iter().for_each(|&input| _ = black_box(function(input)));
    meters::ticks() - start
}

#[cortex_m_rt::entry]
fn main() -> ! {
    meters::start_clock();
    let rivals: [(&str, Function, Function, [f32; 2]); 3] = [
        ("exp", libm::expf, |x| F32(x).exp().0, [-10.0, 10.0]),
        ("ln", libm::logf, |x| F32(x).ln().0, [0.001, 4.0]),
        ("sqrt", libm::sqrtf, |x| F32(x).sqrt().0, [0.001, 100.0]),
    ];
    let per_million = meters::calibrate();
    for (name, exact, rough, [low, high]) in rivals {
        let inputs: heapless::Vec<f32, POINTS> =
            (0..POINTS).map(|step| low + (high - low) * (step as f32 + 0.5) / POINTS as f32).collect();
        let cost =
            |function| (ticks(function, &inputs) - ticks(|x| x, &inputs)) * 1_000_000 / (per_million * POINTS as u64);
        let error = inputs.iter().map(|&input| (rough(input) / exact(input) - 1.0).abs()).fold(0.0, f32::max);
        defmt::println!("{=str} {=u64} {=u64} {=f32}", name, cost(exact), cost(rough), error);
    }
    link::give_up()
}
