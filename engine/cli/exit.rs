//! Exit codes, which users' scripts depend on.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Ok,
    /// A finding of severity `fail`.
    Failed,
    /// Bad usage, an invalid plan or input file, or output that cannot be written.
    Usage,
    /// Refused before starting.
    Refused,
    /// No usable backend, device or tool.
    Unavailable,
    Signal(u8),
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Ok => 0,
            Self::Failed => 1,
            Self::Usage => 2,
            Self::Refused => 3,
            Self::Unavailable => 4,
            Self::Signal(signal) => 128 + signal,
        }
    }

    pub fn failed_if(failed: bool) -> Self {
        if failed { Self::Failed } else { Self::Ok }
    }

    /// Ends the command with this code, and `message` on stderr.
    pub fn because(self, message: impl std::fmt::Display) -> Failure {
        Failure { exit: self, error: anyhow::anyhow!("{message}") }
    }
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub error: anyhow::Error,
}

impl Failure {
    /// Adds a sentence that says what to try.
    pub fn with_advice(self, advice: &str) -> Self {
        self.exit.because(format_args!("{:#}. {advice}", self.error))
    }
}

pub type Outcome = Result<Exit, Failure>;

pub trait OrExit<T> {
    fn or_exit(self, exit: Exit) -> Result<T, Failure>;
}

impl<T, E: Into<anyhow::Error>> OrExit<T> for Result<T, E> {
    fn or_exit(self, exit: Exit) -> Result<T, Failure> {
        self.map_err(|error| Failure { exit, error: error.into() })
    }
}
