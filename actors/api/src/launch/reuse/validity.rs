//! Checks the inputs that only some runs depend on: providers, prices, the default model and the workspace.

use std::{cell::RefCell, collections::HashMap};

use forkcast_config::LiveTool;
use forkcast_core::Text;
use forkcast_journal::{
    CallEnd, CallIntent, CallResult, CallRole, Event, Fork, JobKind, JobSpec, Record, RunOrigin, Spend,
};
use forkcast_pipeline::{JobConfig, format_judge_inputs};

use super::{
    ReuseSource, ReusedRun,
    files::hash_directory,
    fingerprint::hash_provider,
    matching::RunMatch,
    records::{find_end_index, iter_final_calls, read_persona_records},
};
use crate::LaunchError;

/// Why a run of the new job has no earlier run to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(super) enum MissReason {
    #[error("settings that apply to every twin, or the version of the built-in prompts, changed")]
    JobSettings,
    #[error("the twin is new, or its settings, prompts, pipeline or documents changed")]
    Twin,
    #[error("the case is new or changed")]
    Case,
    #[error("the repeat is new")]
    Repeat,
    #[error("the earlier run did not finish, or ended with a fault")]
    Unfinished,
    #[error("the default model, or a provider's settings or address, changed")]
    Model,
    #[error("a price changed, so the recorded cost is not comparable")]
    Price,
    #[error("the run uses files, and the workspace, the sandbox or the twin's name changed")]
    Files,
    #[error(
        "the run depends on a person, an endpoint, an MCP server or code outside the workspace, which may have changed"
    )]
    ExternalState,
}

pub(super) struct RunValidator<'a> {
    source: &'a ReuseSource,
    config: &'a JobConfig,
    /// Whether `[workspace]`, the files that it copies and `[sandbox]` are unchanged.
    has_same_workspace_setup: bool,
    /// By model name, whether its provider is unchanged.
    provider_checks: RefCell<HashMap<Text, bool>>,
}

impl<'a> RunValidator<'a> {
    pub fn new(source: &'a ReuseSource, config: &'a JobConfig) -> Result<Self, LaunchError> {
        let (spec, source_spec) = (&config.spec, &source.job.spec);
        let has_same_workspace_setup = spec.twins.workspace == source_spec.twins.workspace
            && spec.settings.sandbox == source_spec.settings.sandbox
            && crate::launch::program::has_same_ignored_state(config, &source.job)
            && hash_directory(&config.dir.get_copied_files_directory())?
                == hash_directory(&source.job.dir.get_copied_files_directory())?;
        Ok(Self { source, config, has_same_workspace_setup, provider_checks: RefCell::default() })
    }

    /// Decides whether the earlier run of `run_match` is valid for the new job's `fork`.
    pub fn check_run(&self, run_match: RunMatch, fork: &Fork) -> Result<Result<ReusedRun, MissReason>, LaunchError> {
        let source_job = &self.source.job;
        let records = source_job.read_records(Some(run_match.source_run))?;
        let Some(end_index) = find_end_index(&records) else { return Ok(Err(MissReason::Unfinished)) };
        let (execution, scoring) = records.split_at(end_index);
        let source_fork = source_job.read_fork(run_match.source_run)?;
        // A run that only called remote or embedded models cannot have read a file.
        let uses_files =
            source_fork.workspace.is_some() && (has_action(execution) || self.has_program(run_match, execution));
        let persona_records = read_persona_records(source_job, run_match.source_run)?;

        let checked = self.check_external_state(run_match, execution).and_then(|()| {
            for call in iter_final_calls(execution).chain(iter_final_calls(&persona_records)) {
                self.check_call(run_match, call.intent, call.result)?;
            }
            // Commands can read the twin's name from `FORKCAST_RUN`.
            let has_same_files = self.has_same_workspace_setup
                && fork.workspace == source_fork.workspace
                && self.config.spec.get_twin(run_match.run).name == source_job.spec.get_twin(run_match.source_run).name;
            if uses_files && !has_same_files { Err(MissReason::Files) } else { Ok(()) }
        });
        if let Err(reason) = checked {
            return Ok(Err(reason));
        }

        // The key of a judge call covers the score's settings and the scored text, and nothing of the case.
        let format_inputs = |spec: &JobSpec| format_judge_inputs(&fork.params, &spec.twins.twins, "");
        let has_same_judge_inputs = fork.expected == source_fork.expected
            && format_inputs(&self.config.spec) == format_inputs(&source_job.spec);
        let judge_calls = iter_final_calls(scoring)
            .filter(|call| has_same_judge_inputs && self.check_call(run_match, call.intent, call.result).is_ok());
        let origin = source_job.read_run_origin(run_match.source_run)?;
        Ok(Ok(ReusedRun {
            run_match,
            origin: origin.unwrap_or_else(|| RunOrigin { job: source_job.spec.id.clone(), finished_at: scoring[0].at }),
            uses_files,
            judge_keys: judge_calls.map(|call| call.key.clone()).collect(),
        }))
    }

    /// Whether a user's program took part in the run, as its model or in place of a pipeline.
    fn has_program(&self, run_match: RunMatch, execution: &[Record]) -> bool {
        let spec = &self.source.job.spec;
        let has_pipeline = spec.get_pipeline_path(spec.get_twin(run_match.source_run)).is_some();
        let mut calls = iter_final_calls(execution);
        (!has_pipeline && spec.kind != JobKind::Conversations)
            || calls.any(|call| self.source.config.get_model(&call.intent.model).is_program())
    }

    fn check_external_state(&self, run_match: RunMatch, execution: &[Record]) -> Result<(), MissReason> {
        let (spec, source_spec) = (&self.config.spec, &self.source.job.spec);
        let has_mcp_server = !spec.settings.mcp.is_empty() || !source_spec.settings.mcp.is_empty();
        // Tools are offered only in a job that uses files, and an MCP server's tools are part of the request.
        let may_use_mcp = has_mcp_server && spec.kind.runs_pipelines() && source_spec.workspace.is_some();
        let has_url_tool = spec.twins.tools.values().any(|tool| matches!(tool.live, Some(LiveTool::Url { .. })));
        let is_external = spec.get_twin(run_match.run).http.is_some()
            || !spec.extensions.is_empty()
            || may_use_mcp
            || spec.twins.environment.is_some()
            || (has_url_tool && has_action(execution))
            || (source_spec.workspace.is_none() && self.has_program(run_match, execution))
            || execution
                .iter()
                .any(|record| matches!(record.event, Event::QuestionAsked(_) | Event::QuestionAnswered(_)));
        if is_external { Err(MissReason::ExternalState) } else { Ok(()) }
    }

    /// Checks that the new job would send this call to the same model, at the same price.
    fn check_call(&self, run_match: RunMatch, intent: &CallIntent, result: &CallResult) -> Result<(), MissReason> {
        let (config, source_config) = (self.config, &self.source.config);
        let get_default_model = |config: &JobConfig| config.resolve_settings(&Default::default()).model;
        let source_default = get_default_model(source_config);
        let is_set_by_twin =
            intent.role.is_under_test() && config.spec.get_twin(run_match.run).settings.model.is_some();
        let has_new_default = !is_set_by_twin
            && source_default.as_ref() == Some(&intent.model)
            && source_default != get_default_model(config);
        let has_new_tool_simulator = intent.role == CallRole::Simulator
            && config.get_tool_simulator_settings() != source_config.get_tool_simulator_settings();
        if has_new_default || has_new_tool_simulator || !self.has_same_provider(&intent.model) {
            return Err(MissReason::Model);
        }
        let CallEnd::Answered(reply) = &result.end else { return Ok(()) };
        let model = config.get_model(&intent.model);
        let Some(usage) = reply.usage.filter(|_| !model.is_program()) else { return Ok(()) };
        let current_spend = Spend::from_usage(&usage, model.compute_comparison_cost_usd(&usage));
        if current_spend.get_cost_usd() == result.get_run_spend().get_cost_usd() {
            Ok(())
        } else {
            Err(MissReason::Price)
        }
    }

    fn has_same_provider(&self, model: &Text) -> bool {
        *self.provider_checks.borrow_mut().entry(model.clone()).or_insert_with(|| {
            let [current, earlier] =
                [self.config, &self.source.config].map(|config| hash_provider(config, model).ok().flatten());
            current.is_some() && current == earlier
        })
    }
}

fn has_action(records: &[Record]) -> bool {
    records.iter().any(|record| matches!(record.event, Event::ActionStarted { .. }))
}
