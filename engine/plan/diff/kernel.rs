//! The changes to a user's kernel: its text, its arguments, and what checks it.

use super::entry::program;
use super::{Changes, Effect, loosened_if, paired};
use crate::base::model::{
    ArgKind, BufferArg, BuildOptions, Flops, KernelArg, KernelCode, LaunchShape, Reference, Tolerance, Usage,
    UserKernel,
};
use crate::plan::write::arg_keys;

fn code(KernelCode { file, entry, build: BuildOptions { compiler, flags, include_dirs } }: &KernelCode) -> String {
    let options =
        flags.iter().map(|flag| format!(" {flag:?}")).chain(include_dirs.iter().map(|dir| format!(" -I{dir}")));
    let compiler = compiler.map(|compiler| format!(" by {compiler}")).unwrap_or_default();
    format!("{entry} in {file}{compiler}{}", options.collect::<String>())
}

fn launch(LaunchShape { grid, block, shared_bytes }: &LaunchShape) -> String {
    let sides = |[x, y, z]: [u32; 3]| if [y, z] == [1, 1] { x.to_string() } else { format!("{x} × {y} × {z}") };
    let block = block.map(|block| format!(", block {}", sides(block))).unwrap_or_default();
    let shared = if *shared_bytes > 0 { format!(", {shared_bytes} bytes shared") } else { String::new() };
    format!("grid {}{block}{shared}", sides(*grid))
}

fn arg(arg: &KernelArg) -> String {
    let keys = arg_keys(arg, ".".into()).into_iter().map(|key| format!("{}={}", key.name, key.values[0].text));
    Vec::from_iter(keys).join(" ")
}

fn reference(reference: &Reference) -> String {
    match reference {
        Reference::Kernel { code: own, .. } => code(own),
        Reference::Program(own) => program(own),
    }
}

/// Whether a buffer is no longer compared, no longer poisoned or varied, or holds other data or less of it.
fn is_checked_less(old: &KernelArg, new: &KernelArg) -> bool {
    let (ArgKind::Buffer(old), ArgKind::Buffer(new)) = (&old.kind, &new.kind) else { return false };
    let count = |buffer: &BufferArg| buffer.shape.iter().fold(1u64, |all, side| all.saturating_mul(*side));
    let has_lost = |holds: fn(Usage) -> bool| holds(old.usage) && !holds(new.usage);
    has_lost(|it| it != Usage::Scratch)
        || has_lost(|it| it == Usage::Out)
        || new.fixed && !old.fixed
        || new.fill != old.fill
        || count(new) < count(old)
}

impl Changes {
    /// What follows from a swept key changes at every point, so only its first change of each effect is listed.
    pub(super) fn kernel(&mut self, sides: [Option<&UserKernel>; 2], is_same_point: bool, has_limit: bool) {
        let known = self.list.len();
        self.kernel_at_point(sides, is_same_point, has_limit);
        for change in self.list.split_off(known) {
            let mut of_entry = self.list.iter().rev().take_while(|listed| listed.entry == change.entry);
            if !of_entry.any(|listed| (&listed.what, listed.effect) == (&change.what, change.effect)) {
                self.list.push(change);
            }
        }
    }

    /// Of a point that is new, only what checks it is compared.
    fn kernel_at_point(&mut self, sides: [Option<&UserKernel>; 2], is_same_point: bool, has_limit: bool) {
        let Some(UserKernel { code: _, launch: _, defines: _, args: _, reference: _, bytes: _, flops: _ }) =
            sides[1].or(sides[0])
        else {
            return;
        };
        let references = sides.map(|side| side?.reference.as_ref());
        let effect = match references {
            [Some(_), _] => Effect::Loosened,
            _ => Effect::Executes,
        };
        let identities = references.map(|side| side.map(reference));
        self.marked("reference", identities.each_ref().map(Option::as_ref), String::clone, Some(effect));

        let args = sides.map(|side| side.into_iter().flat_map(|kernel| &kernel.args).map(|arg| (&arg.name, arg)));
        let [old, new] = args;
        let args = paired(old, new);
        for (name, pair) in args.iter().filter(|_| references.iter().all(Option::is_some)) {
            let tolerance = |arg: &KernelArg| match &arg.kind {
                ArgKind::Buffer(buffer) => Some(buffer.tolerance).filter(|_| buffer.is_output()),
                ArgKind::Scalar(_) => None,
            };
            if let [Some(old), Some(new)] = pair.map(|arg| tolerance(arg?)) {
                let effect = if new.rel > old.rel || new.abs > old.abs { Effect::Loosened } else { Effect::Tightened };
                self.marked(
                    &format!("tolerance of {name}"),
                    [Some(&old), Some(&new)],
                    Tolerance::to_string,
                    Some(effect),
                );
            }
        }
        if !is_same_point {
            return;
        }
        self.marked("source", sides.map(|side| side.map(|it| &it.code)), code, Some(Effect::Executes));
        self.marked("launch", sides.map(|side| side.map(|it| &it.launch)), launch, None);
        let shapes =
            references.map(|side| if let Reference::Kernel { launch, .. } = side? { Some(launch) } else { None });
        self.marked("launch of the reference", shapes, launch, loosened_if(shapes.iter().all(Option::is_some)));
        let [old, new] = sides.map(|side| side.into_iter().flat_map(|kernel| &kernel.defines));
        for (name, values) in paired(old, new) {
            self.marked(&format!("define {name}"), values, String::clone, None);
        }
        let [old, new] = sides.map(|side| Vec::from_iter(side.iter().flat_map(|it| &it.args).map(|arg| &arg.name)));
        self.order("order of the args", &old, &new);
        for (name, pair) in args {
            let effect =
                matches!(pair, [Some(old), Some(new)] if is_checked_less(old, new)).then_some(Effect::Loosened);
            let [old, new] = pair.map(|side| side.map(arg));
            self.marked(&format!("arg {name}"), [old.as_ref(), new.as_ref()], String::clone, effect);
        }
        // They multiply the rates that a limit judges.
        let effect = loosened_if(sides[0].is_some() && (has_limit || self.has_gate));
        self.marked("bytes", sides.map(|side| side?.bytes.as_ref()), u64::to_string, effect);
        let flops = |Flops { count, format }: &Flops| format!("{count} in {format}");
        self.marked("flops", sides.map(|side| side?.flops.as_ref()), flops, effect);
    }
}
