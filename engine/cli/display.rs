//! A run as it goes, on stderr: a bar with the time left on a terminal, and a line for each measurement elsewhere.

use std::io::{self, IsTerminal};

use indicatif::{ProgressBar, ProgressStyle};

use super::output;
use crate::base::model::{StepKind, StepStatus};
use crate::base::units::{counted, format_seconds, printable};
use crate::results::record::StepState;
use crate::run::runner::{Notice, Progress};

const BAR_UNITS: f64 = 1000.0;

#[derive(Default)]
pub struct Display {
    bar: Option<ProgressBar>,
}

fn wants_bar() -> bool {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    io::stderr().is_terminal() && set("NO_COLOR").is_none() && set("TERM").is_some_and(|term| term != "dumb")
}

fn time_left(progress: Progress) -> String {
    format_seconds(progress.left_s.ceil().max(1.0))
}

/// A reason may end with the last lines that a program printed.
fn printable_lines(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

impl Display {
    pub fn show(&mut self, notice: Notice) {
        match notice {
            Notice::Device { device, why } => {
                let why = why.map(|why| format!("auto: {why}\n")).unwrap_or_default();
                self.say(&format!("{why}device: {} (backend {})", printable(&device.name), device.backend));
            }
            Notice::Note(text) => self.say(&format!("note: {}", printable(text))),
            Notice::Warning(text) => self.say(&format!("warning: {}", printable(text))),
            Notice::Started { dir, progress } => {
                let steps = counted(progress.steps - progress.steps_done, "step");
                self.say(&format!("{steps}, about {}, into {}", time_left(progress), printable(dir.as_str())));
                let style =
                    ProgressStyle::with_template("[{bar:24}] {prefix}  {wide_msg}").ok().filter(|_| wants_bar());
                self.bar =
                    style.map(|style| ProgressBar::new(BAR_UNITS as u64).with_style(style.progress_chars("=> ")));
            }
            Notice::StepStarted(state) => {
                self.bar.iter().for_each(|bar| bar.set_message(printable(&state.step.id).to_string()));
            }
            Notice::StepEnded(state, progress) => self.step_ended(state, progress),
            Notice::Progress(progress) => {
                if let Some(bar) = &self.bar {
                    bar.set_prefix(format!("{}/{}  {} left", progress.steps_done, progress.steps, time_left(progress)));
                    let share = progress.elapsed_s / (progress.elapsed_s + progress.left_s.max(1.0));
                    bar.set_position((share * BAR_UNITS) as u64);
                }
            }
        }
    }

    fn step_ended(&self, state: &StepState, progress: Progress) {
        let measures = state.step.kind == StepKind::Probe;
        let Some(status) = state.status else { return };
        let worth_a_line = match status {
            StepStatus::Ok => measures && self.bar.is_none(),
            StepStatus::Skipped | StepStatus::Unsupported => measures,
            _ => true,
        };
        if worth_a_line {
            let end = match (&state.reason, state.duration_s) {
                (Some(reason), _) => format!(": {reason}"),
                (None, took_s) => format!(" in {}", format_seconds(took_s.unwrap_or(0.0))),
            };
            let line = format!("{} {status}{end}", state.step.id);
            self.say(&format!("[{}/{}] {}", progress.steps_done, progress.steps, printable_lines(&line)));
        }
    }

    fn say(&self, text: &str) {
        match &self.bar {
            Some(bar) => bar.suspend(|| output::progress(text)),
            None => output::progress(text),
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reason_keeps_its_lines_and_no_other_control() {
        assert_eq!(super::printable_lines("ended:\n  a\rb"), "ended:\n  a\\rb");
    }
}
