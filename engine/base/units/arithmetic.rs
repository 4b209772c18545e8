//! Arithmetic in a plan, such as `ceil(1000 / 64)` or `16 * 16 <= 1024`. minijinja evaluates it.

use std::sync::LazyLock;

use minijinja::value::{Rest, ValueKind};
use minijinja::{Environment, Value};
use regex::{Captures, Regex};

use crate::base::units;

const MAX_BYTES: usize = 1000;
const FUNCTIONS: [&str; 6] = ["ceil", "floor", "min", "max", "sqrt", "log2"];
const WORDS: [&str; 7] = ["and", "or", "not", "if", "else", "true", "false"];

/// A number with any letters that follow it, or a name.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\d[\d_]*(?:\.\d+)?\s*(?<unit>[KMGTk]i?B)\b|\d[\w.]*|(?<name>[A-Za-z_]\w*)").expect("a fixed pattern")
});

static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
    let mut env = Environment::empty();
    env.add_function("ceil", |number: f64| number.ceil() as i128);
    env.add_function("floor", |number: f64| number.floor() as i128);
    env.add_function("min", |numbers: Rest<Value>| numbers.iter().min().cloned());
    env.add_function("max", |numbers: Rest<Value>| numbers.iter().max().cloned());
    env.add_function("sqrt", f64::sqrt);
    env.add_function("log2", f64::log2);
    env
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Int(number) => number as f64,
            Self::Float(number) => number,
        }
    }

    /// `None` if it has a fraction.
    pub fn whole(self) -> Option<i128> {
        match self {
            Self::Int(number) => Some(number),
            Self::Float(number) => (number.fract() == 0.0).then_some(number as i128),
        }
    }
}

impl std::fmt::Display for Number {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Int(number) => number.fmt(f),
            Self::Float(number) => write!(f, "{number:?}"),
        }
    }
}

/// The same expression as minijinja reads it: with sizes as bytes, and with words for `&&` and `||`.
fn translate(text: &str) -> Result<String, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("it is over the limit of {MAX_BYTES} bytes"));
    }
    let text = text.replace("&&", " and ").replace("||", " or ");
    let stray =
        text.chars().find(|c| !c.is_ascii_alphanumeric() && !c.is_whitespace() && !"_.,+-*/%()<>=!".contains(*c));
    match stray {
        _ if text.contains("<<") || stray == Some('^') => return Err("write a power as 2 ** 20".into()),
        Some(stray) => return Err(format!("{stray:?} has no meaning in it")),
        None => {}
    }
    let mut fault = None;
    let translated = TOKEN.replace_all(&text, |token: &Captures| {
        let word = &token[0];
        if token.name("name").is_some() && !FUNCTIONS.contains(&word) && !WORDS.contains(&word) {
            let functions = FUNCTIONS.join(", ");
            fault.get_or_insert(format!("write a variable as ${{{word}}}; the functions are {functions}"));
        }
        match token.name("unit").map(|_| units::parse_bytes(word)) {
            Some(Ok(bytes)) => bytes.to_string(),
            Some(Err(error)) => fault.insert(error.0).clone(),
            None => word.to_owned(),
        }
    });
    fault.map_or(Ok(translated.into_owned()), Err)
}

fn flatten(value: Value, numbers: &mut Vec<Number>) -> Result<(), String> {
    let number = match value.kind() {
        ValueKind::Seq => {
            return value.try_iter().into_iter().flatten().try_for_each(|item| flatten(item, numbers));
        }
        ValueKind::Bool => Some(Number::Int(value.is_true().into())),
        ValueKind::Number if value.is_integer() => i128::try_from(value).ok().map(Number::Int),
        ValueKind::Number => f64::try_from(value).ok().filter(|number| number.is_finite()).map(Number::Float),
        _ => None,
    };
    // A float that was cast to an integer saturates, which would hide a division by zero.
    let number = number.filter(|number| ![Number::Int(i128::MAX), Number::Int(i128::MIN)].contains(number));
    numbers.push(number.ok_or("it gives no finite number")?);
    Ok(())
}

/// The value of each of the expressions that commas part. True is 1, and false is 0.
pub fn evaluate_all(text: &str) -> Result<Vec<Number>, String> {
    let evaluate = || {
        let why = |error: minijinja::Error| error.detail().map_or(error.kind().to_string(), str::to_owned);
        let source = format!("[{}]", translate(text)?);
        let value = ENVIRONMENT.compile_expression_owned(source).and_then(|it| it.eval(())).map_err(why)?;
        let mut numbers = Vec::new();
        flatten(value, &mut numbers)?;
        if numbers.is_empty() { Err("it is empty".to_owned()) } else { Ok(numbers) }
    };
    evaluate().map_err(|why| format!("cannot work out \"{}\": {why}", &text[..text.floor_char_boundary(100)]))
}

pub fn evaluate(text: &str) -> Result<Number, String> {
    match evaluate_all(text)?[..] {
        [number] => Ok(number),
        _ => Err(format!("\"{text}\" is several numbers, and one is needed: leave out the commas")),
    }
}

#[cfg(test)]
mod tests {
    use super::Number::{Float, Int};
    use super::*;

    #[test]
    fn division_is_exact_and_sizes_are_bytes() {
        for (text, wanted) in [
            ("ceil(1000003 / 64)", Int(15626)),
            ("7 / 2", Float(3.5)),
            ("7 // 2 + 7 % 2", Int(4)),
            ("128 MiB // 4 + 1kB", Int((32 << 20) + 1000)),
            ("2 ** 64 - 1", Int(u64::MAX.into())),
            ("min(3, max(1, 2)) * 1_000", Int(2000)),
            ("1e-6", Float(1e-6)),
            ("16 * 16 <= 1024 && not 3 == 4", Int(1)),
        ] {
            assert_eq!(evaluate(text), Ok(wanted), "{text}");
        }
        assert_eq!(evaluate_all("(8, 4), 2 * 1"), Ok(vec![Int(8), Int(4), Int(2)]));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, why) in [
            ("n / 4", "${n}"),
            ("2^20", "2 ** 20"),
            ("1 << 20", "2 ** 20"),
            ("ceil(1 / 0)", "cannot work out"),
            ("'a' * 9", "has no meaning"),
            ("(1", "cannot work out"),
            ("", "empty"),
            ("1,000", "commas"),
        ] {
            assert!(evaluate(text).unwrap_err().contains(why), "{text}: {:?}", evaluate(text));
        }
    }
}
