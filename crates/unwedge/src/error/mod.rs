//! The one error type: a chain of causes, and the line where it arose.

mod render;

use std::{borrow::Cow, error::Error as StdError, fmt, panic::Location, time::Duration};

pub(crate) use render::{chain, clipped, sources, without_values};

use crate::status::State;

pub(crate) type BoxError = Box<dyn StdError + Send + Sync>;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The reasons that the framework gives. Authors add their own words.
pub(crate) mod reason {
    pub const UNREACHABLE: &str = "Unreachable";
    pub const UNAUTHORIZED: &str = "Unauthorized";
    pub const FORBIDDEN: &str = "Forbidden";
    pub const TYPE_MISSING: &str = "TypeMissing";
    pub const THROTTLED: &str = "Throttled";
    pub const UNDECODABLE: &str = "Undecodable";
    pub const PANICKED: &str = "Panicked";
    pub const TIMED_OUT: &str = "TimedOut";
    pub const HOT_LOOP: &str = "HotLoop";
    pub const FAILED: &str = "Failed";
    pub const NOT_SYNCED: &str = "NotSynced";
    pub const NOT_WATCHED: &str = "NotWatched";
    pub const NOT_OURS: &str = "NotOurs";
    pub const NOT_OWNER: &str = "NotOwner";
    pub const HOLDER_SILENT: &str = "HolderSilent";
    pub const CHILD_DELETING: &str = "ChildDeleting";
    pub const NOT_READY: &str = "NotReady";
    pub const FINALIZING: &str = "Finalizing";
    pub const DELETION_OVERDUE: &str = "DeletionOverdue";

    /// These are the server's own state, and say nothing about an object.
    pub const OF_THE_SERVER: [&str; 3] = [UNREACHABLE, UNAUTHORIZED, THROTTLED];
}

/// A place in the source.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Origin {
    pub file: Cow<'static, str>,
    pub line: u32,
}

impl Origin {
    #[track_caller]
    pub fn caller() -> Self {
        let location = Location::caller();
        Self { file: location.file().into(), line: location.line() }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Why a pass or a task failed.
///
/// A plain `?` makes one from any error, and records its own file and line. It is retried until it goes away, unless
/// it is [permanent](Error::permanent).
///
/// ```
/// use unwedge::{Error, ErrorContext, Result};
///
/// fn port(text: &str) -> Result<u16> {
///     let port = text.parse().context("spec.port is not a port")?;
///     if port < 1024 {
///         return Err(Error::new("spec.port is privileged").reason("BadPort").fix("use 1024 or more").permanent());
///     }
///     Ok(port)
/// }
///
/// assert_eq!(port("http").unwrap_err().to_string(), "spec.port is not a port: invalid digit found in string");
/// ```
pub struct Error(pub(crate) Box<Details>);

pub(crate) struct Details {
    pub source: BoxError,
    /// Innermost first.
    pub context: Vec<String>,
    pub origin: Option<Origin>,
    pub state: State,
    pub reason: Option<&'static str>,
    pub fix: Option<String>,
    pub retry: Retry,
}

/// What the cause of an error says about trying again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry {
    /// Nothing is known.
    Paced,
    /// The server asked for this pause.
    After(Duration),
    /// Someone else wrote first, which is routine unless it keeps happening.
    Conflict,
    /// Only a change that the pass has subscribed to can help.
    OnChange,
    /// The same, or this much time.
    OnChangeOr(Duration),
}

impl Error {
    /// An error from a message, or from any other error.
    #[track_caller]
    pub fn new(source: impl Into<BoxError>) -> Self {
        Self::internal(source).at(Origin::caller())
    }

    /// Stops the retries: the object is looked at again when it, or something that its pass read, changes. The
    /// problem stays visible until then.
    #[must_use]
    pub fn permanent(mut self) -> Self {
        self.0.state = State::Failed;
        self.retry(Retry::OnChange)
    }

    /// Gives the reason: one word in UpperCamelCase, for logs, metrics and `/statusz`. The default is the class of an
    /// API error, such as `Forbidden`, and otherwise `Failed`.
    #[must_use]
    pub fn reason(mut self, reason: &'static str) -> Self {
        self.0.reason = Some(reason);
        self
    }

    /// Tells the person on call what to do about it.
    #[must_use]
    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.0.fix = Some(fix.into());
        self
    }

    /// An error with no origin: a line of the framework would tell the author nothing.
    pub(crate) fn internal(source: impl Into<BoxError>) -> Self {
        Self(Box::new(Details {
            source: source.into(),
            context: Vec::new(),
            origin: None,
            state: State::Failing,
            reason: None,
            fix: None,
            retry: Retry::Paced,
        }))
    }

    pub(crate) fn at(mut self, origin: Origin) -> Self {
        self.0.origin = Some(origin);
        self
    }

    pub(crate) fn or_at(mut self, origin: Origin) -> Self {
        self.0.origin.get_or_insert(origin);
        self
    }

    pub(crate) fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.context.push(context.to_string());
        self
    }

    pub(crate) fn waiting(mut self) -> Self {
        self.0.state = State::Waiting;
        self
    }

    pub(crate) fn retry(mut self, retry: Retry) -> Self {
        self.0.retry = retry;
        self
    }

    /// Its [reason](Self::reason). Errors of handles have their class, such as `Forbidden` or `NotSynced`.
    pub fn reason_word(&self) -> &'static str {
        self.0.reason.unwrap_or(reason::FAILED)
    }

    /// Whether a write found another version than was read. The pass then runs again, and nobody need hear of it.
    pub fn is_lost_race(&self) -> bool {
        self.0.retry == Retry::Conflict
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        sources(&*self.0.source)
    }
}

impl<E: Into<BoxError>> From<E> for Error {
    #[track_caller]
    fn from(source: E) -> Self {
        Self::new(source)
    }
}

impl fmt::Display for Error {
    /// Prints the whole chain of causes on one line, outermost first.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for context in self.0.context.iter().rev() {
            write!(f, "{context}: ")?;
        }
        f.write_str(&chain(&*self.0.source))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")?;
        self.0.origin.iter().try_for_each(|origin| write!(f, " (at {origin})"))
    }
}

/// Says what was being done when something failed, or what a `None` means. See [`Error`] for an example.
pub trait ErrorContext<T> {
    /// Puts `context` at the front of the chain of causes. An [`Error`] keeps the origin that it has.
    #[track_caller]
    fn context(self, context: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Error>> ErrorContext<T> for Result<T, E> {
    fn context(self, context: impl fmt::Display) -> Result<T> {
        // Not `map_err`: a closure would hide the caller's line.
        match self {
            Ok(value) => Ok(value),
            Err(error) => Err(error.into().within(context)),
        }
    }
}

impl<T> ErrorContext<T> for Option<T> {
    fn context(self, context: impl fmt::Display) -> Result<T> {
        match self {
            Some(value) => Ok(value),
            None => Err(Error::new(context.to_string())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line_of(error: Error) -> u32 {
        let origin = error.0.origin.unwrap();
        assert_eq!(origin.file, file!());
        origin.line
    }

    #[tokio::test]
    async fn a_question_mark_records_its_own_line() {
        async fn parse() -> Result<u8> {
            Ok("x".parse::<u8>()?)
        }
        assert_eq!(line_of(parse().await.unwrap_err()), line!() - 2);
    }

    #[test]
    fn context_records_the_first_line_and_keeps_it() {
        let inner = "x".parse::<u8>().context("inner");
        let error = inner.context("outer").unwrap_err();
        assert_eq!(error.to_string(), "outer: inner: invalid digit found in string");
        assert_eq!(line_of(error), line!() - 3);
        assert_eq!(line_of(None::<u8>.context("absent").unwrap_err()), line!());
    }
}
