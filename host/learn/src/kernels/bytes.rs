//! Quantised layers on x86's byte dot products, which do four multiplications in each lane.

use std::arch::x86_64::{_mm512_cvtepi32_ps, _mm512_dpbusd_epi32};

use pulp::{cast, x86::V4};
use weightspill_model::graph::Quantise;

use super::Sliding;
use super::tiles::{self, Forward};

/// How a layer's inputs become unsigned bytes.
#[derive(Clone, Copy)]
pub(super) struct Encoding {
    simd: V4,
    step: f32,
    zero: u8,
}

/// The layer packed as bytes, if the processor has the instructions and its inputs and weights fit.
pub(super) fn pack(
    inputs: &Quantise,
    [weights, steps, biases]: [&[f32]; 3],
    channels: usize,
) -> Option<(Vec<f32>, Encoding)> {
    let simd = V4::try_new().filter(|_| is_x86_feature_detected!("avx512vnni"))?;
    let ([low, high], outputs) = (inputs.range, biases.len());
    let depth_fits = weights.len() / outputs < (i32::MAX / (255 * 128)) as usize;
    (low <= 0.0 && high >= 0.0 && high - low <= 255.0 && depth_fits).then_some(())?;
    let zero = -low as u8;
    let mut words = vec![[0i8; 4]; weights.len() / channels * channels.div_ceil(4)];
    let mut initial = vec![0; outputs];
    for (index, (weight, &step)) in weights.iter().zip(steps).enumerate() {
        let (output, tap, channel) = (index % outputs, index / outputs / channels, index / outputs % channels);
        let level = i8::try_from((weight / step).round() as i32).ok().filter(|_| step == steps[output])?;
        words[(tap * channels.div_ceil(4) + channel / 4) * outputs + output][channel % 4] = level;
        initial[output] -= i32::from(zero) * i32::from(level);
    }
    let scales: Vec<f32> = steps[..outputs].iter().map(|step| step * inputs.step).collect();
    let words: Vec<f32> = words.into_iter().map(cast).collect();
    let packed = tiles::pack(16, [bytemuck::cast_slice(&initial), &scales, biases], &words);
    Some((packed, Encoding { simd, step: inputs.step, zero }))
}

#[expect(unsafe_code, reason = "pulp does not wrap these instructions")]
pub(super) fn forward(encoding: Encoding, task: Forward) {
    // SAFETY: only `pack` makes an `Encoding`, and only once it has found AVX-512 with VNNI.
    unsafe { forward_with_vnni(encoding, task) }
}

#[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512vnni,bmi1,bmi2,lzcnt,popcnt")]
fn forward_with_vnni(Encoding { simd, step, zero }: Encoding, task: Forward) {
    /// Adding this leaves a small number rounded in the float's lowest bits.
    const ROUNDER: f32 = 12_582_912.0;
    let (channels, inverse, offset) = (task.sliding.channels, step.recip(), ROUNDER + f32::from(zero));
    let byte = |value: f32| value.mul_add(inverse, offset).to_bits() as u8;
    let sliding = Sliding::new(task.sliding.window, task.sliding.image, channels.div_ceil(4));
    let mut words = vec![0f32; task.images.len().div_ceil(4) + 1];
    for (place, &value) in bytemuck::cast_slice_mut::<_, u8>(&mut words).iter_mut().zip(task.images) {
        *place = byte(value);
    }
    if channels % 4 != 0 {
        // A pixel's last word runs on into the next pixel, where its weights are zero.
        let bytes: &[u8] = bytemuck::cast_slice(&words);
        let mut spread = vec![0f32; task.images.len() / channels * sliding.channels];
        for word in 0..sliding.channels {
            for (pixel, place) in spread.chunks_exact_mut(sliding.channels).enumerate() {
                place[word] = bytemuck::pod_read_unaligned(&bytes[pixel * channels + 4 * word..][..4]);
            }
        }
        words = spread;
    }
    Forward { sliding: &sliding, images: &words, padding: cast([zero; 4]), ..task }.run(
        simd,
        |inputs, weights, sums| cast(_mm512_dpbusd_epi32(cast(sums), cast(inputs), cast(weights))),
        |sums| cast(_mm512_cvtepi32_ps(cast(sums))),
    );
}
