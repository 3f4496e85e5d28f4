//! Takes OTLP over HTTP on loopback, and keeps all that it is sent.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use anyhow::{Result, ensure};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value::Value},
    trace::v1::{ResourceSpans, Span},
};
use prost::Message;

pub struct Receiver {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mood {
    #[default]
    Accepts,
    Refuses,
    NeverAnswers,
}

#[derive(Default)]
pub struct State {
    pub mood: Mood,
    /// The request line and the headers of each request, in lower case.
    pub heads: Vec<String>,
    pub batches: Vec<ResourceSpans>,
}

impl Receiver {
    pub fn start() -> Result<Self> {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0")?, Arc::<Mutex<State>>::default());
        let receiver = Self { url: format!("http://{}", listener.local_addr()?), state: state.clone() };
        thread::spawn(move || {
            for (stream, state) in listener.incoming().flatten().zip(std::iter::repeat(state)) {
                thread::spawn(move || serve(&stream, &state));
            }
        });
        Ok(receiver)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn spans(&self) -> Vec<Span> {
        self.state().batches.iter().flat_map(|batch| &batch.scope_spans).flat_map(|it| it.spans.clone()).collect()
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(reader.read_line(&mut head)? > 0, "closed");
        }
        head.make_ascii_lowercase();
        let mut body = vec![0; header(&head, "content-length").unwrap_or("0").parse()?];
        reader.read_exact(&mut body)?;
        let is_export = head.starts_with("post /v1/traces ");
        let mut state = state.lock().unwrap();
        state.heads.push(head);
        let code = match state.mood {
            Mood::NeverAnswers => continue,
            Mood::Accepts if is_export => {
                state.batches.extend(ExportTraceServiceRequest::decode(&body[..])?.resource_spans);
                200
            }
            _ => 500,
        };
        write!(stream, "HTTP/1.1 {code} \r\ncontent-length: 0\r\n\r\n")?;
    }
}

pub fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

/// Empty if there is none.
pub fn attribute(attributes: &[KeyValue], key: &str) -> String {
    match attributes.iter().find(|it| it.key == key).and_then(|it| it.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        _ => String::new(),
    }
}
