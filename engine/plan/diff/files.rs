//! The changes to the files that a plan names: templates, kernels and scripts.

use super::{Change, Changes, Effect, paired};
use crate::base::model::{ReportFile, SourceFile, Sources};

/// The change to a file that `entry` runs or reads. A side is `None` where there is no such file.
pub fn file_change(entry: Option<&str>, what: &str, sides: [Option<&SourceFile>; 2], effect: Effect) -> Option<Change> {
    let mut changes = Changes { entry: entry.map(str::to_owned), ..Changes::default() };
    changes.file(what, sides);
    // The plan still names a file that is gone, so a reviewer must see that too.
    changes.list.pop().map(|change| Change { effect: Some(effect), ..change })
}

/// The number of the first line that differs, and each side's lines from there to the last that does.
fn changed_lines(old: &str, new: &str) -> (usize, [String; 2]) {
    let [before, after] = [old, new].map(|text| text.split('\n').collect::<Vec<_>>());
    let head = before.iter().zip(&after).take_while(|(one, other)| one == other).count();
    let tail =
        before[head..].iter().rev().zip(after[head..].iter().rev()).take_while(|(one, other)| one == other).count();
    (head + 1, [before, after].map(|lines| lines[head..lines.len() - tail].join("\n")))
}

impl Changes {
    pub(super) fn sources(&mut self, old: &Sources, new: &Sources) {
        for (path, sides) in paired(old, new) {
            self.file(&format!("the text of {path}"), sides);
        }
    }

    fn file(&mut self, what: &str, sides: [Option<&SourceFile>; 2]) {
        match sides {
            [Some(SourceFile::Text(old)), Some(SourceFile::Text(new))] if old != new => {
                let (line, sides) = changed_lines(old, new);
                let [old, new] = sides.map(|lines| Some(format!("line {line}: {lines}")));
                self.push(what, old, new, Some(Effect::Executes));
            }
            _ => self.marked(what, sides, SourceFile::identity, Some(Effect::Executes)),
        }
    }

    pub(super) fn report(&mut self, file: &str, sides: [Option<&ReportFile>; 2]) {
        let template = sides.map(|side| side.map(|ReportFile { file: _, template, source: _, parts: _ }| template));
        self.marked(&format!("report {file}: template"), template, ToString::to_string, Some(Effect::Executes));
        let [Some(old), Some(new)] = sides else { return };
        self.template(&format!("report {file}: template {}", new.template), &old.source, &new.source);
        for (name, texts) in paired(&old.parts, &new.parts) {
            let what = format!("report {file}: included template {name}");
            match texts {
                [Some(old), Some(new)] => self.template(&what, old, new),
                _ => self.marked(&what, texts, String::clone, Some(Effect::Executes)),
            }
        }
    }

    fn template(&mut self, what: &str, old: &str, new: &str) {
        if old != new {
            let (line, [old, new]) = changed_lines(old, new);
            self.push(&format!("{what} from line {line}"), Some(old), Some(new), Some(Effect::Executes));
        }
    }
}
