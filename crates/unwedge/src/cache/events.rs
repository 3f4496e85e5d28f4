//! The events of an open watch.

use kube::core::Status;

use super::wire::{Event, EventType, Lines};
use crate::client::{Body, Fault};

pub(super) struct Events {
    pub body: Body,
    lines: Lines,
}

impl Events {
    pub fn new(body: Body) -> Self {
        Self { body, lines: Lines::default() }
    }

    pub fn advance(&mut self) {
        self.lines.advance();
    }

    /// The next event's line, or none at the end. Nothing is lost if this is cancelled.
    pub async fn peek(&mut self) -> Result<Option<&[u8]>, Fault> {
        while self.lines.peek().is_none() {
            let Some(bytes) = self.body.chunk().await? else { return Ok(None) };
            self.lines.feed(&bytes).map_err(|error| Fault::malformed(&error))?;
        }
        Ok(self.lines.peek())
    }
}

pub(super) fn parse(line: &[u8]) -> Result<Event<'_>, Fault> {
    let event = Event::read(line).map_err(|error| Fault::malformed(&error))?;
    if event.r#type != EventType::Error {
        return Ok(event);
    }
    #[derive(serde::Deserialize)]
    struct Refusal {
        object: Status,
    }
    let refusal: Refusal = serde_json::from_slice(line).map_err(|error| Fault::malformed(&error))?;
    Err(Fault::of_status(refusal.object))
}
