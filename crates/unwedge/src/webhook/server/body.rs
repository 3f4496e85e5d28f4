//! The bodies of calls and of answers.

use std::{
    pin::Pin,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream::BoxStream};
use http::StatusCode;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::Answer;
use crate::error::{BoxError, Result};

/// Of all calls together.
const MAX_HELD_BYTES: usize = 128 << 20;

/// The body of an [`ApiHandler`](crate::webhook::ApiHandler)'s answer: a `String`, a `Vec<u8>`, or a stream.
pub struct Body(Content);

enum Content {
    Whole(Option<Bytes>),
    Stream(BoxStream<'static, Result<Vec<u8>>>),
}

impl Body {
    /// Sends each piece as it comes, as for a watch. An error breaks the connection off.
    pub fn stream(pieces: impl Stream<Item = Result<Vec<u8>>> + Send + 'static) -> Self {
        Self(Content::Stream(pieces.boxed()))
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Content::Whole(Some(bytes.into())))
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match &mut self.get_mut().0 {
            Content::Whole(bytes) => Poll::Ready(bytes.take().map(|bytes| Ok(Frame::data(bytes)))),
            Content::Stream(pieces) => {
                pieces.poll_next_unpin(cx).map_ok(|piece| Frame::data(piece.into())).map_err(|error| {
                    tracing::warn!(error = format!("{error:?}"), "a streamed answer broke off");
                    error.to_string().into()
                })
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Content::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Content::Stream(_) => SizeHint::new(),
        }
    }
}

/// One call's share of the bytes that the server holds. It grows as they arrive, so that a mere claim takes none.
pub(super) struct Share<'a> {
    held: &'a AtomicUsize,
    own: usize,
}

impl<'a> Share<'a> {
    pub fn of(held: &'a AtomicUsize) -> Self {
        Self { held, own: 0 }
    }

    pub async fn read(&mut self, mut body: Incoming, limit: usize) -> Result<Bytes, Answer> {
        let too_large = || Answer::refusal(StatusCode::PAYLOAD_TOO_LARGE, &format!("the limit is {} MiB", limit >> 20));
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let mut whole = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Answer::refusal(StatusCode::BAD_REQUEST, "the body broke off"))?;
            let piece = frame.into_data().unwrap_or_default();
            self.own += piece.len();
            let others = self.held.fetch_add(piece.len(), Relaxed);
            if self.own > limit {
                return Err(too_large());
            } else if others + piece.len() > MAX_HELD_BYTES {
                return Err(Answer::refusal(StatusCode::SERVICE_UNAVAILABLE, "too many large calls at once"));
            } else if whole.is_empty() && body.is_end_stream() {
                return Ok(piece);
            }
            whole.extend_from_slice(&piece);
        }
        Ok(whole.into())
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.held.fetch_sub(self.own, Relaxed);
    }
}
