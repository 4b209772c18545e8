//! A table of text, laid out as Markdown or for a terminal. Its cells are escaped here, and nowhere before.

use super::escape;

#[derive(Debug, Clone, Default)]
pub struct Table {
    header: Vec<String>,
    /// How many of the first columns name the row. The rest are figures, and but for a `Note` align right.
    labels: usize,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A table with this many rows is folded away in a page.
    pub const FOLDED_FROM: usize = 24;

    pub fn new(labels: impl IntoIterator<Item: ToString>, figures: impl IntoIterator<Item: ToString>) -> Self {
        let mut header: Vec<String> = labels.into_iter().map(|name| name.to_string()).collect();
        let labels = header.len();
        header.extend(figures.into_iter().map(|name| name.to_string()));
        Self { header, labels, rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        let mut row: Vec<String> = cells.into_iter().collect();
        row.resize(self.header.len(), String::new());
        self.rows.push(row);
    }

    /// Keeps the first `most` rows, and says how many there were besides.
    pub fn truncate(&mut self, most: usize) -> usize {
        self.rows.split_off(self.rows.len().min(most)).len()
    }

    fn is_text(&self, column: usize) -> bool {
        column < self.labels || self.header[column] == "Note"
    }

    /// The columns that hold anything.
    fn columns(&self) -> Vec<usize> {
        (0..self.header.len()).filter(|at| self.rows.iter().any(|row| !row[*at].is_empty())).collect()
    }

    pub fn markdown(&self) -> String {
        let columns = self.columns();
        let line = |cells: &Vec<String>| {
            let cells = columns.iter().map(|at| escape::markdown(&cells[*at]));
            format!("| {} |\n", cells.collect::<Vec<_>>().join(" | "))
        };
        let rule: String = columns.iter().map(|at| if self.is_text(*at) { "---|" } else { "--:|" }).collect();
        let body: String = self.rows.iter().map(line).collect();
        if body.is_empty() { body } else { format!("{}|{rule}\n{body}", line(&self.header)) }
    }

    /// As Markdown, and closed under `caption` until asked for if it has `from` rows or more.
    pub fn folded(&self, from: usize, caption: &str) -> String {
        let caption = escape::xml(caption);
        match self.rows.len() {
            rows if rows < from => self.markdown(),
            rows => format!("<details><summary>{caption}: {rows} rows</summary>\n\n{}\n</details>\n", self.markdown()),
        }
    }

    pub fn text(&self) -> String {
        let columns = self.columns();
        let all = std::iter::once(&self.header).chain(&self.rows).filter(|_| !self.rows.is_empty());
        let rows: Vec<Vec<String>> =
            all.map(|row| columns.iter().map(|at| escape::plain(&row[*at])).collect()).collect();
        let widest = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0).min(120);
        let widths: Vec<usize> = (0..columns.len()).map(widest).collect();
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(&widths).zip(&columns).map(|((cell, &width), at)| match self.is_text(*at) {
                true => format!("{cell:<width$}"),
                false => format!("{cell:>width$}"),
            });
            format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
        };
        rows.iter().map(line).collect()
    }
}
