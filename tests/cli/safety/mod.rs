//! Under default settings, users keep their files, their secrets and their budget.

mod files;
mod sandbox;
mod secrets;
mod spending;
