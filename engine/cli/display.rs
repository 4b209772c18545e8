//! A run as it goes, on stderr: a bar with the time left on a terminal, and a line for each measurement elsewhere.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, PoisonError};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle, TermLike};

use super::output;
use crate::base::model::StepStatus;
use crate::base::units::{counted, format_seconds, printable};
use crate::results::record::StepState;
use crate::run::runner::{Notice, Progress};

const BAR_UNITS: f64 = 1000.0;
const BAR_DRAWS_PER_S: u8 = 20;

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
pub fn printable_lines(text: &str) -> String {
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
            Notice::Warning(text) => self.say(&format!("warning: {}", printable_lines(text))),
            Notice::Started { dir, progress } => {
                let steps = counted(progress.steps - progress.steps_done, "step");
                self.say(&format!("{steps}, about {}, into {}", time_left(progress), printable(dir.as_str())));
                let style =
                    ProgressStyle::with_template("[{bar:24}] {prefix}  {wide_msg}").ok().filter(|_| wants_bar());
                self.bar = style.map(|style| {
                    let target = ProgressDrawTarget::term_like_with_hz(Box::<BarTerminal>::default(), BAR_DRAWS_PER_S);
                    ProgressBar::with_draw_target(Some(BAR_UNITS as u64), target)
                        .with_style(style.progress_chars("=> "))
                });
            }
            Notice::StepStarted(state) => {
                self.bar.iter().for_each(|bar| bar.set_message(printable(&state.step.id).to_string()));
            }
            Notice::StepEnded(state, progress) => self.step_ended(state, progress),
            Notice::Progress(progress) => {
                // On a terminal that is paused, redrawing would only fill the queue.
                if let Some(bar) = self.bar.as_ref().filter(|_| !output::stderr_is_behind()) {
                    bar.set_prefix(format!("{}/{}  {} left", progress.steps_done, progress.steps, time_left(progress)));
                    let share = progress.elapsed_s / (progress.elapsed_s + progress.left_s.max(1.0));
                    bar.set_position((share * BAR_UNITS) as u64);
                }
            }
        }
    }

    fn step_ended(&self, state: &StepState, progress: Progress) {
        let measures = state.step.kind.measures();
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

/// Draws the bar through [`output`], so that it keeps its place among the lines, and a paused terminal blocks nothing.
#[derive(Debug, Default)]
struct BarTerminal {
    unflushed: Mutex<String>,
}

impl BarTerminal {
    /// In rows and columns.
    fn size() -> (u16, u16) {
        let size = rustix::termios::tcgetwinsize(io::stderr()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
        size.map_or((24, 80), |size| (size.ws_row, size.ws_col))
    }

    /// A terminal takes a count of 0 for 1.
    fn move_cursor(&self, count: usize, direction: char) -> io::Result<()> {
        if count == 0 { Ok(()) } else { self.write_str(&format!("\x1b[{count}{direction}")) }
    }
}

impl TermLike for BarTerminal {
    fn width(&self) -> u16 {
        Self::size().1
    }

    fn height(&self) -> u16 {
        Self::size().0
    }

    fn move_cursor_up(&self, count: usize) -> io::Result<()> {
        self.move_cursor(count, 'A')
    }

    fn move_cursor_down(&self, count: usize) -> io::Result<()> {
        self.move_cursor(count, 'B')
    }

    fn move_cursor_right(&self, count: usize) -> io::Result<()> {
        self.move_cursor(count, 'C')
    }

    fn move_cursor_left(&self, count: usize) -> io::Result<()> {
        self.move_cursor(count, 'D')
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(&format!("{text}\n"))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.unflushed.lock().unwrap_or_else(PoisonError::into_inner).push_str(text);
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        self.write_str("\r\x1b[2K")
    }

    fn flush(&self) -> io::Result<()> {
        output::to_stderr(&std::mem::take(&mut *self.unflushed.lock().unwrap_or_else(PoisonError::into_inner)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reason_keeps_its_lines_and_no_other_control() {
        assert_eq!(super::printable_lines("ended:\n  a\rb"), "ended:\n  a\\rb");
    }
}
