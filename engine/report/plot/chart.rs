//! Draws panels that share one horizontal axis. The only user of plotters' drawing.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::Figure;
use super::axis::Axis;
use crate::report::escape::{self, shortened};

const WIDTH: i32 = 820;
const LEFT: i32 = 78;
const TITLE_HEIGHT: i32 = 30;
const AXIS_HEIGHT: i32 = 42;
const LINE_HEIGHT: i32 = 19;
/// About the width of a character of the legend.
const CHARACTER: i32 = 7;
const MAX_IN_LEGEND: usize = 24;

/// Each has a contrast of at least 3:1 on white and on GitHub's dark background; the ink has 4:1.
const INK: RGBColor = RGBColor(0x74, 0x7d, 0x88);
const ALARM: RGBColor = RGBColor(0xe5, 0x48, 0x4d);
const PALETTE: [RGBColor; 8] = [
    RGBColor(0x2f, 0x81, 0xf7),
    RGBColor(0xd9, 0x73, 0x0d),
    RGBColor(0x1f, 0x9d, 0x6b),
    RGBColor(0xa3, 0x71, 0xf7),
    RGBColor(0xdb, 0x61, 0xa2),
    RGBColor(0x0e, 0x9c, 0xb5),
    RGBColor(0x9a, 0x8c, 0x10),
    RGBColor(0x9c, 0x6b, 0x4e),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Paint {
    Nth(usize),
    Alarm,
    Ink,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shape {
    Line,
    /// A line with a dot at each point.
    Joined,
    Dots,
    /// An upright line through the panel at each point's x.
    Rules,
    /// A band through the panel between the x of each pair of points.
    Bands,
    /// A bar from zero, between the x of each pair of points, as high as their y.
    Bars,
}

pub struct Mark {
    /// Its name in the legend, if it has one.
    pub label: String,
    pub paint: Paint,
    pub shape: Shape,
    pub points: Vec<(f64, f64)>,
}

impl Mark {
    pub fn new(
        label: impl Into<String>,
        paint: Paint,
        shape: Shape,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        Self { label: label.into(), paint, shape, points: points.into_iter().collect() }
    }

    fn colour(&self) -> RGBColor {
        match self.paint {
            Paint::Nth(at) => PALETTE[at % PALETTE.len()],
            Paint::Alarm => ALARM,
            Paint::Ink => INK,
        }
    }

    fn fill(&self) -> ShapeStyle {
        self.colour().mix(if self.dashed() { 0.4 } else { 1.0 }).filled()
    }

    /// Past the palette's end, lines are told apart by their dashes, and bands by being paler.
    fn dashed(&self) -> bool {
        matches!(self.paint, Paint::Nth(at) if at / PALETTE.len() % 2 == 1)
    }
}

pub struct Panel {
    pub y: Axis,
    pub height: i32,
    pub marks: Vec<Mark>,
}

type Area<'a> = DrawingArea<SVGBackend<'a>, plotters::coord::Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

pub fn draw(title: String, x: &Axis, panels: &[Panel]) -> Option<Figure> {
    let mut named = std::collections::HashSet::new();
    let labelled =
        panels.iter().flat_map(|panel| &panel.marks).filter(|mark| !mark.label.is_empty() && !mark.points.is_empty());
    let mut legend = Vec::new();
    let (mut left, mut line) = (LEFT, 0);
    for mark in labelled.filter(|mark| named.insert(&mark.label)).take(MAX_IN_LEGEND) {
        let label = shortened(&mark.label, 90);
        let width = 40 + CHARACTER * label.chars().count() as i32;
        if left + width > WIDTH && left > LEFT {
            (left, line) = (LEFT, line + 1);
        }
        legend.push((mark, label, left, line));
        left += width;
    }
    let legend_top = TITLE_HEIGHT + panels.iter().map(|panel| panel.height).sum::<i32>() + AXIS_HEIGHT + 6;
    let height = legend_top + legend.last().map_or(0, |(.., line)| (line + 1) * LINE_HEIGHT) + 6;

    let mut svg = String::new();
    let paint = |root: Area| -> Drawn {
        root.draw_text(&shortened(&title, 90), &font(19), (LEFT, 6))?;
        let mut rest = root.split_vertically(TITLE_HEIGHT).1;
        for (at, panel) in panels.iter().enumerate() {
            let last = at + 1 == panels.len();
            let (area, below) = rest.split_vertically(panel.height + if last { AXIS_HEIGHT } else { 0 });
            draw_panel(&area, x, panel, last)?;
            rest = below;
        }
        for (mark, label, left, line) in &legend {
            let middle = legend_top + line * LINE_HEIGHT + LINE_HEIGHT / 2;
            draw_key(&root, mark, *left, middle)?;
            root.draw_text(label, &font(15).pos(Pos::new(HPos::Left, VPos::Center)), (left + 24, middle))?;
        }
        root.present()
    };
    paint(SVGBackend::with_string(&mut svg, (WIDTH as u32, height as u32)).into_drawing_area()).ok()?;
    let svg = svg.replacen(">\n", &format!(" role=\"img\">\n<title>{}</title>\n", escape::xml(&title)), 1);
    Some(Figure { title, svg })
}

fn draw_key(root: &Area, mark: &Mark, left: i32, middle: i32) -> Drawn {
    let stroke =
        |from: (i32, i32), to: (i32, i32)| root.draw(&PathElement::new([from, to], mark.colour().stroke_width(2)));
    match mark.shape {
        Shape::Dots => root.draw(&Circle::new((left + 12, middle), 3, mark.colour().filled())),
        Shape::Rules => stroke((left + 12, middle - 6), (left + 12, middle + 6)),
        Shape::Bands | Shape::Bars => {
            root.draw(&Rectangle::new([(left + 4, middle - 6), (left + 18, middle + 6)], mark.fill()))
        }
        _ if mark.dashed() => {
            stroke((left, middle), (left + 7, middle)).and(stroke((left + 11, middle), (left + 18, middle)))
        }
        _ => stroke((left, middle), (left + 18, middle)),
    }
}

fn draw_panel(area: &Area, x: &Axis, panel: &Panel, last: bool) -> Drawn {
    let y = panel.y.clone().in_a_readable_unit();
    let mut chart = ChartBuilder::on(area)
        .margin_top(8)
        .margin_left(6)
        .margin_right(30)
        .y_label_area_size(LEFT - 6)
        .x_label_area_size(if last { AXIS_HEIGHT } else { 0 })
        .build_cartesian_2d(x.clone(), y.clone())?;
    (chart.configure_mesh().bold_line_style(INK.mix(0.22)).axis_style(INK).label_style(font(15)))
        .x_desc(shortened(&x.title, 80))
        .y_desc(shortened(&y.title, 40))
        .draw()?;
    let (low, high) = (panel.y.low, panel.y.high);
    for mark in &panel.marks {
        let (colour, points) = (mark.colour(), || mark.points.iter().copied());
        let pairs = || mark.points.chunks_exact(2);
        match mark.shape {
            Shape::Line | Shape::Joined if mark.dashed() => {
                chart.draw_series(DashedLineSeries::new(points(), 6, 4, colour.stroke_width(2)))?
            }
            Shape::Line | Shape::Joined => chart.draw_series(LineSeries::new(points(), colour.stroke_width(2)))?,
            Shape::Dots => chart.draw_series(points().map(|point| Circle::new(point, 2, colour.filled())))?,
            Shape::Rules => chart.draw_series(points().map(|(x, _)| {
                PathElement::new(
                    [(x, low), (x, high)],
                    colour.stroke_width(if mark.paint == Paint::Ink { 1 } else { 2 }),
                )
            }))?,
            Shape::Bands => chart
                .draw_series(pairs().map(|pair| Rectangle::new([(pair[0].0, low), (pair[1].0, high)], mark.fill())))?,
            Shape::Bars => {
                chart.draw_series(pairs().map(|pair| Rectangle::new([(pair[0].0, 0.0), pair[1]], mark.fill())))?
            }
        };
        if mark.shape == Shape::Joined {
            chart.draw_series(points().map(|point| Circle::new(point, 3, colour.filled())))?;
        }
    }
    Ok(())
}
