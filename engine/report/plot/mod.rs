//! Plots, as SVG with no background and in mid-tones, so that one file reads on a light page and on a dark one.

mod axis;
mod bars;
mod ceiling;
mod chart;
mod fleet;
mod history;
mod results;
mod roofline;
mod sweep;
mod timeline;

pub use bars::{BAR_FIELDS, bars, conditions};
pub use ceiling::ceilings;
pub use fleet::spread;
pub use history::trends;
pub use results::{LineStyle, launches, lines};
pub use roofline::rooflines;
pub use sweep::sweeps;
pub use timeline::timelines;

#[derive(Clone)]
pub struct Figure {
    pub title: String,
    pub svg: String,
}

/// The plots that a page links to, each under a file name of its own.
#[derive(Debug, Default)]
pub struct Plots {
    /// The folder that links name. Without one, plots have nowhere to go and are left out.
    folder: Option<String>,
    prefix: String,
    files: Vec<(String, String)>,
}

/// Safe in a file name and in a link, whatever `text` holds.
fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase().chars().take(80).collect()
}

impl Plots {
    /// Links lead to `folder`, as seen from the page.
    pub fn linked(folder: &str) -> Self {
        let encode = |byte: u8| match byte {
            _ if byte.is_ascii_alphanumeric() || b"./-_".contains(&byte) => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        Self { folder: Some(folder.bytes().map(encode).collect()), ..Self::default() }
    }

    /// Keeps this page's files apart from those of another page in the same folder.
    pub fn named_after(self, page: &str) -> Self {
        Self { prefix: format!("{}--", slug(page)), ..self }
    }

    /// Keeps a figure, and gives the Markdown that shows it.
    pub fn image(&mut self, figure: Figure) -> Option<String> {
        let folder = self.folder.as_ref()?;
        let stem = format!("{}{}", self.prefix, slug(&figure.title));
        let mut names =
            (1..).map(|count| if count == 1 { format!("{stem}.svg") } else { format!("{stem}-{count}.svg") });
        let name = names.find(|name| self.files.iter().all(|(taken, _)| taken != name))?;
        let link = if folder.is_empty() { name.clone() } else { format!("{folder}/{name}") };
        self.files.push((name, figure.svg));
        Some(format!("![{}]({link})", super::escape::markdown(&figure.title)))
    }

    pub fn take(&mut self) -> Vec<(String, String)> {
        std::mem::take(&mut self.files)
    }
}
