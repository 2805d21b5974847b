//! Child pipelines, and the manager node that supervises one.
//!
//! A manager checks its child after each child step, not on a timer, so that replay is deterministic.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use forkcast_config::{MAX_TEXT_BYTES, read_text};
use forkcast_core::Text;
use forkcast_graph::{NodeKind, Outcome};
use forkcast_journal::{Step, StepOutput};
use forkcast_pipeline::{
    Pipeline, PipelineError, ResolvedPipeline, RunBounds, RunState, SourceFileMap, is_internal_key,
};
use forkcast_services::{EffectError, EffectKind};
use ractor::ActorCell;

use crate::{
    exchange::BranchHandle,
    execution::{NodeExecution, RunContext},
    run::RunActor,
};

const MAX_DEPTH: usize = 16;

/// Runs the child pipeline of a child or manager node, and returns the node's step.
pub(super) async fn execute_child_pipeline(execution: &NodeExecution, myself: &ActorCell) -> Result<Step, EffectError> {
    let (parent, context) = (execution.get_pipeline(), &execution.run_state.context);
    let (dot_file, workdir, parameters, manager) = match &execution.get_node().kind {
        NodeKind::Child { dot_file, workdir, parameters } => (Some(dot_file), workdir, parameters, None),
        NodeKind::Manager(manager) => (manager.dot_file.as_ref(), &manager.workdir, &manager.parameters, Some(manager)),
        _ => unreachable!("a node with a child"),
    };
    let stop_when = manager.and_then(|manager| manager.stop_condition.clone());
    let Some(dot_file) = dot_file else {
        let is_condition_met = execution.is_dry_run()
            || stop_when
                .is_some_and(|condition| condition.evaluate_expression(&execution.get_previous_outcome(), context));
        let failure = || Outcome::fail("the manager has no child, so its stop condition can never come to hold");
        return Ok(execution.build_step(if is_condition_met { Outcome::success() } else { failure() }));
    };
    if parent.parent_nodes.len() >= MAX_DEPTH {
        let too_deep = || Outcome::fail(format!("child pipelines are nested more than {MAX_DEPTH} deep"));
        return Ok(execution.build_step(if execution.is_dry_run() { Outcome::success() } else { too_deep() }));
    }
    let Some((pipeline, is_generated)) =
        load_child_pipeline(execution, &parent.expand_template(dot_file, context)).await?
    else {
        let notes = Some(format!("dry run: `{dot_file}` does not exist yet, so it was not walked").into());
        return Ok(execution.build_step(Outcome { notes, ..Outcome::success() }));
    };

    let mut child_pipeline = ResolvedPipeline {
        is_generated: is_generated || parent.is_generated,
        remaining_parent_turns: parent.count_turns_to_exit(execution.node),
        ..parent
            .resolve_child(execution.get_node(), pipeline, parameters, context)
            .map_err(|cause| EffectError::Failed(cause.to_string().into()))?
    };
    child_pipeline.workdir.extend(workdir.iter().map(|workdir| parent.expand_template(workdir, context)));
    if child_pipeline.workdir.is_absolute()
        || child_pipeline.workdir.components().any(|part| part == std::path::Component::ParentDir)
    {
        return Err(EffectError::Failed(
            format!("the child's working directory {} leaves the workspace", child_pipeline.workdir.display()).into(),
        ));
    }
    let mut run_state = RunState::default();
    run_state.context.extend(context.clone().into_iter().chain(child_pipeline.build_initial_context()));
    if child_pipeline.get_graph().goal.is_empty() {
        run_state.context.insert("graph.goal".into(), context.get("graph.goal").cloned().unwrap_or_default());
    }
    let initial_context = run_state.context.clone();

    let timeout =
        manager.filter(|manager| manager.wait).map(|manager| manager.poll_interval.saturating_mul(manager.max_cycles));
    let scope = execution
        .create_timed_context()
        .with_timeout(timeout)
        .create_child("child")
        .with_meter(forkcast_journal::CapLevel::Node, child_pipeline.get_graph().caps);
    let branch = execution.run_context.branch_handle.as_ref().map(BranchHandle::clone_for_child);
    let bounds = RunBounds {
        stop_condition: stop_when,
        ..RunBounds::from_graph(child_pipeline.get_graph(), execution.is_dry_run())
    };
    let run_context = RunContext {
        pipeline: child_pipeline.into(),
        scope,
        branch_handle: branch,
        workspace: execution.run_context.workspace.clone(),
    };
    let run_result = RunActor::run_to_completion(run_context, bounds, run_state, myself).await?;

    let output = run_result.state.find_last_reply_since(0).cloned().map(StepOutput::Model);
    let context_updates = run_result
        .state
        .context
        .iter()
        .filter(|(key, value)| !is_internal_key(key) && initial_context.get(*key) != Some(value));
    let context_updates: Vec<(Text, Text)> = context_updates.map(|(key, value)| (key.clone(), value.clone())).collect();
    let mut step = Step { output, ..execution.summarize_nested_run(run_result) };
    let status = step.outcome.status;
    step.outcome.context_updates.extend(context_updates);
    step.outcome.context_updates.extend([
        ("stack.child.status".into(), if status.is_failure() { "failed" } else { "completed" }.into()),
        ("stack.child.outcome".into(), status.as_str().into()),
    ]);
    Ok(step)
}

/// Loads the pipeline `name` from the job's stored files or, if an earlier stage wrote or rewrote it, from the
/// workspace. The returned flag is true in the second case.
async fn load_child_pipeline(
    execution: &NodeExecution,
    name: &str,
) -> Result<Option<(Arc<Pipeline>, bool)>, EffectError> {
    let (parent, scope, workspace) =
        (execution.get_pipeline(), execution.get_effect_context(), &execution.run_context.workspace);
    let (config, to_error) = (&parent.config, |cause: PipelineError| EffectError::Failed(cause.to_string().into()));
    let stored_path = parent.pipeline.resolve_path(name);
    let sibling_path = stored_path
        .strip_prefix(&config.spec.cwd)
        .map_or(stored_path.clone(), |relative_path| workspace.root.join(relative_path));
    let description = format!("read {name}");
    // The journal stores a failure as its message.
    let mut read: Option<Result<(PathBuf, SourceFileMap), String>> = scope.get_recorded_value("read", &description)?;

    if let Some(source) = config.spec.files.get(&stored_path).filter(|_| read.is_none()) {
        let differs = |current_source: String| {
            *current_source != **source && *scope.get_resources().secrets.redact_text(&current_source) != **source
        };
        let may_be_rewritten = workspace.get_latest_tree().is_some()
            && sibling_path.starts_with(&workspace.root)
            && !scope.has_recorded_effects();
        if !(may_be_rewritten && read_text(&sibling_path, MAX_TEXT_BYTES).is_ok_and(differs)) {
            return config.get_pipeline(&stored_path).map(|pipeline| Some((pipeline, false))).map_err(to_error);
        }
    }
    if read.is_none() && !execution.is_dry_run() {
        if !scope.has_result("read") {
            workspace.ensure_initialized().await?;
        }
        let gather = async {
            let path =
                if sibling_path.exists() { sibling_path } else { workspace.root.join(&parent.workdir).join(name) };
            let (mut files, may_read) = (SourceFileMap::new(), |path: &Path| workspace.is_agent_readable(path));
            let gathered = Pipeline::load_with_children_filtered(&path, &mut files, &config.extensions, &may_read);
            for text in files.values_mut() {
                *text = scope.get_resources().secrets.redact_text(text).into();
            }
            Ok(gathered
                .map(|_| (path, files))
                .map_err(|cause| scope.get_resources().secrets.redact_text(&cause.to_string()).into_owned()))
        };
        read = Some(scope.run_effect("read", &description, EffectKind::Idempotent, gather).await?);
    }
    let Some((path, files)) = read.transpose().map_err(|cause| EffectError::Failed(cause.into()))? else {
        return Ok(None);
    };
    Ok(Some((Pipeline::compile_source(&path, &files, &config.extensions).map_err(to_error)?.into(), true)))
}
