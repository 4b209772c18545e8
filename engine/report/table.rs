//! The one table layout, as Markdown or for a terminal. Its cells are escaped here, and nowhere before.

use super::escape;

/// In a terminal, a longer cell does not widen its column.
const WIDEST_COLUMN: usize = 120;

#[derive(Debug, Clone, Default)]
struct Column {
    title: String,
    align_right: bool,
    min_width: usize,
}

#[derive(Debug, Clone, Default)]
pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A table with this many rows is folded away in a page.
    pub const FOLDED_FROM: usize = 24;

    /// The `labels` columns name a row, and align left. The `figures` follow and align right, except one titled `Note`.
    /// A column in which every cell is empty is left out.
    pub fn new(labels: impl IntoIterator<Item: ToString>, figures: impl IntoIterator<Item: ToString>) -> Self {
        let mut table = Self::default().with_text_columns(labels);
        for title in figures.into_iter().map(|title| title.to_string()) {
            table.columns.push(Column { align_right: title != "Note", title, min_width: 0 });
        }
        table
    }

    /// Left-aligned columns with no header, for a terminal. An empty column keeps its gap.
    pub fn without_header<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Self {
        Self { columns: vec![Column::default(); N], rows: rows.into_iter().map(Vec::from).collect() }
    }

    /// Adds left-aligned columns at the end. Call it before adding rows.
    pub fn with_text_columns(mut self, titles: impl IntoIterator<Item: ToString>) -> Self {
        self.columns.extend(titles.into_iter().map(|title| Column { title: title.to_string(), ..Column::default() }));
        self
    }

    /// Makes the first columns at least this wide in a terminal.
    pub fn with_min_widths(mut self, widths: impl IntoIterator<Item = usize>) -> Self {
        self.columns.iter_mut().zip(widths).for_each(|(column, width)| column.min_width = width);
        self
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        let mut row: Vec<String> = cells.into_iter().collect();
        row.resize(self.columns.len(), String::new());
        self.rows.push(row);
    }

    /// Keeps the first `most` rows, and says how many there were besides.
    pub fn truncate(&mut self, most: usize) -> usize {
        self.rows.split_off(self.rows.len().min(most)).len()
    }

    /// The header's cells, if it has one.
    fn header(&self) -> Option<Vec<String>> {
        let titles: Vec<_> = self.columns.iter().map(|column| column.title.clone()).collect();
        titles.iter().any(|title| !title.is_empty()).then_some(titles)
    }

    /// The indices of the columns to show.
    fn shown(&self) -> Vec<usize> {
        let keep_all = self.header().is_none();
        (0..self.columns.len()).filter(|at| keep_all || self.rows.iter().any(|row| !row[*at].is_empty())).collect()
    }

    pub fn markdown(&self) -> String {
        let shown = self.shown();
        let line = |row: &Vec<String>| Self::markdown_row(shown.iter().map(|at| escape::markdown(&row[*at])));
        let body: String = self.rows.iter().map(line).collect();
        if body.is_empty() { body } else { Self::header_lines(shown.iter().map(|at| &self.columns[*at])) + &body }
    }

    /// The two lines that open the table in Markdown, with every column. For a caller that adds [`Self::markdown_row`]s
    /// one by one.
    pub fn markdown_header(&self) -> String {
        Self::header_lines(self.columns.iter())
    }

    /// One line of a Markdown table. The cells are Markdown already, and are not escaped.
    pub fn markdown_row(cells: impl IntoIterator<Item = String>) -> String {
        format!("| {} |\n", Vec::from_iter(cells).join(" | "))
    }

    fn header_lines<'a>(columns: impl Iterator<Item = &'a Column> + Clone) -> String {
        let rule: String = columns.clone().map(|column| if column.align_right { "--:|" } else { "---|" }).collect();
        format!("{}|{rule}\n", Self::markdown_row(columns.map(|column| escape::markdown(&column.title))))
    }

    /// As Markdown, and closed under `caption` until asked for if it has `from` rows or more.
    pub fn folded(&self, from: usize, caption: &str) -> String {
        let caption = escape::xml(caption);
        match self.rows.len() {
            rows if rows < from => self.markdown(),
            rows => format!("<details><summary>{caption}: {rows} rows</summary>\n\n{}\n</details>\n", self.markdown()),
        }
    }

    /// For a terminal, with a newline after each row. A table with no rows gives nothing.
    pub fn text(&self) -> String {
        let (shown, header) = (self.shown(), self.header().filter(|_| !self.rows.is_empty()));
        let plain = |row: &Vec<String>| shown.iter().map(|at| escape::plain(&row[*at])).collect();
        let rows: Vec<Vec<String>> = header.iter().chain(&self.rows).map(plain).collect();
        let layout = |(position, at): (usize, &usize)| {
            let widest = rows.iter().map(|row| row[position].chars().count()).max().unwrap_or(0);
            (widest.min(WIDEST_COLUMN).max(self.columns[*at].min_width), self.columns[*at].align_right)
        };
        let layouts: Vec<_> = shown.iter().enumerate().map(layout).collect();
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(&layouts).map(|(cell, &(width, align_right))| match align_right {
                true => format!("{cell:>width$}"),
                false => format!("{cell:<width$}"),
            });
            format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
        };
        rows.iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_align_right_and_an_empty_column_is_left_out() {
        let mut table = Table::new(["name"], ["n", "unused"]).with_text_columns(["why"]).with_min_widths([0, 3]);
        table.row(["a|b", "10", "", "two\nlines"].map(String::from));
        assert_eq!(table.text(), "name    n  why\na|b    10  two lines\n");
        assert_eq!(table.markdown(), "| name | n | why |\n|---|--:|---|\n| a\\|b | 10 | two lines |\n");
    }

    #[test]
    fn a_table_without_a_header_keeps_its_empty_columns() {
        let rows = [["", "a", "x"], ["", "long", ""]].map(|row| row.map(String::from));
        assert_eq!(Table::without_header(rows).text(), "  a     x\n  long\n");
    }
}
