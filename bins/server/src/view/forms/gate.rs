//! The form that answers one question.

use forkcast_journal::JobStatus;
use forkcast_report::OpenQuestion;
use maud::{Html, html};

use super::render_error_placeholder;
use crate::view::{ViewContext, components::*};

/// Renders `open` with a button for each choice. Its route names the question, so that it can answer no other.
pub fn render_gate_form(context: ViewContext, open: &OpenQuestion) -> Html {
    let question = &open.question;
    let route = format!("/pipelines/{}/questions/{}/answer", context.result.job, open.id);
    let is_stopped = context.result.status != JobStatus::Running;
    let resumes_job = is_stopped && context.job.dir.compare_environment().is_none();
    let resume_input = html! { @if resumes_job { input type="checkbox" name="resume" checked hidden; } };
    let mut fixed_choices = question.options.iter().filter(|choice| !choice.free_text).peekable();
    html! {
        .card.padded.question id={ "question-" (open.id) } {
            p.eyebrow {
                (render_badge("waiting")) " " (question.stage)
                @if let Some(run) = open.run.as_ref().filter(|_| context.result.runs.len() > 1) {
                    " in " a href=[open.run_id.and_then(|run_id| context.build_run_url(run_id))] { (run) }
                }
                @if resumes_job { " · an answer resumes the job" }
                @else if is_stopped { " · an answer is saved for when the job is resumed" }
            }
            h2 { (question.text) }
            @if let Some(subject) = &question.subject { .subject { (render_whole_text(subject)) } }
            @if fixed_choices.peek().is_some() { form data-post=(route) {
                @for choice in fixed_choices { button name="choice" value=(choice.key) { (choice.get_caption()) } }
                (render_error_placeholder())
                (resume_input)
            } }
            @if let Some(choice) = question.options.iter().find(|choice| choice.free_text) { form data-post=(route) {
                textarea id={ "answer-" (open.id) } name="text" rows="2" aria-label="Your answer"
                    placeholder={ "Text to send with “" (choice.get_caption()) "”" } {}
                button name="choice" value=(choice.key) { (choice.get_caption()) }
                (render_error_placeholder())
                (resume_input)
            } }
        }
    }
}
