//! Human gates.

use forkcast_graph::{Choice, Outcome, Status};
use forkcast_journal::{Answer, Question, Step, StepOutput};
use forkcast_services::EffectError;

use crate::execution::NodeExecution;

pub(super) async fn execute_human_gate(
    execution: &NodeExecution,
    default_choice: Option<&str>,
) -> Result<Step, EffectError> {
    let (node, context) = (execution.get_node(), &execution.run_state.context);
    let options = execution.get_graph().list_choices(execution.node);
    let question = Question {
        stage: node.id.clone(),
        text: execution.get_pipeline().render_prompt(node, context).into(),
        subject: execution.run_state.iter_handoff_outputs().last().map(|(_, output)| output.clone()),
        options: options.clone(),
        timeout_ms: node.timeout.map(|timeout| timeout.as_millis() as u64),
    };
    let answer = execution.get_effect_context().ask_question("question", question, true).await?;
    // The user may have edited files while the gate was waiting.
    execution.run_context.workspace.snapshot_user_edits().await?;
    let selection = match &answer {
        Answer::Given(input) => select_choice(&options, input),
        Answer::FreeText(text) => options.iter().find(|choice| choice.free_text).map(|choice| (choice, Some(&**text))),
        Answer::TimedOut => default_choice.and_then(|input| select_choice(&options, input)),
        Answer::Skipped => None,
    };
    let Some((choice, free_text)) = selection else {
        // Routing would otherwise follow one of the choice edges on failure, although no choice was made.
        let (status, reason) = match answer {
            Answer::TimedOut => (Status::Retry, "nobody answered in time, and the gate has no `default_choice`"),
            _ => (Status::Fail, "the gate was not answered"),
        };
        return Ok(execution.build_step(Outcome { status, ..Outcome::fail(reason) }));
    };
    let mut step = execution.build_step(choice.build_outcome_with_text(free_text));
    let note_prefix =
        if answer == Answer::TimedOut { "nobody answered in time, so the default was taken" } else { "the answer was" };
    step.outcome.notes = Some(format!("{note_prefix}: {}", choice.get_caption()).into());
    step.output = choice.free_text.then(|| StepOutput::Person(free_text.unwrap_or(choice.get_caption()).into()));
    Ok(step)
}

/// Returns the choice that `input` selects, with `input` itself if that is free text.
fn select_choice<'a>(options: &'a [Choice], input: &'a str) -> Option<(&'a Choice, Option<&'a str>)> {
    Choice::find_by_answer(options, input).map(|choice| (choice, choice.extract_free_text(input)))
}
