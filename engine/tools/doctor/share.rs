//! Takes out of a report all that could tell whose machine it is.

use std::sync::LazyLock;

use regex::Regex;

use super::Report;
use crate::base::model::split_output;

/// A name this long is taken out even from within a word.
const LONG_NAME: usize = 8;

/// Each with what stands in its place. The first group is what comes before it, and stays.
static PERSONAL: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
    [
        (r#"(^|[\s"(=])(?:~|\.{1,2})?/[^\s"),;]*[^\s"),;:.]"#, "[path]"),
        (r"(?i)(\b)(?:(?:GPU|MIG)-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", "[uuid]"),
        (r"(?i)(\b)(?:[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}(?:\.[0-7])?|enx[0-9a-f]{12})", "[address]"),
        (r"(?i)(\b)(?:[0-9a-f]{1,4}:){4,}[0-9a-f]{1,4}", "[address]"),
        (r"(^|[^.\w])\d{1,3}(?:\.\d{1,3}){3}/\d+", "[address]"),
        (r"()\S+ \(pid \d+[^)]*\)", "a process"),
    ]
    .map(|(pattern, instead)| (Regex::new(pattern).expect("a constant pattern"), instead))
});

impl Report {
    /// `paths` are those that the user gave, which may be relative and so look like any word.
    pub fn make_fit_to_share(&mut self, paths: &[&str]) {
        let short_name = self.hostname.as_ref().and_then(|name| name.split('.').next()).map(str::to_owned);
        let users = ["USER", "LOGNAME", "SUDO_USER"].map(|name| std::env::var(name).ok());
        let names = [self.hostname.take(), short_name].into_iter().chain(users).flatten();
        // A name that is a product's, or any word, tells nothing: a Jetson's user is often called nvidia.
        let products =
            ["gpu", "board"].map(|key| self.machine.get(key).map(|it| it.to_lowercase()).unwrap_or_default());
        let products = products.join(" ") + " nvidia root ubuntu";
        let is_common =
            |name: &String| name.len() < 3 || products.split([' ', '_']).any(|it| it == name.to_lowercase());
        let names = names.filter(|name| !is_common(name)).map(|name| {
            let edge = if name.len() < LONG_NAME { r"\b" } else { "" };
            (format!("({edge}){}{edge}", regex::escape(&name)), "[name]")
        });
        let paths = paths.iter().map(|path| (format!(r"(^|\s){}(?:/[^\s:]*|\b)", regex::escape(path)), "[path]"));
        let own = Vec::from_iter(
            paths.chain(names).filter_map(|(pattern, instead)| Some((Regex::new(&pattern).ok()?, instead))),
        );
        let scrub = |text: &mut String| {
            // A quoted line of a log may hold anything.
            text.truncate(split_output(text).0.len());
            for (pattern, instead) in own.iter().chain(&*PERSONAL) {
                *text = pattern.replace_all(text, format!("${{1}}{instead}")).into_owned();
            }
        };
        self.run = None;
        let problems = self.problems.iter_mut().flat_map(|it| [&mut it.message, &mut it.evidence]);
        let checks =
            self.unchecked.iter_mut().map(|it| &mut it.why).chain(self.passed.iter_mut().map(|it| &mut it.seen));
        problems.chain(checks).chain(self.machine.values_mut()).chain([&mut self.summary]).for_each(scrub);
    }
}
