//! A report as SVG. There is no background, and the colours suit light and dark pages alike.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::latency::Latency;
use crate::progress::Second;
use crate::report::Report;
use crate::usage::MEBIBYTE;

const WIDTH: u32 = 720;
const PANEL_HEIGHT: u32 = 170;
const TITLE_HEIGHT: u32 = 30;
/// A longer series is drawn with several seconds to a point.
const MAX_POINTS: usize = 360;
/// A logarithmic axis has no zero.
const LEAST_MILLIS: f64 = 0.01;

const INK: RGBColor = RGBColor(0x7d, 0x85, 0x90);
const COLOURS: [RGBColor; 4] = [
    RGBColor(0x2f, 0x81, 0xf7),
    RGBColor(0xdb, 0x6d, 0x28),
    RGBColor(0x2e, 0xa0, 0x43),
    RGBColor(0xa3, 0x71, 0xf7),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Latency by percentile.
pub fn percentiles(report: &Report) -> Result<String> {
    let names = without_mean(Latency::NAMES);
    let lines = report.latencies().into_iter().zip(COLOURS).filter_map(|((name, it), colour)| {
        Some((name, colour, without_mean(it?.values().map(|millis| millis.max(LEAST_MILLIS)))))
    });
    let lines: Vec<_> = lines.collect();
    let all = || lines.iter().flat_map(|(_, _, values)| values).copied();
    let decade = |millis: f64| 10_f64.powf(millis.log10().floor());
    let (low, high) = (all().fold(1.0, f64::min), all().fold(1.0, f64::max));

    draw(&title(report), 360, |area| {
        let mut chart = frame(area)
            .build_cartesian_2d(0..names.len() - 1, (decade(low)..high * 1.5).log_scale())?;
        (chart.configure_mesh().light_line_style(TRANSPARENT).bold_line_style(INK.mix(0.25)))
            .axis_style(INK)
            .label_style(text(13))
            .x_label_formatter(&|index| names.get(*index).unwrap_or(&"").to_string())
            .y_label_formatter(&label)
            .y_desc("latency, ms")
            .draw()?;
        for (name, colour, values) in &lines {
            let style = colour.stroke_width(2);
            chart
                .draw_series(LineSeries::new(values.iter().copied().enumerate(), style))?
                .label(*name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        Ok(legend.position(SeriesLabelPosition::LowerRight).label_font(text(13)).draw()?)
    })
}

/// Rate, p99 and memory through the measured part.
pub fn series(report: &Report) -> Result<String> {
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let highest = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
    let memory = |second: &Second| Some(second.resident_bytes? as f64 / MEBIBYTE);
    let mut panels = vec![
        ("events/s", thin(&report.series, |second| Some(second.events_per_second), mean)),
        ("p99, ms", thin(&report.series, |second| second.p99_millis, highest)),
        ("resident MiB", thin(&report.series, memory, highest)),
    ];
    panels.retain(|(_, points)| !points.is_empty());
    let (rows, end) = (panels.len().max(1), report.series.len().max(1) as u32);

    draw(&title(report), PANEL_HEIGHT * rows as u32, |area| {
        let areas = area.split_evenly((rows, 1));
        for (((name, points), area), colour) in panels.iter().zip(&areas).zip(COLOURS) {
            let top = points.iter().map(|point| point.1).fold(LEAST_MILLIS, f64::max) * 1.2;
            let mut chart = frame(area).build_cartesian_2d(0..end, 0.0..top)?;
            (chart.configure_mesh().light_line_style(TRANSPARENT).bold_line_style(INK.mix(0.25)))
                .axis_style(INK)
                .label_style(text(13))
                .y_labels(5)
                .x_label_formatter(&|second| format!("{second} s"))
                .y_label_formatter(&label)
                .y_desc(*name)
                .draw()?;
            chart.draw_series(LineSeries::new(points.iter().copied(), colour.stroke_width(2)))?;
        }
        Ok(())
    })
}

/// A line for each name, through points of minutes and a value.
pub fn over_minutes(title: &str, lines: &[(&str, Vec<(f64, f64)>)]) -> Result<String> {
    let points = lines.iter().flat_map(|(_, points)| points);
    let (end, top) = points.fold((0.1, 1.0), |(end, top), (x, y)| (x.max(end), y.max(top)));
    draw(title, 310, |area| {
        let mut chart = frame(area).build_cartesian_2d(0.0..end, 0.0..top * 1.2)?;
        (chart.configure_mesh().light_line_style(TRANSPARENT).bold_line_style(INK.mix(0.25)))
            .axis_style(INK)
            .label_style(text(13))
            .x_label_formatter(&|minutes| format!("{} min", label(minutes)))
            .y_label_formatter(&label)
            .draw()?;
        for ((name, points), colour) in lines.iter().zip(COLOURS) {
            let style = colour.stroke_width(2);
            chart
                .draw_series(LineSeries::new(points.iter().copied(), style))?
                .label(*name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        Ok(legend.position(SeriesLabelPosition::LowerRight).label_font(text(13)).draw()?)
    })
}

fn title(report: &Report) -> String {
    format!("{}{}", if report.void.is_some() { "VOID: " } else { "" }, report.load)
}

fn draw(title: &str, height: u32, body: impl FnOnce(&Area) -> Result<()>) -> Result<String> {
    let mut svg = String::new();
    {
        let size = (WIDTH, TITLE_HEIGHT + height);
        let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        root.draw_text(title, &text(17), (10, 8))?;
        body(&root.margin(TITLE_HEIGHT, 0, 0, 0))?;
        root.present()?;
    }
    Ok(svg)
}

fn frame<'a, 'b>(area: &'a Area<'b>) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut chart = ChartBuilder::on(area);
    chart.margin(8).margin_right(28).x_label_area_size(24).y_label_area_size(68);
    chart
}

/// The library draws text at about four fifths of the size that it is given.
fn text(pixels: u32) -> TextStyle<'static> {
    ("sans-serif", f64::from(pixels) * 1.24).into_font().color(&INK)
}

fn label(value: &f64) -> String {
    ((value * 1e3).round() / 1e3).to_string()
}

fn without_mean<T>(values: [T; 10]) -> Vec<T> {
    let named = values.into_iter().zip(Latency::NAMES);
    named.filter(|(_, name)| *name != "mean").map(|(value, _)| value).collect()
}

fn thin(
    series: &[Second],
    value: impl Fn(&Second) -> Option<f64>,
    merge: impl Fn(&[f64]) -> f64,
) -> Vec<(u32, f64)> {
    let point = |seconds: &[Second]| {
        let values: Vec<f64> = seconds.iter().filter_map(&value).collect();
        seconds.last().filter(|_| !values.is_empty()).map(|last| (last.second, merge(&values)))
    };
    series.chunks(series.len().div_ceil(MAX_POINTS).max(1)).filter_map(point).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_series_is_thinned_and_keeps_its_spike() {
        let p99 = |second| Some(if second == 1_001 { 50.0 } else { 2.0 });
        let second = |second| Second { second, p99_millis: p99(second), ..Second::default() };
        let series: Vec<_> = (1..=1_800).map(second).collect();
        let points = thin(&series, |it| it.p99_millis, |it| it.iter().copied().fold(0.0, f64::max));
        assert_eq!(points.len(), MAX_POINTS);
        assert!(points.contains(&(1_005, 50.0)));
        assert!(thin(&series, |it| it.cores, |it| it[0]).is_empty());
    }
}
