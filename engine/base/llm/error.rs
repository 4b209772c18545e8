//! Why a model cannot be read. Every message names the file, the cause and what to try.

use crate::base::units::printable;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file or the repository cannot be reached.
    #[error("cannot read {}: {}", printable(.file), printable(.cause))]
    Unreadable { file: String, cause: String },
    /// The header is cut short, or says what cannot be so.
    #[error("{} is damaged: {}. Download or convert it again", printable(.file), printable(.cause))]
    Damaged { file: String, cause: String },
    /// The header is whole, and the tensors that it lists are not.
    #[error(
        "{} is cut short: it has {size} bytes, and its tensors need {needed}. If it is a partial download, finish it",
        printable(.file)
    )]
    Incomplete { file: String, size: u64, needed: u64 },
    /// It is sound, but is no model that can be counted.
    #[error("{}: {}", printable(.file), printable(.cause))]
    Unsupported { file: String, cause: String },
    /// A folder or a repository has several models, and none or several of them were chosen.
    #[error(
        "{} has several models. Name one of these:{}",
        printable(.folder),
        .models.iter().map(|model| format!("\n  {}", printable(model))).collect::<String>()
    )]
    Several { folder: String, models: Vec<String> },
}

/// An [`Error`] that does not yet name its file.
#[derive(Debug)]
pub(super) enum Fault {
    Damaged(String),
    Unsupported(String),
    Other(Error),
}

impl Fault {
    pub fn of(self, file: String) -> Error {
        match self {
            Self::Damaged(cause) => Error::Damaged { file, cause },
            Self::Unsupported(cause) => Error::Unsupported { file, cause },
            Self::Other(error) => error,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// Returns [`Fault::Damaged`] with this message.
macro_rules! damaged {
    ($($message:tt)*) => { return Err(Fault::Damaged(format!($($message)*))) };
}

/// Returns [`Fault::Unsupported`] with this message.
macro_rules! unsupported {
    ($($message:tt)*) => { return Err(Fault::Unsupported(format!($($message)*))) };
}

pub(super) use {damaged, unsupported};
