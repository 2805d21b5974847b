//! Charts as inline SVG. Coordinates are percentages, so a chart fills any width and its text keeps its size.

use forkcast_analysis::Comparison;
use maud::{Html, html};

use super::components::format_percent;

const TARGET_TICK_COUNT: f64 = 4.0;

/// A linear axis whose bounds are round numbers.
pub struct Axis {
    low: f64,
    step: f64,
    step_count: usize,
}

impl Axis {
    /// Returns an axis that covers 0 and all of `values`.
    pub fn from_values(values: impl IntoIterator<Item = f64>) -> Self {
        let extend_bounds = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
        let (low, high) = values.into_iter().fold((0.0, 0.0), extend_bounds);
        let raw_step = if high > low { (high - low) / TARGET_TICK_COUNT } else { 1.0 / TARGET_TICK_COUNT };
        let magnitude = 10f64.powf(raw_step.log10().floor());
        let step =
            [1.0, 2.0, 2.5, 5.0].into_iter().find(|multiplier| multiplier * magnitude >= raw_step).unwrap_or(10.0)
                * magnitude;
        let low = (low / step).floor() * step;
        Self { low, step, step_count: (((high - low) / step - 1e-9).ceil() as usize).clamp(1, 10) }
    }

    /// Returns an axis from 0 to at least `last`, with integer ticks.
    pub fn from_max_integer(last: usize) -> Self {
        let step = last.div_ceil(8).max(1);
        Self { low: 0.0, step: step as f64, step_count: last.div_ceil(step).max(1) }
    }

    fn normalize_value(&self, value: f64) -> f64 {
        (value - self.low) / (self.step * self.step_count as f64)
    }

    pub fn to_x_percent(&self, value: f64) -> String {
        format_percent(self.normalize_value(value))
    }

    pub fn to_y_percent(&self, value: f64) -> String {
        format_percent(1.0 - self.normalize_value(value))
    }

    /// Yields each tick's value and label. Labels have as few decimals as the step needs.
    fn iter_ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let is_whole = |decimals: &usize| {
            let scaled = self.step * 10f64.powi(*decimals as i32);
            scaled >= 0.5 && (scaled - scaled.round()).abs() < 1e-6
        };
        let decimals = (0..9).find(is_whole).unwrap_or(9);
        (0..=self.step_count).map(|index| self.low + self.step * index as f64).map(move |value| match value {
            _ if value.abs() < self.step / 2.0 => (0.0, "0".into()),
            _ => (value, format!("{value:.decimals$}").replace('-', "−")),
        })
    }
}

/// Renders a grid with both axes, and `marks` on it.
pub fn render_plot((x_axis, x_title): (&Axis, &str), (y_axis, y_title): (&Axis, &str), marks: Html) -> Html {
    html! {
        figure.plot {
            .axis-title { (y_title) }
            svg role="img" aria-label={ (y_title) " against " (x_title) } {
                @for (value, label) in y_axis.iter_ticks() {
                    line.grid x1="0" x2="100%" y1=(y_axis.to_y_percent(value)) y2=(y_axis.to_y_percent(value)) {}
                    text.tick x="-10" y=(y_axis.to_y_percent(value)) dy="4" text-anchor="end" { (label) }
                }
                @for (value, label) in x_axis.iter_ticks() {
                    text.tick x=(x_axis.to_x_percent(value)) y="100%" dy="20" text-anchor="middle" { (label) }
                }
                (marks)
            }
            .axis-title.across { (x_title) }
        }
    }
}

/// Renders the difference in `row` and its confidence interval, relative to the zero line.
pub fn render_interval(axis: &Axis, row: &Comparison) -> Html {
    html! {
        svg.interval.(row.verdict.to_string().replace(' ', "_")) aria-hidden="true" {
            @for (value, _) in axis.iter_ticks() {
                line.grid.zero[value == 0.0] x1=(axis.to_x_percent(value)) x2=(axis.to_x_percent(value)) y1="0" y2="100%" {}
            }
            @if row.cases > 0 {
                @let [low, high] = row.get_clamped_interval().map(|end| axis.to_x_percent(end));
                line.range x1=(low) x2=(high) y1="50%" y2="50%" {}
                circle cx=(axis.to_x_percent(row.difference)) cy="50%" r="5.5" {}
            }
        }
    }
}

pub fn render_scale(axis: &Axis) -> Html {
    html! {
        svg.scale aria-hidden="true" {
            @for (value, label) in axis.iter_ticks() {
                text.tick x=(axis.to_x_percent(value)) y="14" text-anchor="middle" { (label) }
            }
        }
    }
}
