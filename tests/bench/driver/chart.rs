//! The comparison as bars, in SVG.

use crate::{
    comparison::{CPU, Comparison, MEMORY, WALL_TIME},
    figures::rounded,
};

const NAMES_WIDTH: usize = 160;
const PANEL_WIDTH: usize = 240;
const LONGEST_BAR: f64 = 160.0;
const LINE: usize = 22;

pub(crate) fn draw(comparisons: &[Comparison]) -> String {
    let figures = [MEMORY, CPU, WALL_TIME];
    let (mut shapes, mut top) = (Vec::new(), 0);
    let text = |x: usize, y: usize, weight: &str, words: &str| {
        format!(r#"<text x="{x}" y="{}" font-weight="{weight}">{words}</text>"#, y + 13)
    };
    for field in comparisons {
        top += LINE / 2;
        shapes.push(text(8, top, "bold", &field.case.to_string()));
        for (line, (contender, _)) in field.contenders.iter().enumerate() {
            shapes.push(text(8, top + (line + 1) * LINE, "normal", contender.name()));
        }
        for (panel, figure) in figures.iter().enumerate() {
            let left = NAMES_WIDTH + 20 + panel * PANEL_WIDTH;
            shapes.push(text(left, top, "bold", figure.name));
            let values: Vec<_> = field.contenders.iter().map(|(_, samples)| figure.median(samples)).collect();
            let largest = values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
            for (line, value) in values.into_iter().enumerate() {
                let (y, width) = (top + (line + 1) * LINE, (value / largest * LONGEST_BAR).ceil() as usize);
                let colour = if line == 0 { "#1f6feb" } else { "#9aa4af" };
                shapes.push(format!(r#"<rect x="{left}" y="{y}" width="{width}" height="17" fill="{colour}"/>"#));
                shapes.push(text(left + width + 6, y, "normal", &format!("{}{}", rounded(value), figure.unit)));
            }
        }
        top += (field.contenders.len() + 1) * LINE;
    }
    let (width, height) = (NAMES_WIDTH + 20 + figures.len() * PANEL_WIDTH, top + LINE / 2);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" font-family=\"sans-serif\" \
         font-size=\"13\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}\n</svg>\n",
        shapes.join("\n")
    )
}
