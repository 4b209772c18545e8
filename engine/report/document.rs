//! A page of headings, lists, tables and plots that one piece of code lays out for a terminal, Markdown and HTML.

use super::plot::Figure;
use super::table::Table;
use super::{Page, Plots, escape, html};
use crate::results::analysis::environment::Difference;

/// A GitHub comment holds 65,536 characters, and nobody reads on. JSON has everything.
const MAX_ROWS: usize = 200;
const MAX_ITEMS: usize = 30;
const MAX_CHARACTERS: usize = 600;

enum Block {
    Heading(String),
    Text(String),
    List(Vec<String>),
    /// A table, and whether it is folded away when long.
    Table(Table, bool),
    Plots(Vec<Figure>),
}

pub struct Document {
    title: String,
    /// The verdict in a word or two, and a sentence that supports it.
    verdict: (String, String),
    blocks: Vec<Block>,
}

/// `+1.2%`, or nothing.
pub fn signed(percent: Option<f64>) -> String {
    percent.map(|percent| format!("{percent:+.1}%").replace("-0.0%", "+0.0%")).unwrap_or_default()
}

/// `kernel: 6.8 → 6.11`.
pub fn arrow(Difference { what, old, new }: &Difference) -> String {
    format!("{what}: {} → {}", old.as_deref().unwrap_or("none"), new.as_deref().unwrap_or("none"))
}

/// `llama.cpp changed from build 9100 to build 9222`.
pub fn changed(Difference { what, old, new }: &Difference) -> String {
    format!("{what} changed from {} to {}", old.as_deref().unwrap_or("none"), new.as_deref().unwrap_or("none"))
}

impl Document {
    pub(super) fn new(title: impl Into<String>, word: impl Into<String>, detail: String) -> Self {
        Self { title: title.into(), verdict: (word.into(), detail), blocks: Vec::new() }
    }

    pub(super) fn heading(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Heading(text.into()));
    }

    pub(super) fn paragraph(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Text(text.into()));
    }

    pub(super) fn list(&mut self, items: impl IntoIterator<Item = String>) {
        let mut items: Vec<String> = items.into_iter().map(|item| escape::shortened(&item, MAX_CHARACTERS)).collect();
        let more = items.split_off(items.len().min(MAX_ITEMS)).len();
        items.extend((more > 0).then(|| format!("and {more} more, which --format json lists")));
        self.blocks.extend((!items.is_empty()).then_some(Block::List(items)));
    }

    pub(super) fn table(&mut self, mut table: Table, fold: bool) {
        let more = table.truncate(MAX_ROWS);
        self.blocks.push(Block::Table(table, fold));
        if more > 0 {
            self.paragraph(format!("And {more} more rows, which --format json lists."));
        }
    }

    pub(super) fn plots(&mut self, figures: Vec<Figure>) {
        self.blocks.push(Block::Plots(figures));
    }

    /// The verdict comes last, where a terminal leaves it in view.
    pub fn text(&self) -> String {
        let block = |block: &Block| match block {
            Block::Heading(text) => format!("{}\n{}\n", escape::plain(text), "-".repeat(text.chars().count().min(100))),
            Block::Text(text) => escape::plain(text) + "\n",
            Block::List(items) => items.iter().map(|item| format!("- {}\n", escape::plain(item))).collect(),
            Block::Table(table, _) => table.text(),
            Block::Plots(_) => String::new(),
        };
        let verdict = escape::plain(&format!("{}: {}.", self.verdict.0, self.verdict.1)) + "\n";
        self.blocks.iter().map(block).chain([verdict]).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
    }

    pub fn markdown(&self, mut plots: Plots) -> Page {
        let block = |block: &Block| match block {
            Block::Heading(text) => format!("### {}\n", escape::markdown(text)),
            Block::Text(text) => escape::markdown(text) + "\n",
            Block::List(items) => items.iter().map(|item| format!("- {}\n", escape::markdown(item))).collect(),
            Block::Table(table, true) => table.folded(Table::FOLDED_FROM, "The table"),
            Block::Table(table, false) => table.markdown(),
            Block::Plots(figures) => {
                let images = figures.iter().filter_map(|figure| plots.image(figure.clone()));
                images.map(|image| image + "\n").collect::<Vec<_>>().join("\n")
            }
        };
        let [title, word, detail] = [&self.title, &self.verdict.0, &self.verdict.1].map(|it| escape::markdown(it));
        let parts = [format!("## {title}\n\n**{word}**: {detail}.\n")].into_iter().chain(self.blocks.iter().map(block));
        let text = parts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n");
        Page { text, plots: plots.take(), ..Page::default() }
    }

    pub fn html(&self) -> Page {
        let Page { text, plots, .. } = self.markdown(Plots::linked(""));
        Page { text: html::page(&self.title, &text, &plots), ..Page::default() }
    }
}
