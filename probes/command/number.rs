//! The number in a pattern's group: read rightly or refused, never cut short.

/// Never a decimal mark, in any locale.
const GROUPERS: [char; 6] = ['_', '\'', '’', '\u{a0}', '\u{202f}', '\u{2009}'];

fn leading_digits(text: impl Iterator<Item = char>) -> usize {
    text.take_while(char::is_ascii_digit).count()
}

/// Reads `group`, which stood between `before` and `after` in the output. A unit at the group's end is returned with
/// what follows it.
pub(super) fn read(before: &str, group: &str, after: &str) -> Result<(f64, String), String> {
    // A class such as [0-9.,] also takes the mark that ends a sentence.
    let number = without_unit(group.trim()).trim_end_matches(['.', ',']);
    let start = group.len() - group.trim_start().len();
    let (before, after) =
        (format!("{before}{}", &group[..start]), format!("{}{after}", &group[start + number.len()..]));
    let shown: String = number.chars().take(60).collect();
    let value = parse(number).map_err(|why| format!("{shown:?} {why}"))?;
    if begins_earlier(&before, number) || goes_on(number, &after) {
        let line =
            format!("{}{shown}{}", before.rsplit('\n').next().unwrap_or(""), after.split('\n').next().unwrap_or(""));
        return Err(format!(
            "the pattern takes {shown:?}, which may be only part of the number in {line:?}: widen its group, as in ([-0-9.,e+]+)"
        ));
    }
    Ok((value, after))
}

/// `text` up to the first letter that follows a digit, other than that of an exponent.
fn without_unit(text: &str) -> &str {
    let is_exponent = |rest: &str| {
        rest.strip_prefix(['e', 'E'])
            .is_some_and(|rest| leading_digits(rest.trim_start_matches(['+', '-']).chars()) > 0)
    };
    let starts_unit = |(at, c): &(usize, char)| (c.is_alphabetic() || *c == '%') && !is_exponent(&text[*at..]);
    let number = text[..text.char_indices().find(starts_unit).map_or(text.len(), |(at, _)| at)].trim_end();
    if number.ends_with(|c: char| c.is_ascii_digit()) && !text.starts_with("0x") { number } else { text }
}

fn begins_earlier(before: &str, number: &str) -> bool {
    let mut earlier = before.chars().rev();
    let (last, second, third) = (earlier.next(), earlier.next(), earlier.next());
    let digit = |character: Option<char>| character.is_some_and(|character| character.is_ascii_digit());
    let whole_digits = leading_digits(number.chars());
    let could_be_fraction = matches!(number[whole_digits..].chars().next(), None | Some('e' | 'E'));
    match last {
        Some('0'..='9') => true,
        Some('.') => digit(second) || second.is_none_or(|second| !second.is_alphabetic() && second != '.'),
        // In `8,41.5` the comma can be neither a decimal mark nor a separator, so it parts two fields.
        Some(',') => digit(second) && (whole_digits == 3 || could_be_fraction || number.contains(',')),
        Some('e' | 'E') => digit(second),
        Some('-' | '−' | '+') if matches!(second, Some('e' | 'E')) && digit(third) => true,
        Some('-' | '−') => second.is_none_or(|second| !second.is_alphanumeric() && second != '-'),
        Some(' ') => whole_digits == 3 && is_first_group(before.trim_end_matches(' ')) && digit(second),
        Some(last) => GROUPERS.contains(&last) && digit(second),
        None => false,
    }
}

/// Whether `text` ends in one to three digits that stand alone, as the 1 of `1 234` does.
fn is_first_group(text: &str) -> bool {
    let rest = text.trim_end_matches(|character: char| character.is_ascii_digit());
    (1..=3).contains(&(text.len() - rest.len()))
        && !rest.ends_with(|character: char| character.is_alphabetic() || ".,/-".contains(character))
}

fn goes_on(number: &str, after: &str) -> bool {
    let mut later = after.chars();
    let next = later.next();
    let digits = leading_digits(later.clone());
    match next {
        Some('0'..='9') => true,
        Some('.') => digits > 0,
        Some(',') => {
            digits > 0 && (!number.contains('.') || number.rsplit('.').next().is_some_and(|last| last.len() == 3))
        }
        Some('e' | 'E') => digits > 0 || (matches!(later.next(), Some('+' | '-')) && leading_digits(later) > 0),
        Some(' ') => digits == 3 && !number.contains('.') && is_first_group(number),
        Some(next) => GROUPERS.contains(&next) && digits > 0,
        None => false,
    }
}

fn parse(number: &str) -> Result<f64, &'static str> {
    const UNCLEAR: &str = "has separators that could be read in more than one way: have the program print plain numbers, as with env \"LC_ALL\" \"C\"";
    let number = number.replace('−', "-").replace(GROUPERS, " ");
    let finite = |text: &str| text.parse::<f64>().ok().filter(|value| value.is_finite());
    if let Some(value) = finite(&number) {
        return Ok(value);
    }
    let digits = number.trim_start_matches(['+', '-']);
    if digits.is_empty() || !digits.chars().all(|character| character.is_ascii_digit() || ", .".contains(character)) {
        return Err("is not a finite number: the pattern's first group must hold the number alone");
    }
    let read_with = |mark: char| {
        let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, "0"));
        let separator = whole.chars().find(|character| !character.is_ascii_digit());
        let groups: Vec<_> = whole.split(separator.unwrap_or(mark)).collect();
        let leads = (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0');
        let grouped = separator.is_none() || (leads && groups[1..].iter().all(|group| group.len() == 3));
        finite(&format!("{}{}.{fraction}", &number[..number.len() - digits.len()], groups.concat())).filter(|_| grouped)
    };
    match (read_with('.'), read_with(',')) {
        (Some(one), Some(other)) if one != other => Err(UNCLEAR),
        (one, other) => one.or(other).ok_or(UNCLEAR),
    }
}

#[cfg(test)]
mod tests {
    /// The group is the part of `output` in brackets.
    fn read(output: &str) -> Option<f64> {
        let parts: Vec<_> = output.split(['[', ']']).collect();
        super::read(parts[0], parts[1], parts[2]).ok().map(|(value, _)| value)
    }

    #[test]
    fn a_number_with_one_reading_is_read() {
        for output in [
            "[1234.5]",
            "[1,234.5] t/s",
            "[1.234,5]",
            "[1 234,5]",
            "[1'234.5]",
            "[1.2345e3]",
            "is [1234.5.]",
            "8,[1234.5],3",
            "run-[1234.5]",
            "gpu0 [1234.5]",
        ] {
            assert_eq!(read(output), Some(1234.5), "{output}");
        }
        assert_eq!(read("[12,5]"), Some(12.5));
        assert_eq!(read("[-1,234,567]"), Some(-1_234_567.0));
        assert_eq!(read("[0,125]"), Some(0.125));
    }

    #[test]
    fn a_part_of_a_number_or_an_ambiguous_one_is_refused() {
        let cut = [
            "1,[234.5]",
            "[1],234.5",
            "12,[5]",
            "1,[234500e+03]",
            "[12],5",
            "[12].5",
            "12.[5]",
            "1[2]",
            "[1.5]e3",
            "1.5e+[03]",
            "x -[3]",
            "1 [234.5]",
            "1_[000]",
            "[1.234],5",
        ];
        for output in cut.into_iter().chain(["[1,234]", "[1.2.3]", "[nan]", "[inf]", "[]", "[1e999]"]) {
            assert_eq!(read(output), None, "{output}");
        }
    }
}
