//! Answers one request of a program.

use std::io;

use axum::{
    body::Body,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use bytes::Bytes;
use forkcast_core::{Api, ErrorCode};
use tokio::sync::{mpsc, oneshot};

use crate::response::RecordedResponse;

/// The connection on which a program waits for its response. If it is dropped, the program gets a 502.
#[derive(Debug)]
pub struct Responder {
    pub(crate) api: Api,
    pub(crate) sender: oneshot::Sender<Response>,
}

impl Responder {
    /// Sends a stored or translated response at once.
    pub fn send_response(self, response: &RecordedResponse) {
        _ = self.sender.send(build_http_response(self.api, response));
    }

    /// Sends an error in the program's protocol.
    pub fn send_error(self, status: u16, code: &str, message: &str) {
        let response = RecordedResponse::from_error(self.api, status, code, message);
        self.send_response(&response);
    }

    /// Whether the program has closed the connection.
    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// Returns when the program has closed the connection.
    pub async fn wait_until_closed(&mut self) {
        self.sender.closed().await;
    }

    /// Sends the status and headers, and returns the sender of the body.
    pub(crate) fn start_stream(self, status: u16, headers: HeaderMap) -> BodySender {
        let (sender, body) = create_body_channel();
        _ = self.sender.send(assemble_response(status, headers, body));
        sender
    }
}

pub(crate) fn build_http_response(api: Api, response: &RecordedResponse) -> Response {
    match response.get_body() {
        Ok(bytes) => {
            assemble_response(response.get_status(), response.get_headers(), build_body(bytes, response.is_broken))
        }
        Err(error) => {
            build_http_response(api, &RecordedResponse::from_error(api, 400, error.error_code(), &error.to_string()))
        }
    }
}

pub(crate) fn assemble_response(status: u16, headers: HeaderMap, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    *response.headers_mut() = headers;
    response
}

/// Builds a body of `bytes`. If `is_broken`, the connection fails after them.
pub(crate) fn build_body(bytes: Bytes, is_broken: bool) -> Body {
    if !is_broken {
        return bytes.into();
    }
    let (sender, body) = create_body_channel();
    sender.send_chunk(bytes);
    body
}

/// Sends a body in chunks. If it is dropped before [`Self::end_body`], the connection fails.
#[derive(Debug)]
pub(crate) struct BodySender(mpsc::UnboundedSender<Option<Bytes>>);

impl BodySender {
    pub fn send_chunk(&self, chunk: Bytes) {
        if !chunk.is_empty() {
            _ = self.0.send(Some(chunk));
        }
    }

    /// Whether the program has closed the connection.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    pub fn end_body(self) {
        _ = self.0.send(None);
    }
}

/// The channel is unbounded so that a slow program never delays a billed call. The relay limits a body's size.
fn create_body_channel() -> (BodySender, Body) {
    let (sender, receiver) = mpsc::unbounded_channel::<Option<Bytes>>();
    let chunks = futures::stream::unfold(receiver, |mut receiver| async move {
        let chunk = match receiver.recv().await {
            Some(chunk) => Ok(chunk?),
            None => {
                // hyper discards unwritten chunks on an error, and writes them when the body is pending.
                tokio::task::yield_now().await;
                Err(io::Error::from(io::ErrorKind::ConnectionAborted))
            }
        };
        Some((chunk, receiver))
    });
    (BodySender(sender), Body::from_stream(chunks))
}
