use std::time::Duration;

use crate::error::{Error, Result};

/// How a pass ended, when it did not end with an [`Error`].
///
/// Success means finished. A pass that cannot finish yet says what it is [waiting](Outcome::waiting) for.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "an outcome counts only if the pass returns it: write `return Ok(..)`"]
pub enum Outcome {
    /// All is as it should be. The next pass comes when the object, or something that this pass read, changes.
    Done,
    /// Done, and look again after this long even if nothing changes. That time stands until another pass finishes.
    Again(Duration),
    /// See [`Outcome::waiting`].
    Waiting(Wait),
}

/// What a pass is waiting for. Made by [`Outcome::waiting`].
#[derive(Debug)]
pub struct Wait(Error);

impl Outcome {
    /// The work is unfinished, and this is why. It shows in logs, metrics and `/statusz` for as long as it lasts.
    ///
    /// The pass runs again as soon as something that it read changes. In case it waits for something outside the
    /// cluster, it is also retried at the pace of an error. `reason` is one word in UpperCamelCase.
    ///
    /// ```
    /// # let name = "welcome";
    /// let outcome = unwedge::Outcome::waiting("TemplateMissing", format!("there is no ConfigMap {name}"));
    /// ```
    #[track_caller]
    pub fn waiting(reason: &'static str, message: impl Into<String>) -> Self {
        Self::Waiting(Wait(Error::new(message.into()).reason(reason).waiting()))
    }

    /// Inside the framework, waiting is one more way of being stuck.
    pub(super) fn into_result(self) -> Result<Self> {
        if let Self::Waiting(Wait(error)) = self { Err(error) } else { Ok(self) }
    }
}
