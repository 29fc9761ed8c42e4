/// How a convolution or a pool slides over an image. Pairs are height and then width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// The zeros before and after, on each axis.
    pub padding: [[usize; 2]; 2],
}

impl Window {
    /// One pixel at a time.
    pub const SINGLE: Self = Self { size: [1, 1], stride: [1, 1], dilation: [1, 1], padding: [[0; 2]; 2] };

    /// From lists of two numbers, or of one for a signal, which is an image one line high. An empty list is ones.
    pub fn of_lists(size: &[i64], stride: &[i64], dilation: &[i64]) -> Option<Self> {
        let pair = |list: &[i64]| match *list {
            [] => Some([1, 1]),
            [width] => Some([1, width as usize]),
            [height, width] => Some([height as usize, width as usize]),
            _ => None,
        };
        Self::new(pair(size)?, pair(stride)?, pair(dilation)?)
    }

    /// `None` unless every size is from 1 to 4096.
    pub fn new(size: [usize; 2], stride: [usize; 2], dilation: [usize; 2]) -> Option<Self> {
        let sane = [size, stride, dilation].iter().flatten().all(|value| (1..=4096).contains(value));
        sane.then_some(Self { size, stride, dilation, padding: [[0; 2]; 2] })
    }

    /// TensorFlow's `SAME` padding for an image of this size; any odd zero goes after.
    pub fn padded_same(mut self, image: [usize; 2]) -> Self {
        for (axis, &length) in image.iter().enumerate() {
            let covered = length.div_ceil(self.stride[axis]).saturating_sub(1) * self.stride[axis] + self.span(axis);
            let total = covered.saturating_sub(length);
            self.padding[axis] = [total / 2, total - total / 2];
        }
        self
    }

    pub fn span(&self, axis: usize) -> usize {
        (self.size[axis] - 1) * self.dilation[axis] + 1
    }

    pub fn padded(&self, image: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|axis| image[axis].saturating_add(self.padding[axis][0]).saturating_add(self.padding[axis][1]))
    }

    /// The output's height and width; zero where the window does not fit.
    pub fn output(&self, image: [usize; 2]) -> [usize; 2] {
        let padded = self.padded(image);
        [0, 1].map(|axis| padded[axis].checked_sub(self.span(axis)).map_or(0, |room| room / self.stride[axis] + 1))
    }
}
