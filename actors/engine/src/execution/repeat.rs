//! Handles a command that a crash interrupted and that may already have had its side effect.

use forkcast_graph::Choice;
use forkcast_journal::{Answer, Question};
use forkcast_services::{EffectContext, Interruption};

use super::NodeExecution;

const ASSUMED_OUTCOME_DESCRIPTION: &str = "what a person said of an interrupted command";

/// How to treat a command that started and has no recorded result.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub enum RepeatDecision {
    Run,
    TakeAsDone,
    TakeAsFailed,
}

impl NodeExecution {
    /// Asks the user before an `idempotent=false` node repeats the interrupted effect `name`.
    pub async fn confirm_repeat(
        &self,
        scope: &EffectContext,
        name: &str,
        description: &str,
    ) -> Result<RepeatDecision, Interruption> {
        if self.get_node().idempotent {
            return Ok(RepeatDecision::Run);
        }
        let (start_count, assumed_key) = (scope.count_unfinished_starts(name), format!("{name}.assumed"));
        if let Some(decision) = scope.get_recorded_value(&assumed_key, ASSUMED_OUTCOME_DESCRIPTION)? {
            return Ok(decision);
        } else if start_count == 0 {
            return Ok(RepeatDecision::Run);
        }
        let stage = &self.get_node().id;
        let options =
            [("R", "Run it again"), ("D", "Done: it had its effect"), ("F", "Failed: go on as if it had failed")].map(
                |(key, label)| Choice { key: key.into(), label: label.into(), target: label.into(), free_text: false },
            );
        let text = format!("`{description}` was interrupted and may have had its effect. What now?").into();
        let question =
            Question { stage: stage.clone(), text, subject: None, options: options.to_vec(), timeout_ms: None };
        let answer = scope.ask_question(&format!("{name}.interrupted{start_count}"), question, false).await?;
        let Answer::Given(answer) = answer else { return Ok(RepeatDecision::TakeAsFailed) };
        let decision = match Choice::find_by_answer(&options, &answer).map(|choice| &*choice.key) {
            Some("R") => return Ok(RepeatDecision::Run),
            Some("D") => RepeatDecision::TakeAsDone,
            _ => RepeatDecision::TakeAsFailed,
        };
        // Recorded because a replay is not interrupted, and so would not ask.
        scope.record_value(&assumed_key, ASSUMED_OUTCOME_DESCRIPTION, &decision);
        Ok(decision)
    }
}
