//! What gets into a file from a word processor, a web page, a terminal or a merge, and is hard to see there.

pub(super) const CURLY_QUOTES: [char; 6] = ['“', '”', '„', '‘', '’', '«'];
pub(super) const CURLY_ADVICE: &str =
    "curly quotes, as a word processor writes them, do not make a string: use straight quotes, as in \"text\"";

/// The likely cause of a syntax error on `line`, in either syntax.
pub(super) fn cause(line: &str) -> Option<&'static str> {
    if line.starts_with("```") {
        Some("this is the fence of a Markdown code block: remove the line")
    } else if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| line.starts_with(marker)) {
        Some("this marks a merge conflict: resolve it")
    } else if line.contains(['\u{a0}', '\u{202f}', '\u{200b}', '\u{3000}', '\u{feff}']) {
        Some("the line holds a no-break or invisible space, as copied from a page: type its spaces again")
    } else if line.contains(|c: char| c.is_control() && c != '\t') {
        Some("the line holds a control character, such as a terminal's colour code: remove it")
    } else {
        None
    }
}
