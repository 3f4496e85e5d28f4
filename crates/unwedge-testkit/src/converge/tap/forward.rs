//! Passes requests on, and answers back.

use std::{convert::Infallible, future::pending, net::SocketAddr, sync::Arc};

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, stream, stream::FuturesUnordered};
use http::{Method, Request, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use reqwest::Url;
use tokio::{net::TcpListener, sync::mpsc};

use super::{Effect, Traffic, watches};
use crate::converge::place::Place;

type Body = UnsyncBoxBody<Bytes, Infallible>;

#[derive(Clone)]
pub(super) struct Forwarder {
    pub http: reqwest::Client,
    pub server: SocketAddr,
    pub traffic: Arc<Mutex<Traffic>>,
}

impl Forwarder {
    pub async fn accept(self, listener: TcpListener) {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(_) = connections.next() => {}
                Ok((socket, _)) = listener.accept() => {
                    socket.set_nodelay(true).ok();
                    let forwarder = self.clone();
                    let service = service_fn(move |request| forwarder.clone().answer(request));
                    connections.push(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
                }
                else => {}
            }
        }
    }

    async fn answer(self, request: Request<Incoming>) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        self.stall_if_cut_off().await;
        self.traffic.lock().in_flight += 1;
        // Apart, so that a write is noted even if the operator dies before its answer.
        let forwarder = self.clone();
        let exchange = tokio::spawn(async move {
            let answer = forwarder.exchange(request).await;
            forwarder.traffic.lock().in_flight -= 1;
            answer
        });
        let answer = exchange.await?;
        self.stall_if_cut_off().await;
        answer
    }

    async fn stall_if_cut_off(&self) {
        if self.traffic.lock().is_cut_off {
            pending().await
        }
    }

    async fn exchange(&self, request: Request<Bytes>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        let url =
            Url::parse(&format!("https://{}{}", self.server, head.uri.path_and_query().map_or("/", |it| it.as_str())))?;
        let param =
            |name: &str| url.query_pairs().find(|(key, value)| key == name && !value.is_empty()).map(|(_, it)| it);
        for name in [header::HOST, header::ACCEPT_ENCODING, header::TRANSFER_ENCODING] {
            head.headers.remove(name);
        }
        let upstream =
            self.http.request(head.method.clone(), url.clone()).headers(head.headers).body(body).send().await?;
        let (status, mut response) = (upstream.status(), Response::new(Body::default()));
        (*response.status_mut(), *response.headers_mut()) = (status, upstream.headers().clone());
        response.headers_mut().remove(header::TRANSFER_ENCODING);

        let place = Place::parse(url.path()).filter(|_| status.is_success());
        if let Some(place) = place.clone().filter(|_| matches!(param("watch").as_deref(), Some("1" | "true"))) {
            let (sender, mut lines) = mpsc::unbounded_channel();
            let is_selective = param("labelSelector").or(param("fieldSelector")).is_some();
            let from = param("resourceVersion").and_then(|version| version.parse().ok()).filter(|_| !is_selective);
            watches::follow(&self.traffic, place, from, upstream, sender);
            let frames = stream::poll_fn(move |cx| lines.poll_recv(cx)).map(|line| Ok(Frame::data(line)));
            return Ok(response.map(|_| StreamBody::new(frames).boxed_unsync()));
        }

        let answer = upstream.bytes().await?;
        let is_write = ![Method::GET, Method::HEAD].contains(&head.method) && param("dryRun").is_none();
        if let Some(place) = place.filter(|place| is_write && !place.is_incidental()) {
            let effect = match (head.method, status, &place.subresource) {
                (Method::DELETE, ..) => Effect::Delete,
                (_, StatusCode::CREATED, None) => Effect::Create,
                _ => Effect::Update,
            };
            self.traffic.lock().note_write(place, effect, &serde_json::from_slice(&answer).unwrap_or_default());
        }
        Ok(response.map(|_| Full::new(answer).boxed_unsync()))
    }
}
