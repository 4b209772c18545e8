//! What `compare`, `history` and `fleet` share: reading many runs, and the forms in which a page is given.

use camino::Utf8PathBuf;
use serde::Serialize;

use super::exit::{Exit, Failure, OrExit};
use super::output;
use super::report::{plots_beside, print_or_write};
use crate::base::units;
use crate::report::{self, Document, Page};
use crate::results::analysis::baselines::Window;
use crate::results::analysis::rounds::{Round, Rounds};
use crate::results::store;

#[derive(clap::Args)]
pub struct ViewArgs {
    /// By default text, or what the extension of --out says
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write to this file, and the plots of a Markdown page to a folder beside it
    #[arg(long, value_name = "FILE")]
    out: Option<Utf8PathBuf>,
}

#[derive(clap::Args)]
pub struct WindowArgs {
    /// Take only the last N of the earlier runs
    #[arg(long, value_name = "N")]
    last: Option<std::num::NonZeroUsize>,
    /// Take only the runs since a date in UTC (2026-03-01), a time (2026-03-01T02:00Z) or an age (30d)
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<jiff::Timestamp>,
}

impl WindowArgs {
    pub fn window(&self) -> Window {
        Window { since: self.since, last: self.last.map(Into::into) }
    }

    pub fn is_given(&self) -> bool {
        self.since.is_some() || self.last.is_some()
    }
}

fn since(text: &str) -> Result<jiff::Timestamp, String> {
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let ago = || {
        let age = jiff::SignedDuration::try_from_secs_f64(units::parse_age(text).ok()?).ok()?;
        jiff::Timestamp::now().checked_sub(age).ok()
    };
    let why = "write a date such as 2026-03-01, a time such as 2026-03-01T02:00Z, or an age such as 30d";
    text.parse().ok().or_else(in_utc).or_else(ago).ok_or(why.into())
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    #[value(alias = "txt")]
    Text,
    #[value(alias = "md")]
    Markdown,
    /// One file, with its plots inside
    Html,
    Json,
}

impl ViewArgs {
    /// `lay_out` makes the document, and is told whether this format shows plots.
    pub fn show<T: Serialize>(&self, data: &T, lay_out: impl FnOnce(&T, bool) -> Document) -> Result<(), Failure> {
        let out = self.out.as_deref();
        let by_extension = || clap::ValueEnum::from_str(out?.extension()?, true).ok();
        let bare = |text| Page { text, ..Page::default() };
        let page = match self.format.or_else(by_extension).unwrap_or(Format::Text) {
            Format::Text => bare(lay_out(data, false).text()),
            Format::Markdown => lay_out(data, out.is_some()).markdown(plots_beside(out)),
            Format::Html => lay_out(data, true).html(),
            Format::Json => bare(serde_json::to_string_pretty(data).or_exit(Exit::Usage)?),
        };
        print_or_write(&page, out)
    }
}

/// The rounds that were read, after a warning for each run that could not be.
pub fn rounds(read: Result<Rounds, store::Error>) -> Result<Vec<Round>, Failure> {
    let rounds = read.or_exit(Exit::Usage)?;
    rounds.passed_over.iter().for_each(|why| output::warning(report::plain(&format!("{why}; it is left out"))));
    Ok(rounds.list)
}

/// Parses `2%` as 0.02.
pub fn threshold(text: &str) -> Result<f64, String> {
    match units::parse_percent(text).map_err(|error| error.0)? {
        percent if (0.0..100.0).contains(&percent) => Ok(percent / 100.0),
        _ => Err("it must be from 0% to below 100%".into()),
    }
}
