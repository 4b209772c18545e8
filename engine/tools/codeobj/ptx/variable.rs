//! Declarations of registers, parameters and memory, and their sizes.

use super::lexer::Lexer;

/// The attributes that stand before a declaration's names.
pub struct Type {
    /// Of one element; `None` for an opaque type such as `.texref`.
    bytes: Option<u64>,
    align: Option<u64>,
}

pub struct Variable<'a> {
    pub name: &'a [u8],
    /// `%r<9>` is 9, and `tile[4][8]` is 32. `None` for `cells[]`.
    pub count: Option<u64>,
    pub room: Layout,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub bytes: Option<u64>,
    align: u64,
}

impl Layout {
    /// Places it after the `end` bytes already laid out, and gives its offset. After an unknown size, offsets are
    /// unknown.
    pub fn place(self, end: &mut Option<u64>) -> Option<u64> {
        let offset = end.and_then(|end| end.checked_next_multiple_of(self.align));
        *end = offset.zip(self.bytes).and_then(|(offset, bytes)| offset.checked_add(bytes));
        offset
    }
}

/// The size that a type's name gives, such as `.u32` or `.bf16x2`.
fn scalar_bytes(word: &str) -> Option<u64> {
    let rest = [".bf", ".tf", ".b", ".u", ".s", ".f"].iter().find_map(|start| word.strip_prefix(start))?;
    let (bits, lanes) = rest.split_once('x').unwrap_or((rest, "1"));
    Some(u64::from(bits.parse::<u8>().ok()?) / 8 * u64::from(lanes.parse::<u8>().ok()?))
}

impl Type {
    pub fn read(lexer: &mut Lexer) -> Option<Self> {
        let (mut scalar, mut lanes, mut align, mut points) = (None, 1, None, false);
        while lexer.peek()? == b'.' {
            match lexer.text() {
                // After `.ptr`, an alignment is that of what is pointed at.
                ".align" if points => _ = lexer.integer()?,
                ".align" => align = Some(lexer.integer().filter(|align| align.is_power_of_two())?),
                ".ptr" => points = true,
                ".v2" => lanes = 2,
                ".v4" => lanes = 4,
                ".v8" => lanes = 8,
                word => scalar = scalar.or(scalar_bytes(word)),
            }
        }
        Some(Self { bytes: scalar.map(|bytes| bytes * lanes), align })
    }

    pub fn variable<'a>(&self, lexer: &mut Lexer<'a>) -> Option<Variable<'a>> {
        let name = lexer.token();
        name.first().filter(|first| super::lexer::in_word(**first))?;
        let mut count = Some(1u64);
        while let Some((_, close)) = [(b'<', b'>'), (b'[', b']')].into_iter().find(|(open, _)| lexer.eat(*open)) {
            let side = if lexer.peek()? == close { None } else { Some(lexer.integer()?) };
            count = count.zip(side).and_then(|(count, side)| count.checked_mul(side));
            lexer.eat(close).then_some(())?;
        }
        let bytes = count.zip(self.bytes).and_then(|(count, bytes)| count.checked_mul(bytes));
        let align = self.align.unwrap_or(1).max(self.bytes.unwrap_or(1));
        Some(Variable { name, count, room: Layout { bytes, align } })
    }
}

/// Visits each variable of one declaration, whose state space has been read.
pub fn declaration<'a>(lexer: &mut Lexer<'a>, mut visit: impl FnMut(Variable<'a>)) -> Option<()> {
    let of_type = Type::read(lexer)?;
    loop {
        visit(of_type.variable(lexer)?);
        if !lexer.eat(b',') {
            return lexer.through(b';').map(|_| ());
        }
    }
}
