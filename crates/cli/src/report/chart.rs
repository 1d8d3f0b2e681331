//! Draws charts as SVG. Only this program's own words go into them: legends, with users' labels,
//! are HTML.

use std::f64::consts::{FRAC_PI_2, TAU};

use anyhow::Result;
use itertools::Itertools;
use maud::{Markup, PreEscaped};
use plotters::{coord::Shift, prelude::*};

use super::{axis::Axis, figures::Spread};

/// plotters draws in whole pixels, so charts are drawn at twice their size on the page.
const SIZE: (u32, u32) = (960, 600);
/// A width that stands for dashes. plotters' own need glibc 2.35, which RHEL 9 lacks.
const DASHED: u32 = 5;
const INK: RGBColor = RGBColor(0x3b, 0x44, 0x50);
const GRID: RGBColor = RGBColor(0xe4, 0xe7, 0xeb);

/// Okabe and Ito's colours, which stay apart with every common kind of colour blindness.
const COLOURS: [RGBColor; 11] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0x00, 0x00, 0x00),
    // The rest are Paul Tol's.
    RGBColor(0x88, 0x22, 0x55),
    RGBColor(0x99, 0x99, 0x33),
    RGBColor(0x33, 0x22, 0x88),
    RGBColor(0x88, 0x88, 0x88),
];

/// Regular polygons, as corners, turn and radius: circle, square, triangle, diamond, triangle on
/// its tip.
const SHAPES: [(u32, f64, f64); 5] = [
    (0, 0.0, 9.0),
    (4, 0.125, 11.0),
    (3, 0.0, 12.0),
    (4, 0.0, 12.0),
    (3, 0.5, 12.0),
];

type Pixel = (i32, i32);
type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(Clone, Copy)]
pub struct Style {
    pub colour: usize,
    pub shape: usize,
    pub dashed: bool,
}

pub struct Mark {
    pub x: Spread,
    pub y: Spread,
    pub hollow: bool,
}

pub struct Line {
    pub style: Style,
    /// From left to right. None breaks the line where a point is missing.
    pub marks: Vec<Option<Mark>>,
}

/// A line of too many values to mark each.
pub struct Trace {
    pub style: Style,
    /// From left to right. None breaks the line.
    pub path: Vec<Option<(f64, f64)>>,
}

/// `draw` is given the pixel of any pair of values.
fn between_axes(
    x: &Axis,
    y: &Axis,
    draw: impl FnOnce(&Canvas, &dyn Fn(f64, f64) -> Pixel) -> Result<()>,
) -> Result<Markup> {
    svg(SIZE, |canvas| {
        let mut builder = ChartBuilder::on(canvas);
        builder
            .margin(14)
            .margin_right(24)
            .x_label_area_size(84)
            .y_label_area_size(132);
        let mut chart = builder.build_cartesian_2d(x.clone(), y.clone())?;
        let font = ("sans-serif", 31).into_font().color(&INK);
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(40)
            .y_labels(40)
            .max_light_lines(0)
            .bold_line_style(GRID.stroke_width(2))
            .axis_style(INK.stroke_width(2));
        mesh.set_all_tick_mark_size(8)
            .label_style(font.clone())
            .axis_desc_style(font)
            .x_desc(&x.title)
            .y_desc(&y.title)
            .draw()?;
        draw(canvas, &|x, y| chart.backend_coord(&(x, y)))
    })
}

/// Each trace has its mark at its highest value, and wherever a value stands alone.
pub fn traces(x: &Axis, y: &Axis, traces: &[Trace]) -> Result<Markup> {
    between_axes(x, y, |canvas, at| {
        for Trace { style, path } in traces {
            let pixel = |&(x, y): &(f64, f64)| at(x, y);
            for stretch in path.split(Option::is_none) {
                match Vec::from_iter(stretch.iter().flatten().map(pixel).dedup())[..] {
                    [] => {}
                    [alone] => style.marker(canvas, alone, false)?,
                    ref pixels => style.line(canvas, pixels.into())?,
                }
            }
            if let Some(peak) = path.iter().flatten().max_by(|a, b| a.1.total_cmp(&b.1)) {
                style.marker(canvas, pixel(peak), false)?;
            }
        }
        Ok(())
    })
}

/// `rule` is a value to mark across the chart.
pub fn chart(x: &Axis, y: &Axis, lines: &[Line], rule: Option<f64>) -> Result<Markup> {
    between_axes(x, y, |canvas, at| {
        if let Some(height) = rule {
            let ends = [x.range().start, x.range().end].map(|end| at(end, height));
            canvas.draw(&PathElement::new(ends, INK.stroke_width(DASHED)))?;
        }
        let centre = |mark: &Mark| at(mark.x.value, mark.y.value);
        for Line { style, marks } in lines {
            for stretch in marks.split(Option::is_none).filter(|it| it.len() > 1) {
                style.line(canvas, stretch.iter().flatten().map(centre).collect())?;
            }
            for Mark { x, y, .. } in marks.iter().flatten() {
                style.bar(canvas, at(x.value, y.least), at(x.value, y.most), (7, 0))?;
                style.bar(canvas, at(x.least, y.value), at(x.most, y.value), (0, 7))?;
            }
        }
        for Line { style, marks } in lines {
            for mark in marks.iter().flatten() {
                style.marker(canvas, centre(mark), mark.hollow)?;
            }
        }
        Ok(())
    })
}

/// A line's sign in a legend.
pub fn key(style: Style, with_line: bool) -> Result<Markup> {
    svg((72, 32), |canvas| {
        if with_line {
            style.line(canvas, vec![(0, 16), (72, 16)])?;
        }
        style.marker(canvas, (36, 16), false)
    })
}

fn svg(size: (u32, u32), draw: impl FnOnce(&Canvas) -> Result<()>) -> Result<Markup> {
    let mut svg = String::new();
    let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    draw(&canvas)?;
    canvas.present()?;
    drop(canvas);
    let dashes = r#"stroke-width="4" stroke-dasharray="12 9""#;
    Ok(PreEscaped(
        svg.replace(&format!(r#"stroke-width="{DASHED}""#), dashes),
    ))
}

impl Style {
    fn colour(self) -> RGBColor {
        COLOURS[self.colour % COLOURS.len()]
    }

    fn line(self, canvas: &Canvas, path: Vec<Pixel>) -> Result<()> {
        let pen = self
            .colour()
            .stroke_width(if self.dashed { DASHED } else { 4 });
        Ok(canvas.draw(&PathElement::new(path, pen))?)
    }

    fn bar(self, canvas: &Canvas, from: Pixel, to: Pixel, (dx, dy): Pixel) -> Result<()> {
        if from != to {
            let cap = |(x, y): Pixel| [(x, y), (x - dx, y - dy), (x + dx, y + dy), (x, y)];
            let pen = self.colour().stroke_width(2);
            canvas.draw(&PathElement::new([cap(from), cap(to)].concat(), pen))?;
        }
        Ok(())
    }

    fn marker(self, canvas: &Canvas, (x, y): Pixel, hollow: bool) -> Result<()> {
        let (corners, turn, radius) = SHAPES[self.shape % SHAPES.len()];
        let draw = |radius: f64, colour: RGBColor| {
            if corners == 0 {
                return canvas.draw(&Circle::new((x, y), radius as i32, colour.filled()));
            }
            let corner = |corner: u32| {
                let angle = TAU * (turn + f64::from(corner) / f64::from(corners)) - FRAC_PI_2;
                let [dx, dy] = [angle.cos(), angle.sin()].map(|it| (radius * it).round() as i32);
                (x + dx, y + dy)
            };
            let outline = Vec::from_iter((0..corners).map(corner));
            canvas.draw(&Polygon::new(outline, colour.filled()))
        };
        draw(radius, self.colour())?;
        if hollow {
            draw(radius * 0.58, WHITE)?;
        }
        Ok(())
    }
}
