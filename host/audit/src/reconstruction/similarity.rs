//! How alike two images are.

use weightspill_model::ImageShape;

/// An image's values from 0 to 1.
pub fn stretched(image: &[f32]) -> Vec<f32> {
    let [low, high] = image.iter().fold([f32::MAX, f32::MIN], |[low, high], &value| [low.min(value), high.max(value)]);
    image.iter().map(|value| (value - low) / (high - low).max(1e-30)).collect()
}

/// Each channel at a mean of 0 and a deviation of 1.
pub(super) fn standardised(image: &[f32], shape: ImageShape) -> Vec<f32> {
    let (mut values, [_, step, channels], pixels) = (image.to_vec(), shape.strides(), shape.height * shape.width);
    for channel in 0..shape.channels {
        let own = || image[channel * channels..].iter().step_by(step).take(pixels);
        let mean = own().sum::<f32>() / pixels as f32;
        let factor = (own().map(|value| (value - mean).powi(2)).sum::<f32>() / pixels as f32).max(1e-30).sqrt().recip();
        values[channel * channels..]
            .iter_mut()
            .step_by(step)
            .take(pixels)
            .for_each(|value| *value = (*value - mean) * factor);
    }
    values
}

/// The mean structural similarity of two images from 0 to 1 (Wang et al., 2004), as the paper's code takes it: in a
/// Gaussian window of 3 with a deviation of 1.5, mirrored at the edges.
pub fn ssim(images: [&[f32]; 2], shape: ImageShape) -> f64 {
    let side = (-1.0f64 / 4.5).exp();
    let taps = |place: usize, length: usize| {
        let (before, after) =
            (place.abs_diff(1).min(length - 1), if place + 1 < length { place + 1 } else { length.saturating_sub(2) });
        [(before, side), (place, 1.0), (after, side)].map(|(place, weight)| (place, weight / (1.0 + 2.0 * side)))
    };
    let at = |channel: usize, line: usize, pixel: usize| {
        let mut means = [0.0; 5];
        for (line, down) in taps(line, shape.height) {
            for (pixel, across) in taps(pixel, shape.width) {
                let [a, b] = images.map(|image| f64::from(image[shape.place(line, pixel, channel)]));
                means
                    .iter_mut()
                    .zip([a, b, a * a, b * b, a * b])
                    .for_each(|(mean, term)| *mean += down * across * term);
            }
        }
        let [a, b, aa, bb, ab] = means;
        (2.0 * a * b + 1e-4) * (2.0 * (ab - a * b) + 9e-4) / ((a * a + b * b + 1e-4) * (aa - a * a + bb - b * b + 9e-4))
    };
    let each = (0..shape.size()).map(|index| {
        at(index % shape.channels, index / shape.channels / shape.width, index / shape.channels % shape.width)
    });
    each.sum::<f64>() / shape.size() as f64
}

#[test]
fn ssim_is_kornias() {
    let first: Vec<f32> = (0..105).map(|place| (place as f32 * 0.37).sin() * 0.5 + 0.5).collect();
    let second: Vec<f32> =
        (0..105).map(|place| first[place] * 0.7 + 0.15 * (place as f32 * 1.3).cos() + 0.15).collect();
    // The mean of `kornia.metrics.ssim(first, second, 3)`, in kornia 0.10.
    for (axes, expected) in [([3, 5, 7], 0.838_283_748), ([5, 7, 3], 0.863_180_473)] {
        let found = ssim([&first, &second], ImageShape::of_axes(&axes).unwrap());
        assert!((found - expected).abs() < 1e-5, "{found} is not {expected}");
    }
}
