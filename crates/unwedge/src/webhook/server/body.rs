//! The bodies of calls and of answers.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream::BoxStream};
use http::StatusCode;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;

use super::Answer;
use crate::error::{BoxError, Result};

/// Of all calls together.
const MAX_HELD_BYTES: usize = 128 << 20;
/// A call of this size gets in even then, so that a few large ones cannot stop all admission.
const ALWAYS_FITS: usize = 64 << 10;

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
pub(super) struct Share {
    held: Arc<AtomicUsize>,
    own: usize,
}

impl Share {
    pub fn of(held: &Arc<AtomicUsize>) -> Self {
        Self { held: held.clone(), own: 0 }
    }

    /// Lasts until the answer is sent, since that may be as large as the call, and its caller slow to read it.
    pub fn pass_to(self, answer: &mut Answer) {
        struct Unsent {
            bytes: Bytes,
            _share: Share,
        }
        impl AsRef<[u8]> for Unsent {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        if let Content::Whole(whole) = &mut answer.response.body_mut().0
            && self.own > ALWAYS_FITS
        {
            *whole = whole.take().map(|bytes| Bytes::from_owner(Unsent { bytes, _share: self }));
        }
    }

    pub async fn read<B>(&mut self, mut body: B, limit: usize) -> Result<Bytes, Answer>
    where
        B: http_body::Body<Data = Bytes> + Unpin,
    {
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
            } else if self.own > ALWAYS_FITS && others + piece.len() > MAX_HELD_BYTES {
                return Err(Answer::refusal(StatusCode::SERVICE_UNAVAILABLE, "too many large calls at once"));
            } else if whole.is_empty() && body.is_end_stream() {
                return Ok(piece);
            }
            whole.extend_from_slice(&piece);
        }
        Ok(whole.into())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.held.fetch_sub(self.own, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use http_body_util::Full;

    use super::*;

    #[test]
    fn large_calls_share_a_limit_that_keeps_no_small_one_out() {
        let (held, bytes) = (Arc::default(), Bytes::from(vec![0; 1 << 20]));
        let call = |length| {
            let mut share = Share::of(&held);
            let read = share.read(Full::new(bytes.slice(..length)), usize::MAX).now_or_never().unwrap();
            read.map(|_| share).map_err(|refusal| refusal.response.status().as_u16())
        };
        let mut large: Vec<_> = (0..128).map(|_| call(1 << 20).unwrap()).collect();
        assert_eq!([ALWAYS_FITS + 1, ALWAYS_FITS].map(|length| call(length).err()), [Some(503), None]);
        let mut unsent = Answer::json(b"{}".into());
        large.remove(0).pass_to(&mut unsent);
        assert_eq!(call(1 << 20).err(), Some(503));
        drop(unsent);
        assert_eq!(call(1 << 20).err(), None);
        large.clear();
        assert_eq!(held.load(Relaxed), 0);
    }
}
