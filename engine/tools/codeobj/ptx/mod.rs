//! PTX: its target, and what each kernel declares. Instructions are skipped, except for the calls and names in them.

mod lexer;
mod variable;

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::bytes::Regex;

use lexer::{Lexer, in_word};
use variable::{Layout, Type, declaration};

use super::budget::{Budget, PARAM_COST};
use super::contents::{Param, Parsed};
use super::{Kernel, Problem, Target};

const MAX_BARRIERS: u32 = 16;

/// The byte order of text that begins with a UTF-16 byte order mark, as Windows saves it.
fn utf16(bytes: &[u8]) -> Option<fn([u8; 2]) -> u16> {
    match bytes {
        [0xff, 0xfe, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] => Some(u16::from_be_bytes),
        _ => None,
    }
}

fn narrowed(bytes: &[u8]) -> Option<Vec<u8>> {
    let unit = utf16(bytes)?;
    Some(bytes[2..].as_chunks().0.iter().map(|pair| u8::try_from(unit(*pair)).unwrap_or(b'?')).collect())
}

pub fn begins(bytes: &[u8]) -> bool {
    let head = &bytes[..bytes.len().min(1 << 20)];
    Lexer::new(narrowed(head).as_deref().unwrap_or(head)).token() == b".version"
}

pub fn without_padding(bytes: &[u8]) -> &[u8] {
    let padding = if utf16(bytes).is_some() { 0 } else { bytes.iter().rev().take_while(|byte| **byte == 0).count() };
    &bytes[..bytes.len() - padding]
}

/// Whether it declares a C++ function that it does not define. Those that the driver supplies, such as `vprintf`, have C names.
fn calls_another_module(text: &[u8]) -> bool {
    static DECLARED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\n\.extern\s+\.func\s*(\([^)]{0,200}\)\s*)?_Z").expect("the pattern is valid")
    });
    DECLARED.is_match(text)
}

pub fn read(bytes: &[u8], budget: &Budget, parsed: &mut Parsed) -> Result<(), Problem> {
    let narrow = narrowed(bytes);
    let lexer = Lexer::new(narrow.as_deref().unwrap_or(bytes));
    parsed.is_unlinked = calls_another_module(narrow.as_deref().unwrap_or(bytes));
    let mut module = Module { lexer, budget, shared: HashMap::new(), functions: Body::new(), callers: Vec::new() };
    let ended = module.read(parsed).map_err(|problem| problem.at(module.lexer.at as u64));
    // The resources that a called function uses are known only after compiling.
    for caller in module.callers {
        let kernel = &mut parsed.kernels[caller];
        kernel.shared_bytes = kernel.shared_bytes.filter(|_| module.functions.shared == Some(0));
        kernel.stack_bytes = kernel.stack_bytes.filter(|_| module.functions.local == Some(0));
        kernel.barriers = kernel.barriers.filter(|own| *own >= module.functions.barriers);
    }
    ended
}

/// What the body of a function declares and uses.
struct Body {
    registers: Option<u64>,
    shared: Option<u64>,
    local: Option<u64>,
    barriers: u32,
    calls: bool,
}

impl Body {
    fn new() -> Self {
        Self { registers: Some(0), shared: Some(0), local: Some(0), barriers: 0, calls: false }
    }
}

struct Module<'a> {
    lexer: Lexer<'a>,
    budget: &'a Budget<'a>,
    /// Static shared variables outside any function, which count towards each kernel that names them.
    shared: HashMap<&'a [u8], Layout>,
    /// All device functions together.
    functions: Body,
    /// The kernels that call a device function.
    callers: Vec<usize>,
}

fn malformed(what: &str) -> Problem {
    Problem::damaged(format!("{what} is malformed or cut short"))
}

impl Module<'_> {
    fn read(&mut self, parsed: &mut Parsed) -> Result<(), Problem> {
        let version = (self.lexer.token() == b".version").then(|| self.lexer.text().parse().ok()).flatten();
        parsed.ptx_version = Some(version.ok_or_else(|| malformed("its .version"))?);
        let mut external = false;
        loop {
            let token = self.lexer.token();
            match token {
                b"" if parsed.target.is_none() => return Err(malformed("its .target")),
                b"" => return Ok(()),
                b".target" => self.target(parsed),
                b".address_size" => _ = self.lexer.token(),
                b".file" | b".loc" | b"@" => self.lexer.skip_line(),
                b".extern" | b".visible" | b".weak" | b".common" | b";" => {}
                b".section" => _ = self.lexer.through(b'}').ok_or_else(|| malformed("a section"))?,
                b".entry" => self.entry(parsed)?,
                b".func" => self.function()?,
                // One that is external is the dynamic shared memory.
                b".shared" if !external => self.module_shared()?,
                [b'.', ..] => _ = self.lexer.through(b';').ok_or_else(|| malformed("a declaration"))?,
                _ => return Err(Problem::damaged("this is not PTX")),
            }
            external = token == b".extern";
        }
    }

    fn target(&mut self, parsed: &mut Parsed) {
        loop {
            let word = self.lexer.text();
            if let Some(Ok(arch)) = (word.starts_with("sm_") || word.starts_with("compute_")).then(|| word.parse()) {
                (parsed.target, parsed.knows_suffix) = (Some(Target::Cuda(arch)), true);
            }
            if !self.lexer.eat(b',') {
                return;
            }
        }
    }

    fn module_shared(&mut self) -> Result<(), Problem> {
        let mut paid = Ok(());
        let read = declaration(&mut self.lexer, |variable| {
            if paid.is_ok() {
                paid = self.budget.charge_reading(4 * PARAM_COST);
                self.shared.insert(variable.name, variable.room);
            }
        });
        read.ok_or_else(|| malformed("a declaration")).and(paid)
    }

    fn function(&mut self) -> Result<(), Problem> {
        loop {
            match self.lexer.token() {
                b"" => return Err(malformed("a function")),
                b";" => return Ok(()),
                b".pragma" => _ = self.lexer.through(b';'),
                b"{" => break,
                _ => {}
            }
        }
        let so_far = std::mem::replace(&mut self.functions, Body::new());
        self.functions = self.body(so_far).ok_or_else(|| malformed("a function"))?;
        Ok(())
    }

    fn entry(&mut self, parsed: &mut Parsed) -> Result<(), Problem> {
        let name = Some(self.lexer.text()).filter(|name| name.bytes().next().is_some_and(in_word));
        let name = name.ok_or_else(|| malformed("a kernel's name"))?.to_owned();
        let mut kernel = Kernel { name, registers_virtual: true, ..Kernel::default() };
        self.budget.charge_kernel(&kernel)?;
        self.params(&mut kernel)?;
        let Some(defined) = self.bounds(&mut kernel) else { return Err(malformed("a kernel")) };
        if !defined {
            return Ok(());
        }
        let body = self.body(Body::new());
        if let Some(body) = &body {
            kernel.registers = body.registers.and_then(|count| count.try_into().ok());
            (kernel.shared_bytes, kernel.stack_bytes, kernel.barriers) = (body.shared, body.local, Some(body.barriers));
            self.callers.extend(body.calls.then_some(parsed.kernels.len()));
        }
        parsed.kernels.push(kernel);
        body.map(|_| ()).ok_or_else(|| malformed("a kernel's body"))
    }

    fn params(&mut self, kernel: &mut Kernel) -> Result<(), Problem> {
        let narrow = |bytes: Option<u64>| bytes?.try_into().ok();
        let mut end = Some(0);
        let mut more = self.lexer.eat(b'(') && !self.lexer.eat(b')');
        while more {
            self.budget.charge_reading(PARAM_COST)?;
            let of_type = (self.lexer.token() == b".param").then(|| Type::read(&mut self.lexer)).flatten();
            let param = of_type.and_then(|of_type| of_type.variable(&mut self.lexer));
            more = self.lexer.eat(b',');
            let room = param.filter(|_| more || self.lexer.eat(b')')).ok_or_else(|| malformed("a parameter"))?.room;
            kernel.params.push(Param { offset: narrow(room.place(&mut end)), size: narrow(room.bytes) });
        }
        kernel.param_bytes = narrow(end);
        Ok(())
    }

    /// Reads on to a kernel's body, and says whether it has one.
    fn bounds(&mut self, kernel: &mut Kernel) -> Option<bool> {
        loop {
            match self.lexer.token() {
                b"" => return None,
                b"{" => return Some(true),
                b";" => return Some(false),
                b".pragma" => _ = self.lexer.through(b';')?,
                b".maxntid" | b".reqntid" => {
                    let mut threads = self.lexer.integer()?;
                    while self.lexer.eat(b',') {
                        threads = threads.saturating_mul(self.lexer.integer()?);
                    }
                    kernel.max_threads = threads.try_into().ok();
                }
                _ => {}
            }
        }
    }

    /// Adds a body, whose opening brace has been read, to `body`.
    fn body(&mut self, mut body: Body) -> Option<Body> {
        let (mut depth, mut named) = (1usize, HashSet::new());
        while depth > 0 {
            let lexer = &mut self.lexer;
            match lexer.token() {
                b"" => return None,
                b"{" => depth += 1,
                b"}" => depth -= 1,
                b";" => {}
                b".loc" | b".file" => lexer.skip_line(),
                // A predicate.
                b"@" => _ = (lexer.eat(b'!'), lexer.token()),
                b".reg" => declaration(lexer, |variable| {
                    body.registers = body.registers.zip(variable.count).and_then(|(all, more)| all.checked_add(more));
                })?,
                b".shared" => declaration(lexer, |variable| _ = variable.room.place(&mut body.shared))?,
                b".local" => declaration(lexer, |variable| _ = variable.room.place(&mut body.local))?,
                // A label.
                _ if lexer.eat(b':') => {}
                opcode => {
                    let rest = lexer.through(b';')?;
                    match opcode {
                        b"bar" | b"barrier" => body.barriers = body.barriers.max(barriers(rest)),
                        b"call" => body.calls = true,
                        _ if self.shared.is_empty() => {}
                        _ => {
                            let words = rest.split(|byte| !in_word(*byte)).filter(|word| !word.is_empty());
                            for (name, room) in words.filter_map(|word| self.shared.get_key_value(word)) {
                                if named.insert(*name) {
                                    room.place(&mut body.shared);
                                }
                            }
                        }
                    }
                }
            }
        }
        Some(body)
    }
}

/// How many barriers a `bar` instruction needs: up to the one that it names, or all if a register names it.
fn barriers(instruction: &[u8]) -> u32 {
    let (mut lexer, mut reduces) = (Lexer::new(instruction), false);
    while lexer.peek() == Some(b'.') {
        match lexer.token() {
            b".warp" | b".cluster" => return 0,
            modifier => reduces |= modifier == b".red",
        }
    }
    if reduces {
        lexer.through(b',');
    }
    lexer.integer().filter(|id| *id < MAX_BARRIERS.into()).map_or(MAX_BARRIERS, |id| id as u32 + 1)
}
