//! What an agent's shell and file tools can reach under default settings.
//!
//! Each test runs with both enforcement mechanisms, as root and as an ordinary user.
#![cfg(target_os = "linux")]

mod consent;
mod fixture;
mod network;
mod processes;
mod reads;
mod toolchains;
mod writes;
