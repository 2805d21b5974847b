//! Nodes whose handler the user registered.

use std::panic::AssertUnwindSafe;

use forkcast_graph::Outcome;
use forkcast_journal::Step;
use forkcast_services::{Artifacts, EffectError, EffectKind, Interruption, Task};
use futures::FutureExt;

use crate::execution::NodeExecution;

pub(super) async fn execute_custom_node(execution: &NodeExecution, name: &str) -> Result<Step, EffectError> {
    let (scope, workspace) = (&execution.create_timed_context(), &execution.run_context.workspace);
    if !scope.has_result(name) {
        workspace.checkpoint_action(scope, name).await?;
        workspace.prepare_for_write().await?;
    }
    let run_handler = async {
        let unregistered_error =
            || Interruption::Paused(format!("no handler is registered for the node type `{name}`"));
        let handler = scope.get_resources().options.get_handler(name).ok_or_else(unregistered_error)?;
        let task = Task {
            node: execution.get_node(),
            context: &execution.run_state.context,
            graph: execution.get_graph(),
            workspace: &workspace.root.join(&execution.get_pipeline().workdir),
            logs_root: &workspace.run_directory,
            artifacts: Artifacts(workspace.get_artifacts_directory()),
        };
        let outcome = AssertUnwindSafe(async { handler.execute(task).await }).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
            Outcome::fail(format!("the handler panicked: {}", message.unwrap_or("with no message")))
        });
        let redacted = scope.get_resources().secrets.redact_value(outcome);
        redacted.map_err(|error| {
            Interruption::Paused(format!("cannot redact the outcome of the handler `{name}`: {error}"))
        })
    };
    Ok(execution.build_step(scope.run_effect(name, name, EffectKind::Mutating, run_handler).await?))
}
