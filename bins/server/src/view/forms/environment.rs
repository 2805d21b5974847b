//! Asks for consent before a job's work continues with other environment variables.

use forkcast_journal::{EnvironmentDifference, JobDir};
use maud::{Html, html};

/// Renders how the server's variables differ from those of the job in `dir`, if they do, and a checkbox that the form
/// requires. With `field_name`, the form also sends the checkbox.
pub(super) fn render_environment_consent(dir: &JobDir, field_name: Option<&str>) -> Html {
    let Some(difference) = dir.compare_environment() else { return Html::default() };
    html! {
        .notice.environment #environment {
            @match &difference {
                EnvironmentDifference::Unknown => {
                    b { "This job has no record of its environment variables, so the server's may differ." }
                }
                EnvironmentDifference::Variables { missing, changed, added } => {
                    b { "This job ran with other environment variables than the server has." }
                    dl.fields {
                        (render_names("The server lacks", missing))
                        (render_names("Values differ for", changed))
                        (render_names("Only the server has", added))
                    }
                }
            }
            p { "Commands and model calls would get the server's. To keep the job's, continue where it was started." }
            label.check { input type="checkbox" name=[field_name] required; " Use the server's environment" }
        }
    }
}

fn render_names(title: &str, names: &[String]) -> Html {
    html! { @if !names.is_empty() { dt { (title) } dd { @for name in names { code { (name) } " " } } } }
}
