use std::fmt;

/// Why a [`Once`](crate::Once) has no value to give.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error<E> {
    /// The initialiser returned this error. The next call tries again.
    Failed(E),
    /// The initialiser panicked with this message. The next call tries again.
    Panicked(String),
    /// The running initialiser is the caller, or is waiting for the caller.
    Reentered,
    /// The initialiser was running when this process was forked, so it will never finish here.
    Forked,
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(f),
            Self::Panicked(message) => write!(f, "its initialisation panicked: {message}"),
            Self::Reentered => f.write_str("it is needed by its own initialisation"),
            Self::Forked => f.write_str(
                "it was being initialised when this process was forked; \
                 fork before or after that, or spawn a new process instead",
            ),
        }
    }
}

impl<E: std::error::Error> std::error::Error for Error<E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Failed(error) => error.source(),
            _ => None,
        }
    }
}
