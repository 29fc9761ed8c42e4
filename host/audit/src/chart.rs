//! A plot's contents, for whoever draws it.

#[derive(Clone, Debug, Default)]
pub struct Chart {
    pub title: String,
    pub axes: [Axis; 2],
    pub series: Vec<Series>,
    /// Drawn behind the series.
    pub map: Option<Map>,
}

/// A value at each point of an even grid.
#[derive(Clone, Debug)]
pub struct Map {
    pub label: String,
    /// Across, up and the value.
    pub cells: Vec<[f64; 3]>,
    /// The grid's spacing.
    pub step: f64,
    /// The values at the two ends of the shading.
    pub range: [f64; 2],
}

#[derive(Clone, Debug, Default)]
pub struct Axis {
    pub label: String,
    pub is_log: bool,
    /// Named places on it, each drawn as a line across the plot.
    pub marks: Vec<(String, f64)>,
}

#[derive(Clone, Debug, serde::Serialize, schemars::JsonSchema)]
pub struct Series {
    pub name: String,
    pub points: Vec<[f64; 2]>,
    /// Series of one group share a colour.
    #[serde(skip)]
    pub group: usize,
    #[serde(skip)]
    pub stroke: Stroke,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stroke {
    Solid,
    Dashed,
    /// Points alone.
    None,
}

impl Axis {
    pub fn linear(label: impl Into<String>) -> Self {
        Self { label: label.into(), ..Self::default() }
    }

    pub fn log(label: impl Into<String>) -> Self {
        Self { is_log: true, ..Self::linear(label) }
    }

    pub fn marked(mut self, name: impl Into<String>, place: f64) -> Self {
        self.marks.push((name.into(), place));
        self
    }
}

impl Chart {
    pub fn new(title: impl Into<String>, across: Axis, up: Axis) -> Self {
        Self { title: title.into(), axes: [across, up], ..Self::default() }
    }

    /// Points that are not finite are left out.
    pub fn add(
        &mut self,
        name: impl Into<String>,
        group: usize,
        stroke: Stroke,
        points: impl IntoIterator<Item = [f64; 2]>,
    ) {
        let points: Vec<_> = points.into_iter().filter(|point| point.iter().all(|value| value.is_finite())).collect();
        self.series.extend((!points.is_empty()).then(|| Series { name: name.into(), points, group, stroke }));
    }
}
