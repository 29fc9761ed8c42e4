//! A chart as SVG.

use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use weightspill_audit::chart::{Axis, Chart, Map, Stroke};

/// Narrow, so that its text stays legible on a phone. The legend goes below.
const SIZE: (u32, u32) = (480, 340);
const LEGEND_ROW: u32 = 19;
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

fn tick(axis: &Axis, span: &std::ops::Range<f64>, place: f64) -> String {
    // Steps that should add up to zero leave a rounding error.
    let place = if place.abs() < 1e-9 * (span.end - span.start) { 0.0 } else { place };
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
        .chain(chart.map.iter().flat_map(|map| &map.cells).map(|cell| cell[side]))
        .chain(axis.marks.iter().map(|mark| mark.1));
    let [low, high] = values
        .map(|value| place(axis, value))
        .fold([f64::MAX, f64::MIN], |[low, high], own| [low.min(own), high.max(own)]);
    let margin = if high > low { 0.05 * (high - low) } else { 0.5 };
    if high >= low { low - margin..high + margin } else { 0.0..1.0 }
}

pub fn svg(chart: &Chart) -> String {
    let (mut text, mut chart) = (String::new(), chart.clone());
    // Within one decade, a linear axis has the rounder ticks.
    (0..2).for_each(|side| chart.axes[side].is_log &= span(&chart, side).end > span(&chart, side).start + 1.6);
    draw(&chart, &mut text).expect("drawing into a string cannot fail");
    text
}

fn draw(chart: &Chart, text: &mut String) -> Result<(), DrawingAreaErrorKind<std::io::Error>> {
    let whole = SVGBackend::with_string(
        text,
        (SIZE.0, SIZE.1 + 6 + LEGEND_ROW * (chart.series.len().div_ceil(2) + usize::from(chart.map.is_some())) as u32),
    )
    .into_drawing_area();
    whole.fill(&WHITE)?;
    let (above, legend) = whole.split_vertically(SIZE.1);
    let above = above.titled(&chart.title, (FONT, 20))?;
    let ([across, up], spans) = (&chart.axes, [span(chart, 0), span(chart, 1)]);
    let mut plot = ChartBuilder::on(&above)
        .margin(8)
        .margin_right(20)
        .x_label_area_size(42)
        .y_label_area_size(72)
        .build_cartesian_2d(spans[0].clone(), spans[1].clone())?;
    // No more than one a decade.
    let ticks = |side: usize| {
        if chart.axes[side].is_log { ((spans[side].end - spans[side].start) as usize + 1).clamp(2, 7) } else { 7 }
    };
    plot.configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .x_labels(ticks(0))
        .y_labels(ticks(1))
        .x_desc(&across.label)
        .y_desc(&up.label)
        .x_label_formatter(&|&value| tick(across, &spans[0], value))
        .y_label_formatter(&|&value| tick(up, &spans[1], value))
        .label_style((FONT, 17))
        .draw()?;
    if let Some(Map { label, cells, step, range: [low, high] }) = &chart.map {
        let shade = |share: f64| {
            let [red, green, blue] = [(255.0, 90.0), (250.0, 70.0), (225.0, 110.0)]
                .map(|(pale, dark)| (pale + (dark - pale) * share.clamp(0.0, 1.0)) as u8);
            RGBColor(red, green, blue).filled()
        };
        let half = 0.53 * step;
        plot.draw_series(cells.iter().map(|&[x, y, value]| {
            Rectangle::new([(x - half, y - half), (x + half, y + half)], shade((value - low) / (high - low)))
        }))?;
        let height = 10 + LEGEND_ROW as i32 * chart.series.len().div_ceil(2) as i32;
        for part in 0..13 {
            legend.draw(&Rectangle::new(
                [(80 + 2 * part, height - 6), (83 + 2 * part, height + 6)],
                shade(f64::from(part) / 12.0),
            ))?;
        }
        legend.draw(&Text::new(format!("{label}, from {low} to {high}"), (112, height - 6), (FONT, 17)))?;
    }
    let marks = chart
        .axes
        .iter()
        .enumerate()
        .flat_map(|(side, axis)| axis.marks.iter().map(move |(name, value)| (side, name, place(axis, *value))));
    for (side, name, at) in marks {
        let ends =
            [spans[1 - side].start, spans[1 - side].end].map(|other| if side == 0 { (at, other) } else { (other, at) });
        plot.draw_series(DashedLineSeries::new(ends, 2, 3, MARK.into()))?;
        let is_right = side == 0 && at > spans[0].start.midpoint(spans[0].end);
        let (anchor, offset) =
            if side == 0 { (ends[0], (if is_right { -4 } else { 4 }, -18)) } else { (ends[0], (4, 4)) };
        let corner = Pos::new(if is_right { HPos::Right } else { HPos::Left }, VPos::Top);
        plot.draw_series([
            EmptyElement::at(anchor) + Text::new(name.clone(), offset, (FONT, 16).into_font().color(&MARK).pos(corner))
        ])?;
    }
    for (place_in_legend, series) in (0..).zip(&chart.series) {
        let (colour, left, height) = (
            COLOURS[series.group % COLOURS.len()],
            80 + 200 * (place_in_legend % 2),
            10 + LEGEND_ROW as i32 * (place_in_legend / 2),
        );
        let points = || series.points.iter().map(|&[x, y]| (place(across, x), place(up, y)));
        let (line, dot) = (
            colour.stroke_width(2),
            if series.stroke == Stroke::Dashed { colour.stroke_width(1) } else { colour.filled() },
        );
        let sample = [(left, height), (left + 26, height)];
        match series.stroke {
            Stroke::Solid => {
                plot.draw_series(LineSeries::new(points(), line)).and(legend.draw(&PathElement::new(sample, line)))?
            }
            Stroke::Dashed => plot
                .draw_series(DashedLineSeries::new(points(), 5, 4, line))
                .and(legend.draw(&DashedPathElement::new(sample, 5, 4, line)))?,
            Stroke::None => legend.draw(&Circle::new((left + 13, height), 4, dot))?,
        }
        let is_dotted = series.stroke == Stroke::None || series.points.len() <= 20;
        plot.draw_series(
            points()
                .filter(|_| is_dotted)
                .map(|point| Circle::new(point, if series.stroke == Stroke::None { 4 } else { 3 }, dot)),
        )?;
        legend.draw(&Text::new(series.name.clone(), (left + 32, height - 6), (FONT, 17)))?;
    }
    whole.present()
}
