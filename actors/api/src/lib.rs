//! The Rust API: builds, checks, starts, resumes and adopts forkcast jobs. `docs/rust-api.md` has an example.
//!
//! - `launch`: turns a request into a running job.
//! - `cancel`, `adoption`: act on a job from another process.

mod adoption;
mod cancel;
mod launch;

pub use adoption::{AdoptError, AdoptionReport, adopt_run, select_run_to_adopt};
pub use cancel::cancel_job;
pub use forkcast_engine::{JobControl, JobHandle, STOP_TIMEOUT};
pub use forkcast_pipeline::SourceFileMap;
pub use forkcast_report::{JobResult, RunResult};
pub use forkcast_services::{Artifacts, EventObserver, Gates, Handler, Interviewer, Options, Task, TextObserver};
pub use launch::{check_score_secrets, *};
