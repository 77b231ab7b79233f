//! Tables in Markdown, with columns that line up in a terminal.

use std::fmt;

pub(crate) struct Table {
    title: String,
    /// The first is the headings.
    rows: Vec<Vec<String>>,
}

/// Adds a row of text and of figures, which are rounded by [`show`].
macro_rules! row {
    ($table:expr, $($cell:expr),+ $(,)?) => {
        $table.push(vec![$($crate::table::Cell::text($cell)),+])
    };
}
pub(crate) use row;

impl Table {
    /// The headings are separated by `|`.
    pub(crate) fn new(title: &str, headings: &str) -> Self {
        Self { title: title.into(), rows: vec![headings.split('|').map(Into::into).collect()] }
    }

    pub(crate) fn push(&mut self, cells: Vec<String>) {
        assert_eq!(cells.len(), self.rows[0].len(), "a cell for each heading");
        self.rows
            .push(cells.iter().map(|cell| cell.replace('|', "\\|").replace('\n', " ")).collect());
    }
}

/// A table without rows is left out.
impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.len() == 1 {
            return Ok(());
        }
        let width = |column: usize| self.rows.iter().map(move |row| row[column].chars().count());
        let widths: Vec<_> =
            (0..self.rows[0].len()).map(|column| width(column).fold(3, usize::max)).collect();
        let rule = widths.iter().map(|width| "-".repeat(*width)).collect();
        writeln!(out, "\n## {}\n", self.title)?;
        for row in [&self.rows[0], &rule].into_iter().chain(&self.rows[1..]) {
            row.iter()
                .zip(&widths)
                .try_for_each(|(cell, width)| write!(out, "| {cell:width$} "))?;
            writeln!(out, "|")?;
        }
        Ok(())
    }
}

pub(crate) trait Cell {
    fn text(self) -> String;
}

impl Cell for &str {
    fn text(self) -> String {
        self.into()
    }
}

impl Cell for String {
    fn text(self) -> String {
        self
    }
}

impl Cell for u64 {
    fn text(self) -> String {
        show(self as f64, "")
    }
}

impl Cell for f64 {
    fn text(self) -> String {
        show(self, "")
    }
}

/// Whether a bound was met.
impl Cell for bool {
    fn text(self) -> String {
        if self { "yes" } else { "**no**" }.into()
    }
}

impl<T: Cell> Cell for Option<T> {
    fn text(self) -> String {
        self.map_or("-".into(), T::text)
    }
}

/// To three digits, or whole and with commas. A missing figure is a dash.
pub(crate) fn show(figure: impl Into<Option<f64>>, unit: &str) -> String {
    let Some(number) = figure.into() else { return "-".into() };
    let decimals = match number.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        0.1.. => 2,
        _ => 3,
    };
    let mut text = format!("{:.decimals$}", number.abs());
    if decimals == 0 {
        (1..text.len()).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
    }
    format!("{}{text} {unit}", if number < 0.0 { "-" } else { "" }).trim_end().into()
}

/// A change, with its sign.
pub(crate) fn signed(figure: Option<f64>, unit: &str) -> Option<String> {
    figure.map(|number| format!("{number:+.1}{unit}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_has_three_digits_or_is_whole() {
        let numbers = [0.0, 0.0244, 0.126, 4.0, 9.876, 55.74, 999.6, 123_456.0, -1_415_905.2];
        let shown = numbers.map(|number| show(number, "")).join(" ");
        assert_eq!(shown, "0 0.024 0.13 4 9.88 55.7 1,000 123,456 -1,415,905");
        assert_eq!([show(1.5, "ms"), show(None, "ms")], ["1.50 ms", "-"]);
    }

    #[test]
    fn columns_line_up_and_no_cell_breaks_its_row() {
        let mut table = Table::new("Title", "|µs|Met");
        assert_eq!(table.to_string(), "");
        row!(table, "a|b\nc", 1234.5678, Some(false));
        let lines = ["|        | µs    | Met    |", "| ------ | ----- | ------ |"];
        let expected =
            format!("\n## Title\n\n{}\n| a\\|b c | 1,235 | **no** |\n", lines.join("\n"));
        assert_eq!(table.to_string(), expected);
    }
}
