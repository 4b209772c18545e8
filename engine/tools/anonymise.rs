//! Takes out of a text what could tell whose machine it is about.

use std::sync::LazyLock;

use regex::Regex;

/// A name this long is taken out even from within a word.
const LONG_NAME: usize = 8;
/// A host or a user with one of these names is told by none, and they are words of our own files. A Jetson's user is
/// often called nvidia.
const COMMON_NAMES: &str = "nvidia root ubuntu host gpu cpu cuda idle memory device kernel probe";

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

pub struct Anonymiser(Vec<(Regex, &'static str)>);

impl Anonymiser {
    /// Names match in any case, but one that is a word of `products` stays. `paths` are those that the user gave, which may be relative and so look
    /// like any word.
    pub fn new(hostname: Option<&str>, products: &str, paths: &[&str]) -> Self {
        let hosts = [hostname, hostname.and_then(|name| name.split('.').next())].map(|it| it.map(str::to_owned));
        let users = ["USER", "LOGNAME", "SUDO_USER"].map(|name| std::env::var(name).ok());
        let common = format!("{products} {COMMON_NAMES}").to_lowercase();
        let is_common = |name: &String| name.len() < 3 || common.split([' ', '_']).any(|it| it == name.to_lowercase());
        let names = hosts.into_iter().chain(users).flatten().filter(|name| !is_common(name)).map(|name| {
            let (before, after) = if name.len() < LONG_NAME { (r"(^|\PL)", r"(\PL|$)") } else { ("()", "()") };
            (format!("(?i){before}{}{after}", regex::escape(&name)), "[name]${2}")
        });
        // A match takes the character after it, which a name that follows at once needs for its own.
        let names = names.flat_map(|name| [name.clone(), name]);
        let paths = paths.iter().map(|path| (format!(r"(^|\s){}(?:/[^\s:]*|\b)", regex::escape(path)), "[path]"));
        Self(paths.chain(names).filter_map(|(pattern, instead)| Some((Regex::new(&pattern).ok()?, instead))).collect())
    }

    /// Only the first line is kept, since a quoted line of a log may hold anything.
    pub fn scrub(&self, text: &mut String) {
        text.truncate(text.find('\n').unwrap_or(text.len()));
        for (pattern, instead) in self.0.iter().chain(&*PERSONAL) {
            if pattern.is_match(text) {
                *text = pattern.replace_all(text, format!("${{1}}{instead}")).into_owned();
            }
        }
    }
}
