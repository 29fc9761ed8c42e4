//! A chart as SVG.

use plotters::element::DashedPathElement;
use plotters::prelude::*;
use weightspill_audit::chart::{Axis, Chart, Stroke};

const SIZE: (u32, u32) = (720, 420);
const LEGEND_WIDTH: i32 = 190;
const FONT: &str = "sans-serif";
/// Okabe and Ito's, which stay apart under colour blindness.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    BLACK,
];
const MARK: RGBColor = RGBColor(100, 100, 100);

/// Logarithmic axes are drawn as linear ones of the logarithms.
fn place(axis: &Axis, value: f64) -> f64 {
    if axis.is_log { value.max(1e-300).log10() } else { value }
}

fn tick(axis: &Axis, place: f64) -> String {
    let value = if axis.is_log { 10f64.powf(place) } else { place };
    let short: f64 = format!("{value:.*e}", if axis.is_log { 2 } else { 5 }).parse().unwrap_or(value);
    if short != 0.0 && !(1e-3..1e6).contains(&short.abs()) { format!("{short:e}") } else { short.to_string() }
}

fn span(chart: &Chart, side: usize) -> std::ops::Range<f64> {
    let axis = &chart.axes[side];
    let values = chart
        .series
        .iter()
        .flat_map(|series| &series.points)
        .map(|point| point[side])
        .chain(axis.marks.iter().map(|mark| mark.1));
    let [low, high] = values
        .map(|value| place(axis, value))
        .fold([f64::MAX, f64::MIN], |[low, high], own| [low.min(own), high.max(own)]);
    let margin = if high > low { 0.05 * (high - low) } else { 0.5 };
    if high >= low { low - margin..high + margin } else { 0.0..1.0 }
}

pub fn svg(chart: &Chart) -> String {
    let mut text = String::new();
    draw(chart, &mut text).expect("drawing into a string cannot fail");
    text
}

fn draw(chart: &Chart, text: &mut String) -> Result<(), DrawingAreaErrorKind<std::io::Error>> {
    let whole = SVGBackend::with_string(text, SIZE).into_drawing_area();
    whole.fill(&WHITE)?;
    let (left, legend) = whole.titled(&chart.title, (FONT, 19))?.split_horizontally(SIZE.0 as i32 - LEGEND_WIDTH);
    let ([across, up], spans) = (&chart.axes, [span(chart, 0), span(chart, 1)]);
    let mut plot = ChartBuilder::on(&left)
        .margin(10)
        .x_label_area_size(42)
        .y_label_area_size(66)
        .build_cartesian_2d(spans[0].clone(), spans[1].clone())?;
    plot.configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .x_labels(8)
        .y_labels(8)
        .x_desc(&across.label)
        .y_desc(&up.label)
        .x_label_formatter(&|&value| tick(across, value))
        .y_label_formatter(&|&value| tick(up, value))
        .label_style((FONT, 15))
        .draw()?;
    let marks = chart
        .axes
        .iter()
        .enumerate()
        .flat_map(|(side, axis)| axis.marks.iter().map(move |(name, value)| (side, name, place(axis, *value))));
    for (side, name, at) in marks {
        let ends =
            [spans[1 - side].start, spans[1 - side].end].map(|other| if side == 0 { (at, other) } else { (other, at) });
        plot.draw_series(DashedLineSeries::new(ends, 2, 3, MARK.into()))?;
        let (anchor, offset) = if side == 0 { (ends[1], (4, 2)) } else { (ends[0], (4, -14)) };
        plot.draw_series([
            EmptyElement::at(anchor) + Text::new(name.clone(), offset, (FONT, 14).into_font().color(&MARK))
        ])?;
    }
    for (row, series) in (0..).zip(&chart.series) {
        let (colour, height) = (COLOURS[series.group % COLOURS.len()], 20 + 17 * row);
        let points = || series.points.iter().map(|&[x, y]| (place(across, x), place(up, y)));
        let (line, dot) = (
            colour.stroke_width(2),
            if series.stroke == Stroke::Dashed { colour.stroke_width(1) } else { colour.filled() },
        );
        let sample = [(0, height), (26, height)];
        match series.stroke {
            Stroke::Solid => {
                plot.draw_series(LineSeries::new(points(), line)).and(legend.draw(&PathElement::new(sample, line)))?
            }
            Stroke::Dashed => plot
                .draw_series(DashedLineSeries::new(points(), 5, 4, line))
                .and(legend.draw(&DashedPathElement::new(sample, 5, 4, line)))?,
            Stroke::None => legend.draw(&Circle::new((13, height), 4, dot))?,
        }
        let is_dotted = series.stroke == Stroke::None || series.points.len() <= 20;
        plot.draw_series(
            points()
                .filter(|_| is_dotted)
                .map(|point| Circle::new(point, if series.stroke == Stroke::None { 4 } else { 3 }, dot)),
        )?;
        legend.draw(&Text::new(series.name.clone(), (32, height - 5), (FONT, 15)))?;
    }
    whole.present()
}
