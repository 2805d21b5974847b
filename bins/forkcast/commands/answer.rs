use std::collections::BTreeSet;

use forkcast_graph::Choice;
use forkcast_report::{OpenQuestion, list_open_questions, list_unsettled_questions};
use serde_json::json;

use crate::{
    CliExitCode,
    error::{CommandError, Result},
    project::open_job,
    terminal,
};

#[derive(clap::Args)]
pub struct AnswerArgs {
    job: String,
    /// A choice's key or label, or free text where the gate takes it
    #[arg(required = true)]
    answer: Vec<String>,
    /// Which gate, if several wait [default: the one that has waited longest]
    #[arg(long, value_name = "NODE")]
    at: Option<String>,
    /// Which run's, if several twins ask
    #[arg(long)]
    run: Option<String>,
}

impl AnswerArgs {
    pub fn run_command(self, json: bool) -> Result<CliExitCode> {
        let job = open_job(&self.job)?;
        let (id, pending_questions) = (&job.spec.id, list_open_questions(&job)?);
        let selected_runs = self.run.as_deref().map(|name| job.select_runs(Some(name))).transpose()?;
        let selected_names =
            selected_runs.map(|runs| Vec::from_iter(runs.into_iter().map(|run| job.spec.format_run_name(run))));
        let is_selected = |open: &&OpenQuestion| {
            self.at.as_ref().is_none_or(|node| *open.question.stage == **node)
                && selected_names.as_ref().is_none_or(|names| open.run.as_ref().is_some_and(|run| names.contains(run)))
        };
        let asking_runs: BTreeSet<_> =
            pending_questions.iter().filter(is_selected).filter_map(|open| open.run.as_deref()).collect();
        if let Some(twin) = self.run.as_ref().filter(|_| asking_runs.len() > 1) {
            let runs = asking_runs.into_iter().map(String::from).collect();
            return Err(CommandError::SeveralAskingRuns { twin: twin.clone(), runs }.into());
        }
        let unsettled = if job.dir.is_live() { Vec::new() } else { list_unsettled_questions(&job)? };
        let open = match (
            pending_questions.iter().find(is_selected),
            &Vec::from_iter(unsettled.iter().filter(is_selected))[..],
        ) {
            (Some(open), _) | (None, &[open]) => open,
            (None, []) => return Err(CommandError::NoQuestion { job: id.clone() }.into()),
            (None, _) => return Err(CommandError::SeveralAnsweredQuestions.into()),
        };
        let question = &open.question;
        let answer_text =
            forkcast_services::collect_secrets(&job.spec).redact_text(&self.answer.join(" ")).into_owned();
        let (message, choice) =
            (open.build_answer_message(&answer_text).zip(Choice::find_by_answer(&question.options, &answer_text)))
                .ok_or_else(|| CommandError::InvalidAnswer {
                    answer: answer_text.clone(),
                    question: terminal::format_question(question),
                })?;
        job.dir.post_message(&message)?;

        let run_suffix = open.run.as_ref().filter(|_| job.state.runs.len() > 1).map(|run| format!(" in {run}"));
        let choice_description = match choice.extract_free_text(&answer_text).is_some() {
            true => format!("the text {answer_text:?}, which leads to `{}`", choice.target),
            false => format!("[{}] {}", choice.key, choice.get_caption()),
        };
        let remaining_count = pending_questions.iter().filter(|other| other.id != open.id).count();
        let remaining_note = if remaining_count > 0 {
            format!(" {} still open.", terminal::format_count(remaining_count as u64, "question"))
        } else {
            String::new()
        };
        let resume_hint = if job.dir.is_live() { String::new() } else { format!(" To go on: forkcast resume {id}") };
        super::print_response(
            json,
            &json!({"job": id, "run": open.run, "stage": question.stage, "choice": choice.key, "open_questions": remaining_count}),
            &format!(
                "Answered `{}`{} with {choice_description}.{remaining_note}{resume_hint}",
                question.stage,
                run_suffix.unwrap_or_default()
            ),
        )
    }
}
