//! A response body that cannot be waited on for ever.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, Sleep};

use super::{
    Fault,
    connection::{Pulse, Seat},
    transport::Freshness,
};

const CALL: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Deadline {
    /// The whole answer within 30 s.
    Call,
    /// The whole answer within this time.
    Within(Duration),
    /// Any time, as long as it advances. The server gives up on a page after 60 s, and says why.
    List,
    /// The headers within 30 s, and the end within this time.
    Stream(Duration),
}

impl Deadline {
    pub(super) fn for_headers(self) -> Duration {
        match self {
            Self::Call | Self::Stream(_) => CALL,
            Self::Within(limit) => limit,
            Self::List => Duration::from_secs(65),
        }
    }
}

pub(crate) struct Body {
    inner: Incoming,
    deadline: Deadline,
    expiry: Instant,
    /// Made when the body first has to wait, which most never do.
    timer: Option<Pin<Box<Sleep>>>,
    pulse: Option<Pulse>,
    freshness: Freshness,
    _seat: Option<Seat>,
}

impl Body {
    pub(super) fn wrap(
        mut response: http::Response<Incoming>,
        deadline: Deadline,
        sent: Instant,
        freshness: Freshness,
    ) -> http::Response<Self> {
        let is_pinged = response.version() == http::Version::HTTP_2;
        let pulse = response.extensions_mut().remove().filter(|_| is_pinged);
        let _seat = response.extensions_mut().remove();
        let expiry = match deadline {
            Deadline::Call | Deadline::Within(_) => sent + deadline.for_headers(),
            Deadline::List => Instant::now() + CALL,
            Deadline::Stream(length) => Instant::now() + length,
        };
        response.map(|inner| Self { inner, deadline, expiry, timer: None, pulse, freshness, _seat })
    }

    /// Of its connection, if that is pinged.
    pub fn pulse(&self) -> Option<Pulse> {
        self.pulse.clone()
    }

    /// The next bytes, or none at the end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Fault> {
        Ok(self.frame().await.transpose()?.map(|frame| frame.into_data().unwrap_or_default()))
    }

    pub async fn bytes(self) -> Result<Bytes, Fault> {
        Ok(self.collect().await?.to_bytes())
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        let this = self.get_mut();
        if let Poll::Ready(frame) = Pin::new(&mut this.inner).poll_frame(cx) {
            if let Deadline::List = this.deadline {
                this.expiry = Instant::now() + CALL;
            }
            return Poll::Ready(frame.map(|frame| {
                frame.map_err(|error| match this.pulse.as_ref().is_some_and(Pulse::had_stopped) {
                    true => Fault::silence("the connection went silent and answered no ping"),
                    false => Fault::unreachable(&error),
                })
            }));
        }
        let timer = this.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(this.expiry)));
        if timer.deadline() != this.expiry {
            timer.as_mut().reset(this.expiry);
        }
        timer.as_mut().poll(cx).map(|()| {
            this.freshness.spoil();
            Some(Err(Fault::silence("the answer stopped before its end")))
        })
    }
}
