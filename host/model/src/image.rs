/// Red, green and blue for each pixel, line by line.
#[derive(Clone, Debug)]
pub struct Picture {
    pub width: usize,
    pub height: usize,
    pub pixels: Vec<[u8; 3]>,
}

/// How a row's values form an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageShape {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    /// Whether each channel's pixels lie together, as in PyTorch.
    pub is_planar: bool,
}

impl ImageShape {
    /// From a row's two or three axes. The channels are the shorter end.
    pub fn of_axes(axes: &[usize]) -> Option<Self> {
        let (height, width, channels, is_planar) = match *axes {
            [height, width] => (height, width, 1, false),
            [channels, height, width] if channels < width && channels <= height => (height, width, channels, true),
            [height, width, channels] => (height, width, channels, false),
            _ => return None,
        };
        Some(Self { height, width, channels, is_planar })
    }

    /// For flat rows: the square image, grey or in colour, in which neighbours are most alike, if they clearly are.
    pub fn guess(rows: &[f32], width: usize) -> Option<Self> {
        let square = |(channels, is_planar): (usize, bool)| {
            let side = (width / channels).isqrt();
            (side >= 6 && side * side * channels == width).then_some(Self {
                height: side,
                width: side,
                channels,
                is_planar,
            })
        };
        let roughness = |shape: Self| {
            let (mut steps, mut spread) = (0.0, 0.0);
            for row in rows.chunks_exact(width).take(100) {
                let mean = row.iter().sum::<f32>() / width as f32;
                for [own, next] in shape.neighbours() {
                    steps += f64::from(row[own] - row[next]).powi(2);
                    spread += 2.0 * f64::from(row[own] - mean).powi(2);
                }
            }
            steps / spread
        };
        let shapes =
            [(1, false), (3, false), (3, true)].into_iter().filter_map(square).map(|shape| (roughness(shape), shape));
        shapes.filter(|own| own.0 < 0.8).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, shape)| shape)
    }

    /// The places of every two values of a channel that are side by side, or one above the other.
    pub fn neighbours(self) -> impl Iterator<Item = [usize; 2]> {
        let [lines, pixels, _] = self.strides();
        let after = move |own: usize, stride: usize, length: usize| {
            (own / stride % length + 1 < length).then_some([own, own + stride])
        };
        (0..self.size()).flat_map(move |own| [after(own, lines, self.height), after(own, pixels, self.width)]).flatten()
    }

    pub fn axes(self) -> [usize; 3] {
        let Self { height, width, channels, is_planar } = self;
        if is_planar { [channels, height, width] } else { [height, width, channels] }
    }

    pub fn size(self) -> usize {
        self.height * self.width * self.channels
    }

    /// The distance between neighbouring lines, pixels and channels.
    pub fn strides(self) -> [usize; 3] {
        let Self { height, width, channels, is_planar } = self;
        if is_planar { [width, 1, height * width] } else { [width * channels, channels, 1] }
    }

    pub fn place(self, line: usize, pixel: usize, channel: usize) -> usize {
        let [lines, pixels, channels] = self.strides();
        line * lines + pixel * pixels + channel * channels
    }

    /// The channel of a row's value.
    pub fn channel(self, place: usize) -> usize {
        place / self.strides()[2] % self.channels
    }
}
