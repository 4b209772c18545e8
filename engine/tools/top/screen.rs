//! The terminal in full-screen mode. Dropping this restores it, and so does a panic.

use std::io;
use std::mem::ManuallyDrop;

use ratatui::{DefaultTerminal, Frame};
use signal_hook::consts::SIGTSTP;

/// ratatui's own `Drop` panics on a terminal that has hung up, since it prints its failure there.
pub struct Screen(ManuallyDrop<DefaultTerminal>);

impl Screen {
    pub fn open() -> io::Result<Self> {
        let terminal = ratatui::try_init().inspect_err(|_| _ = ratatui::try_restore())?;
        Ok(Self(ManuallyDrop::new(terminal)))
    }

    pub fn draw(&mut self, render: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.0.draw(render).map(drop)
    }

    /// Makes the next frame repaint every cell.
    pub fn redraw_all(&mut self) -> io::Result<()> {
        let area = self.0.size()?.into();
        self.0.resize(area)
    }

    /// Stops this process as Ctrl-Z does, with the terminal restored meanwhile.
    pub fn suspend(&mut self) -> io::Result<()> {
        self.restore();
        signal_hook::low_level::raise(SIGTSTP)?;
        *self.0 = ratatui::try_init()?;
        Ok(())
    }

    fn restore(&mut self) {
        let _ = ratatui::try_restore();
        let _ = self.0.show_cursor();
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.restore();
    }
}
