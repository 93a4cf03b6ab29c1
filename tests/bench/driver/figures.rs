//! Medians, and figures as Markdown.

use std::time::Duration;

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

pub(crate) fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// Three significant digits, which is more than the runs agree on.
pub(crate) fn rounded(value: f64) -> String {
    let decimals = if value == 0.0 { 0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize };
    format!("{value:.decimals$}")
}

pub(crate) struct Table(String);

impl Table {
    pub(crate) fn new(title: &str, columns: &[&str]) -> Self {
        Self(format!("### {title}\n\n| {} |\n|{}\n", columns.join(" | "), "---|".repeat(columns.len())))
    }

    /// For figures of the SDK alone.
    pub(crate) fn of_figures(title: &str) -> Self {
        Self::new(title, &["Figure", "Measured"])
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.0 += &format!("| {} |\n", cells.into_iter().collect::<Vec<_>>().join(" | "));
    }

    pub(crate) fn figure(&mut self, name: &str, value: f64, unit: &str) {
        self.row([name.to_owned(), format!("{}{unit}", rounded(value))]);
    }

    pub(crate) fn finish(self) -> String {
        self.0
    }
}
