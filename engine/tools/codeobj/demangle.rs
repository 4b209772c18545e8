//! C++ names, as they were written.

use std::borrow::Cow;
use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

/// Back-references let a short name stand for an endless one.
const LONGEST: usize = 32 << 10;

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST { Err(fmt::Error) } else { Ok(()) }
    }
}

/// A name that is not mangled, or is beyond reading, stays as it is.
pub fn demangle(name: &str) -> Cow<'_, str> {
    let read = || {
        let mut text = Bounded(String::new());
        Symbol::new(name).ok()?.structured_demangle(&mut text, &DemangleOptions::new().no_return_type()).ok()?;
        Some(text.0)
    };
    (name.starts_with("_Z") && name.len() <= LONGEST).then(read).flatten().map_or(name.into(), Cow::Owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_change() {
        assert_eq!(demangle("_ZN4demo7reverseILi3000EEEvPf"), "demo::reverse<3000>(float*)");
        assert_eq!(demangle("f"), "f");
        assert_eq!(demangle("_Z"), "_Z");
    }

    #[test]
    fn a_name_that_doubles_at_each_step_is_left_alone() {
        let steps: String =
            "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().map(|id| format!("S_IS{id}_S{id}_E")).collect();
        let name = format!("_Z1f1AIiiE{steps}");
        assert_eq!(demangle(&name), name);
    }
}
