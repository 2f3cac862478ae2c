//! Line charts, as SVG that takes its colours from the page around it.

use crate::report::figure;

const WIDTH: f64 = 860.0;
const HEIGHT: f64 = 320.0;
const LEFT: f64 = 72.0;
const RIGHT: f64 = WIDTH - 36.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 46.0;

/// `text` as it must be written to stay text in HTML or SVG, attributes included.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            '\'' => escaped += "&#39;",
            _ if character.is_control() => escaped.extend(character.escape_default()),
            _ => escaped.push(character),
        }
    }
    escaped
}

#[derive(Clone, Copy, Debug)]
pub enum Scale {
    /// From zero.
    Linear,
    Logarithmic,
    /// Percentiles, with as much room for each further nine.
    Nines,
}

pub struct Line {
    /// The number in its CSS class: `run0`, `run1` and so on.
    pub run: usize,
    pub points: Vec<[f64; 2]>,
}

/// Evenly spaced marks, over values that a [`Scale`] has straightened.
struct Axis {
    scale: Scale,
    start: f64,
    step: f64,
    steps: u32,
}

impl Scale {
    fn straighten(self, value: f64) -> f64 {
        match self {
            Scale::Linear => value,
            Scale::Logarithmic => value.log10(),
            Scale::Nines => -(1.0 - value / 100.0).log10(),
        }
    }
}

impl Axis {
    fn new(scale: Scale, values: impl Iterator<Item = f64> + Clone) -> Axis {
        let most = values.clone().reduce(f64::max).unwrap_or(1.0);
        let (start, step) = match scale {
            Scale::Linear => {
                let most = if most > 0.0 { most } else { 1.0 };
                let power = 10_f64.powf((most / 6.0).log10().floor());
                (0.0, power * [1.0, 2.0, 5.0].into_iter().find(|n| n * power * 6.0 >= most).unwrap_or(10.0))
            }
            Scale::Logarithmic => (values.reduce(f64::min).unwrap_or(0.0).floor(), 1.0),
            Scale::Nines => (0.0, 1.0),
        };
        Axis { scale, start, step, steps: (((most - start) / step - 1e-6).ceil() as u32).clamp(1, 20) }
    }

    /// From 0 to 1.
    fn place(&self, value: f64) -> f64 {
        ((value - self.start) / self.step / f64::from(self.steps)).clamp(0.0, 1.0)
    }

    fn marks(&self) -> impl Iterator<Item = (f64, String)> {
        (0..=self.steps).map(|index| {
            let value = self.start + self.step * f64::from(index);
            let short = |value| {
                let text = figure(value);
                if text.contains('.') {
                    text.trim_end_matches('0').trim_end_matches('.').into()
                } else {
                    text
                }
            };
            let label = match self.scale {
                Scale::Linear => short(value),
                Scale::Logarithmic => short(10_f64.powf(value)),
                Scale::Nines => {
                    let decimals = index.saturating_sub(2) as usize;
                    format!("{:.decimals$}%", 100.0 - 10_f64.powf(2.0 - value))
                }
            };
            (self.place(value), label)
        })
    }
}

/// Each axis has a name and a scale. A point that its scales cannot show is left out.
pub fn lines(axes: [(&str, Scale); 2], lines: &[Line]) -> String {
    let straight = |line: &Line| -> Vec<[f64; 2]> {
        let points = line.points.iter().map(|point| [0, 1].map(|axis| axes[axis].1.straighten(point[axis])));
        points.filter(|point| point.iter().all(|value| value.is_finite())).collect()
    };
    let all: Vec<_> = lines.iter().map(straight).collect();
    let [across, up] =
        [0, 1].map(|axis| Axis::new(axes[axis].1, all.iter().flatten().map(|point| point[axis])));
    let (x, y) = (|place| LEFT + place * (RIGHT - LEFT), |place| BOTTOM - place * (BOTTOM - TOP));
    let [x_name, y_name] = axes.map(|(name, _)| escape(name));

    let mut svg =
        format!("<svg viewBox='0 0 {WIDTH} {HEIGHT}' role='img' aria-label='{y_name} by {x_name}'>\n");
    let mut text = |x: f64, y: f64, more: &str, text: &str| {
        svg += &format!("<text x='{x:.1}' y='{y:.1}' {more}>{text}</text>\n");
    };
    let mut grid = String::new();
    for (place, label) in across.marks() {
        grid += &format!("M{:.1} {TOP}V{BOTTOM}", x(place));
        text(x(place), BOTTOM + 18.0, "text-anchor='middle'", &label);
    }
    for (place, label) in up.marks() {
        grid += &format!("M{LEFT} {:.1}H{RIGHT}", y(place));
        text(LEFT - 8.0, y(place) + 4.0, "text-anchor='end'", &label);
    }
    text(x(0.5), HEIGHT - 6.0, "text-anchor='middle'", &x_name);
    text(-y(0.5), 14.0, "text-anchor='middle' transform='rotate(-90)'", &y_name);
    svg += &format!("<path class='grid' d='{grid}'/>\n");
    for (line, points) in lines.iter().zip(&all) {
        let point =
            |point: &[f64; 2]| format!("{:.1},{:.1} ", x(across.place(point[0])), y(up.place(point[1])));
        let points: String = points.iter().map(point).collect();
        svg += &format!("<polyline class='run{}' points='{}'/>\n", line.run, points.trim_end());
    }
    svg + "</svg>"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_round_and_cover_the_values() {
        for (scale, values, expected) in [
            (Scale::Linear, [3.0, 1730.0], "0 500 1,000 1,500 2,000"),
            (Scale::Linear, [0.0, 0.29], "0 0.05 0.1 0.15 0.2 0.25 0.3"),
            (Scale::Logarithmic, [0.03, 12.0], "0.01 0.1 1 10 100"),
            (Scale::Nines, [0.0, 99.99], "0% 90% 99% 99.9% 99.99%"),
        ] {
            let axis = Axis::new(scale, values.into_iter().map(|value| scale.straighten(value)));
            assert_eq!(axis.marks().map(|(_, label)| label).collect::<Vec<_>>().join(" "), expected);
        }
    }

    #[test]
    fn a_line_spans_the_plot_without_the_points_that_cannot_be_shown() {
        let line = Line { run: 0, points: vec![[0.0, 1.0], [50.0, 0.0], [99.0, 10.0], [100.0, 5.0]] };
        let svg = lines([("x", Scale::Nines), ("y", Scale::Logarithmic)], &[line]);
        assert!(svg.contains(&format!("points='{LEFT:.1},{BOTTOM:.1} {RIGHT:.1},{TOP:.1}'")), "{svg}");
    }
}
