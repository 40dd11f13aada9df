//! Why an operation failed, in terms that a caller can act on.

use std::fmt::Display;

use crate::store::StoreError;

/// An error may quote the caller, but not at any length.
const MAX_FIELD_CHARACTERS: usize = 100;
const MAX_DETAIL_CHARACTERS: usize = 500;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Malformed,
    Unauthorized,
    Forbidden,
    Absent,
    Changed,
    MethodNotAllowed,
    Timeout,
    Taken,
    TooLarge,
    UnsupportedType,
    Invalid,
    Limited,
    Unavailable,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub(crate) struct Error {
    pub(crate) kind: Kind,
    pub(crate) field: Option<String>,
    pub(crate) detail: String,
}

impl Error {
    pub(crate) fn new(kind: Kind, detail: impl Display) -> Self {
        Self { kind, field: None, detail: shortened(detail, MAX_DETAIL_CHARACTERS) }
    }

    /// `complaint` continues a sentence that starts with the field's name.
    pub(crate) fn at(kind: Kind, field: &str, complaint: impl Display) -> Self {
        let field = shortened(field, MAX_FIELD_CHARACTERS);
        Self { field: Some(field.clone()), ..Self::new(kind, format_args!("{field} {complaint}")) }
    }

    pub(crate) fn invalid(field: &str, complaint: impl Display) -> Self {
        Self::at(Kind::Invalid, field, complaint)
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::new(Kind::Unavailable, format_args!("the store is unavailable: {error}"))
    }
}

fn shortened(text: impl Display, characters: usize) -> String {
    text.to_string().chars().take(characters).collect()
}
