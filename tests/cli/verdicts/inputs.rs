//! A twin receives the input that the user intended, and only its own behaviour is scored.

mod conversations;
mod infrastructure;
mod parameters;
mod reasoning;
