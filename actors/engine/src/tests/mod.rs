//! The fixture of all unit tests of actors, and the tests that need no private item.

pub mod fixture;
mod judge;
mod run;
