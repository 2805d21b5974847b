//! How the server sends a response's bytes.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DeliveryMode {
    Stream,
    InterruptedStream,
    Json,
}
