//! Keeps text from plans, programs and logs as text, wherever it is put.

/// One line, with colours taken out and other control characters spelled out.
pub fn plain(text: &str) -> String {
    let spaced = text.replace(['\n', '\r', '\t', '\u{2028}', '\u{2029}', '\u{fffe}', '\u{ffff}'], " ");
    crate::base::units::printable(&if spaced.contains('\x1b') { strip_ansi_escapes::strip_str(spaced) } else { spaced })
}

/// As [`plain`], in at most `most` characters.
pub fn shortened(text: &str, most: usize) -> String {
    let text = plain(text);
    if text.chars().count() <= most { text } else { text.chars().take(most - 1).chain(['…']).collect() }
}

/// For GitHub's Markdown, in a paragraph or a table. What is harmless where it stands is left alone, so that the
/// source reads well too: `read_pinned`.
pub fn markdown(text: &str) -> String {
    let chars: Vec<char> = plain(text).trim_start().chars().collect();
    let mut escaped = String::with_capacity(chars.len() + 1);
    escaped.extend(text.starts_with(char::is_whitespace).then_some(' '));
    let digits = chars.iter().take_while(|c| c.is_ascii_digit()).count();
    for (at, &c) in chars.iter().enumerate() {
        let (before, after) = (at.checked_sub(1).map(|at| chars[at]), chars.get(at + 1).copied());
        let in_word = [before, after].iter().all(|side| side.is_some_and(char::is_alphanumeric));
        let special = match c {
            '\\' | '`' | '*' | '[' | ']' | '|' | '~' | '$' => true,
            '_' => !in_word,
            '#' | '=' => at == 0,
            '-' | '+' => at == 0 && !after.is_some_and(|c| c.is_ascii_digit()),
            '.' | ')' => at == digits && digits > 0 && after == Some(' '),
            _ => false,
        };
        match c {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            _ => escaped.extend(special.then_some('\\').into_iter().chain([c])),
        }
    }
    escaped
}

/// A Markdown code block, indented to stand in a list item. Its fence is longer than any run of backticks in `text`.
pub fn code_block(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    let lines: String = text.lines().map(|line| format!("  {}\n", plain(line))).collect();
    format!("  {fence}\n{lines}  {fence}")
}

/// For HTML, XML and SVG, between tags or in a quoted attribute.
pub fn xml(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(plain(text), |text, (c, entity)| text.replace(*c, entity))
}

/// For a spreadsheet, which would run a cell that starts like a formula. The CSV quoting is the writer's.
pub fn cell(text: &str) -> String {
    let text = plain(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use pulldown_cmark::{Event, Options, Parser};

    use super::*;

    #[test]
    fn ordinary_names_are_left_alone() {
        assert_eq!(markdown("read_pinned (size=4 GiB) -3.5%"), "read_pinned (size=4 GiB) -3.5%");
        assert_eq!(plain("a\x1b[31mb\r\nc"), "ab  c");
        assert_eq!(cell(" =1+1"), "' =1+1");
    }

    proptest! {
        #[test]
        fn markdown_reads_back_as_the_same_text(text in r"a?[-+=#>1.)_*`|<&;!\[\](~\\ a\n]{1,12}a") {
            let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
            let text = text.trim();
            for page in [markdown(text), format!("| {} |\n|---|\n", markdown(text))] {
                let read = Parser::new_ext(&page, options).filter_map(|event| match event {
                    Event::Text(text) => Some(text.into_string()),
                    _ => None,
                });
                prop_assert_eq!(read.collect::<String>(), plain(text));
            }
        }
    }
}
