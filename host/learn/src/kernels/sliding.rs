use weightspill_model::graph::Window;

/// A window over one image, `[height, width, channels]`. Offsets are into the padded image.
#[derive(Clone, Debug)]
pub(crate) struct Sliding {
    pub window: Window,
    pub image: [usize; 2],
    pub channels: usize,
    /// Where each output pixel's window starts.
    pub starts: Vec<usize>,
    /// Where each run of `run` contiguous values starts, within a window.
    pub runs: Vec<usize>,
    pub run: usize,
}

impl Sliding {
    pub fn new(window: Window, image: [usize; 2], channels: usize) -> Self {
        let (line, [height, width]) = (window.padded(image)[1] * channels, window.output(image));
        let grid = |counts: [usize; 2], steps: [usize; 2]| {
            let mut places = Vec::with_capacity(counts[0] * counts[1]);
            for row in 0..counts[0] {
                places.extend((0..counts[1]).map(|column| row * steps[0] * line + column * steps[1] * channels));
            }
            places
        };
        let (run, across) =
            if window.dilation[1] == 1 { (window.size[1] * channels, 1) } else { (channels, window.size[1]) };
        Self {
            window,
            image,
            channels,
            starts: grid([height, width], window.stride),
            runs: grid([window.size[0], across], window.dilation),
            run,
        }
    }

    pub fn image_len(&self) -> usize {
        self.image[0] * self.image[1] * self.channels
    }

    /// The values in one window.
    pub fn patch_len(&self) -> usize {
        self.runs.len() * self.run
    }

    /// Where each pixel of a window starts.
    pub fn taps(&self) -> Vec<usize> {
        self.runs.iter().flat_map(|&run| (run..run + self.run).step_by(self.channels)).collect()
    }

    pub fn is_padded(&self) -> bool {
        self.window.padding != [[0; 2]; 2]
    }

    /// Room for a padded image, all `fill`.
    pub fn canvas(&self, fill: f32) -> Vec<f32> {
        let [height, width] = self.window.padded(self.image);
        vec![fill; height * width * self.channels]
    }

    /// Each line of the image within a canvas.
    fn lines(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        let (width, [[top, _], [left, _]]) = (self.window.padded(self.image)[1], self.window.padding);
        (top..top + self.image[0]).map(move |line| {
            (line * width + left) * self.channels..(line * width + left + self.image[1]) * self.channels
        })
    }

    /// The image with its padding, which is left in `canvas` from image to image.
    #[inline(always)]
    pub fn pad<'a>(&self, image: &'a [f32], canvas: &'a mut [f32]) -> &'a [f32] {
        if !self.is_padded() {
            return image;
        }
        for (place, line) in self.lines().zip(image.chunks_exact(self.image[1] * self.channels)) {
            canvas[place].copy_from_slice(line);
        }
        canvas
    }

    /// Moves a canvas into an image without its padding, and clears it.
    pub fn drain(&self, canvas: &mut [f32], image: &mut [f32]) {
        for (place, line) in self.lines().zip(image.chunks_exact_mut(self.image[1] * self.channels)) {
            line.copy_from_slice(&canvas[place]);
        }
        canvas.fill(0.0);
    }

    /// Where each run of each window starts, in the order of the unfolded matrix.
    pub fn patch_runs(&self) -> impl Iterator<Item = usize> {
        self.starts.iter().flat_map(|start| self.runs.iter().map(move |run| start + run))
    }

    /// Appends one row for each window of a padded image.
    pub fn unfold(&self, padded: &[f32], patches: &mut Vec<f32>) {
        self.patch_runs().for_each(|start| patches.extend_from_slice(&padded[start..start + self.run]));
    }
}
