//! Fields that hold arithmetic over variables and swept keys.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::base::units::arithmetic::{self, Number};
use crate::plan::diagnostic::Code;
use crate::plan::resolve::reader::Reader;
use crate::plan::tree::{Node, Scalar};

/// A run of variables, with the letters and digits that touch it.
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\w.]*(?:\$\{[^}]*\}[\w.]*)+(?:\s*[KMGTk]i?B\b)?").expect("a fixed pattern"));

/// With each variable in brackets, so that one which holds `2 + 2` is 4 wherever it stands.
fn bracketed(value: &Scalar) -> Scalar {
    let text = VARIABLE.replace_all(&value.text, |found: &Captures| format!("({})", &found[0]));
    Scalar { text: text.into(), at: value.at }
}

/// The field's one number, as `accept` takes it.
pub fn number<T>(field: &Node, reader: &mut Reader, accept: impl FnOnce(Number) -> Result<T, String>) -> Option<T> {
    reader.parse(&field.name, &bracketed(field.values.first()?), |text| accept(arithmetic::evaluate(text)?))
}

pub fn holds(condition: &Scalar, reader: &mut Reader) -> Option<bool> {
    reader.parse("constraint", &bracketed(condition), |text| Ok(arithmetic::evaluate(text)?.as_f64() != 0.0))
}

fn within(number: Number, least: u64, most: u64) -> Result<u64, String> {
    match number.whole().map(u64::try_from) {
        Some(Ok(whole)) if (least..=most).contains(&whole) => Ok(whole),
        Some(_) => Err(format!("{number} is not from {least} to {most}")),
        None => Err(format!("{number} is not a whole number: round it with ceil() or floor()")),
    }
}

pub fn whole(field: &Node, least: u64, most: u64, reader: &mut Reader) -> Option<u64> {
    number(field, reader, |number| within(number, least, most))
}

/// `wanted` says in words what `is_valid` asks for.
pub fn real(field: &Node, is_valid: fn(f64) -> bool, wanted: &str, reader: &mut Reader) -> Option<f64> {
    number(field, reader, |number| match number.as_f64() {
        real if is_valid(real) => Ok(real),
        _ => Err(format!("{number} must be {wanted}")),
    })
}

/// Whole numbers from 1 to `most`, as several values or parted by commas.
pub fn dimensions(field: &Node, most: u64, reader: &mut Reader) -> Option<Vec<u64>> {
    let parse = |text: &str| -> Result<Vec<u64>, String> {
        let is_grouped = text.split(',').skip(1).all(|part| part.len() == 3 && part.starts_with('0'));
        if text.contains(',') && is_grouped {
            return Err(format!(
                "a comma parts dimensions, so write \"{text}\" as one number, or with a space after it"
            ));
        }
        arithmetic::evaluate_all(text)?.into_iter().map(|number| within(number, 1, most)).collect()
    };
    let tried = Vec::from_iter(field.values.iter().map(|value| reader.parse(&field.name, &bracketed(value), parse)));
    Some(tried.into_iter().collect::<Option<Vec<_>>>()?.concat())
}

/// Of a grid or a block.
pub fn sides(field: &Node, reader: &mut Reader) -> Option<[u32; 3]> {
    let given = dimensions(field, i32::MAX as u64, reader)?;
    if given.len() > 3 {
        return reader.fail(field.value_at(), Code::Value, format!("a {} has three dimensions at most", field.name));
    }
    Some([0, 1, 2].map(|at| given.get(at).map_or(1, |side| *side as u32)))
}
