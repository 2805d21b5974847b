//! Asks human gates' questions on the terminal.

use std::{fmt::Write, io::IsTerminal, sync::OnceLock, time::Duration};

use forkcast_core::truncate_middle;
use forkcast_journal::{Answer, Question};
use forkcast_services::Interviewer;
use futures::future::BoxFuture;
use indicatif::ProgressDrawTarget;
use tokio::sync::{Mutex, mpsc};

use super::{PROGRESS_BARS, print_stderr, progress::flush_pending_lines};

const MAX_SUBJECT_BYTES: usize = 4000;
const PROMPT_DELAY: Duration = Duration::from_millis(50);

/// One thread reads stdin for all questions, because a read cannot be cancelled when a question times out.
#[derive(Default)]
pub struct ConsoleInterviewer(OnceLock<Mutex<mpsc::UnboundedReceiver<String>>>);

impl Interviewer for ConsoleInterviewer {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Option<Answer>> {
        Box::pin(async move {
            // Ctrl-C cancels pending questions one at a time. The delay prevents each from being displayed briefly.
            tokio::time::sleep(PROMPT_DELAY).await;
            let mut lines = self.0.get_or_init(spawn_stdin_reader).lock().await;
            let mut prompt_guard = PromptGuard::new();
            // Discard input typed before this prompt appeared: it may be meant for a gate that timed out.
            while std::io::stdin().is_terminal() && lines.try_recv().is_ok() {}
            print_stderr(&format_question(question));
            loop {
                let answer = lines.recv().await.map(|input| Answer::Given(input.trim().into()));
                if answer.as_ref().is_none_or(|answer| question.accepts_answer(answer)) {
                    prompt_guard.was_answered = true;
                    return answer;
                }
                print_stderr("That is none of the choices. Type a key or a label:");
            }
        })
    }
}

fn spawn_stdin_reader() -> Mutex<mpsc::UnboundedReceiver<String>> {
    let (sender, lines) = mpsc::unbounded_channel();
    std::thread::spawn(move || std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    Mutex::new(lines)
}

pub fn format_question(question: &Question) -> String {
    let mut text = question
        .subject
        .as_ref()
        .map(|subject| format!("\n{}\n", truncate_middle(subject, MAX_SUBJECT_BYTES)))
        .unwrap_or_default();
    write!(text, "\n[?] {}", question.text).ok();
    for choice in &question.options {
        let free_text_hint = if choice.free_text { " (or type any text)" } else { "" };
        write!(text, "\n  [{}] {}{free_text_hint}", choice.key, choice.get_caption()).ok();
    }
    text
}

/// Hides the progress bars while a question is displayed, since they would overwrite the user's input.
struct PromptGuard {
    was_answered: bool,
}

impl PromptGuard {
    fn new() -> Self {
        flush_pending_lines();
        PROGRESS_BARS.clear().ok();
        PROGRESS_BARS.set_draw_target(ProgressDrawTarget::hidden());
        Self { was_answered: false }
    }
}

impl Drop for PromptGuard {
    fn drop(&mut self) {
        // Report the cancellation, since the next question may look identical.
        if !self.was_answered {
            print_stderr("That question is no longer pending in this terminal.");
        }
        PROGRESS_BARS.set_draw_target(ProgressDrawTarget::stderr());
    }
}
