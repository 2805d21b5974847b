//! Forms. The script posts each as JSON to the API route in its `data-post`.
//!
//! - `launch` and `program` start jobs. `control` cancels and resumes them. `gate` answers their questions.
//! - `environment`: the user's consent to the server's environment variables.

mod control;
mod environment;
mod gate;
mod launch;
mod program;

pub use control::{render_job_controls, render_resume_form};
pub use gate::render_gate_form;
pub use launch::{ForkSource, render_fork_form, render_run_form};
use maud::{Html, html};
pub use program::{render_bisect_form, render_reply_form};

/// Renders the element in which the script shows why a form's request failed.
pub fn render_error_placeholder() -> Html {
    html! { .notice.fail.form-error role="alert" {} }
}
