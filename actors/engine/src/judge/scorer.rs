//! Computes each score for one text of a run: its output, or a round's draft.

use std::collections::{BTreeMap, HashMap, HashSet};

use forkcast_analysis as analysis;
use forkcast_config::{DiagramMeasure, Score, ScoreKind};
use forkcast_core::{Text, ToolCall};
use forkcast_journal::{JobSpec, RunId, Scores};
use forkcast_services::{CommandOutput, EffectContext, EffectError, Interruption};

use super::{
    ScoringInput, command,
    early_exit::check_checker_finished,
    expected::{is_expected_answer, select_scored_text},
    llm_judge,
    patterns::ScorePatterns,
    shared_process::CommandExecution,
    tool_calls,
};

/// A run's text, tool calls and files at one point in time.
#[derive(Clone, Copy)]
pub(super) struct RunSnapshot<'a> {
    pub text: &'a Text,
    pub calls: &'a [ToolCall],
    /// The snapshot's tree, if it differs from the run's final tree.
    pub earlier_files: Option<&'a Text>,
}

pub(super) struct Scorer<'a> {
    scope: &'a EffectContext,
    patterns: &'a ScorePatterns,
    input: &'a ScoringInput,
    /// If `None`, commands use the workspace as it is.
    final_tree: Option<&'a Text>,
    /// Results by `build_cache_key`; `None` if scoring failed. The last round is usually also the output, and is scored
    /// once.
    cache: HashMap<String, Option<analysis::OutputScore>>,
    /// The result of each command, by effect key. Scores with the same command share one execution.
    command_outputs: HashMap<String, Result<CommandOutput, EffectError>>,
    /// Error output of failed commands, by effect key.
    command_errors: HashMap<String, String>,
    /// The keys for which a judge or a command gave no readable answer.
    unreadable_keys: HashSet<String>,
    /// The keys whose command reached its timeout.
    timed_out_keys: HashSet<String>,
    /// The reasons that judges gave, by effect key.
    reasons_by_key: HashMap<String, Text>,
    /// The reasons for the output's scores, by score name.
    pub reasons: BTreeMap<Text, Text>,
    pub problems: Vec<String>,
    /// The names of the output's scores among `unreadable_keys`.
    pub unreadable_scores: Vec<Text>,
    /// The names of the output's scores among `timed_out_keys`.
    pub timed_out_scores: Vec<Text>,
}

impl<'a> Scorer<'a> {
    pub fn new(
        scope: &'a EffectContext,
        patterns: &'a ScorePatterns,
        input: &'a ScoringInput,
        final_tree: Option<&'a Text>,
    ) -> Self {
        Self {
            scope,
            patterns,
            input,
            final_tree,
            cache: HashMap::new(),
            command_outputs: HashMap::new(),
            command_errors: HashMap::new(),
            unreadable_keys: HashSet::new(),
            timed_out_keys: HashSet::new(),
            timed_out_scores: Vec::new(),
            reasons_by_key: HashMap::new(),
            reasons: BTreeMap::new(),
            problems: Vec::new(),
            unreadable_scores: Vec::new(),
        }
    }

    /// The scores that read one run.
    fn iter_scores(&self) -> impl Iterator<Item = &'a Score> + use<'a> {
        self.scope.get_config().spec.twins.scores.iter().filter(|score| !score.is_pairwise)
    }

    /// Scores the run's output. A broken scorer looks like a failed check, so its error output is added to `problems`.
    pub async fn score_output(&mut self, snapshot: RunSnapshot<'_>) -> Result<Scores, Interruption> {
        let scores = self.compute_scores(snapshot).await?;
        let keys = self.iter_scores().filter(|_| !self.command_errors.is_empty());
        self.problems
            .extend(keys.filter_map(|score| self.command_errors.get(&build_effect_key(score, &snapshot)).cloned()));
        for score in self.iter_scores() {
            if !scores.contains_key(&score.name) && self.unreadable_keys.contains(&build_effect_key(score, &snapshot)) {
                self.unreadable_scores.push(score.name.clone());
            }
            if let Some(reason) = self.reasons_by_key.get(&build_effect_key(score, &snapshot)) {
                self.reasons.insert(score.name.clone(), reason.clone());
            }
            if self.timed_out_keys.contains(&build_effect_key(score, &snapshot)) {
                self.timed_out_scores.push(score.name.clone());
            }
        }
        Ok(scores)
    }

    pub async fn compute_scores(&mut self, snapshot: RunSnapshot<'_>) -> Result<Scores, Interruption> {
        let mut scores = Scores::new();
        for score in self.iter_scores() {
            let name = build_effect_key(score, &snapshot);
            let cache_key = build_cache_key(score, &name);
            if !self.cache.contains_key(&cache_key) {
                let measured = match self.compute_score(&name, score, &snapshot).await {
                    Ok(value) => Some(value),
                    Err(error) => {
                        let has_scorer = matches!(score.kind, ScoreKind::Judge { .. } | ScoreKind::Command { .. });
                        if has_scorer && matches!(error, EffectError::Failed(_)) {
                            self.unreadable_keys.insert(name.clone());
                        }
                        let problem = format!("{}: {}", score.name, error.into_cause()?);
                        self.problems.extend(Some(problem).filter(|problem| !self.problems.contains(problem)));
                        None
                    }
                };
                self.cache.insert(cache_key.clone(), measured);
            }
            if let Some(analysis::OutputScore { value, measures }) = &self.cache[&cache_key] {
                scores.insert(score.name.clone(), *value);
                scores.extend(
                    measures.iter().map(|(measure, value)| (format!("{}.{measure}", score.name).into(), *value)),
                );
            }
        }
        Ok(scores)
    }

    async fn compute_score(
        &mut self,
        name: &str,
        score: &Score,
        snapshot: &RunSnapshot<'_>,
    ) -> Result<analysis::OutputScore, EffectError> {
        let ScoringInput { task, fork, transcript, .. } = self.input;
        let output = &match select_scored_text(score, snapshot.text, fork.expected.as_deref())? {
            Ok(text) => text,
            Err(cause) => {
                let problem = format!("{}: {cause}, so the score has its worst value", score.name);
                self.problems.extend(Some(problem).filter(|problem| !self.problems.contains(problem)));
                return Ok(create_scalar_score(score.get_worst_value()));
            }
        };
        let score_boolean = |holds: bool| create_scalar_score(score.range[usize::from(holds)]);
        let called = |tool: &str| snapshot.calls.iter().any(|call| *call.name == *tool);
        let expected_text = fork.expected.as_deref().map(|text| score.select_expected_text(text, output));
        let expected =
            || expected_text.as_deref().ok_or_else(|| EffectError::Failed("the case has no `expected`".into()));
        Ok(match &score.kind {
            ScoreKind::Matches(pattern) => score_boolean(self.patterns.is_match(pattern, output)),
            ScoreKind::Equals | ScoreKind::Contains => score_boolean(is_expected_answer(score, output, expected()?)?),
            ScoreKind::Called(_) | ScoreKind::NotCalled(_) if self.is_http_bot() => {
                return Err(EffectError::Failed("the tool calls of an `http` bot cannot be observed".into()));
            }
            ScoreKind::Called(tool) => score_boolean(called(tool)),
            ScoreKind::NotCalled(tool) => score_boolean(!called(tool)),
            ScoreKind::Diagram { measure } => {
                let measured = analysis::score_diagram(output, expected()?)
                    .map_err(|error| EffectError::Failed(format!("in the case's `expected`, {error}").into()))?;
                let [lowest, highest] = score.range;
                let f1 = measured.get_measure(get_f1_measure_name(*measure)).expect("every diagram has every measure");
                analysis::OutputScore { value: lowest + f1 * (highest - lowest), ..measured }
            }
            ScoreKind::Judge { question, settings, context } => {
                let case = llm_judge::JudgeCase {
                    question,
                    context: context.as_deref(),
                    task,
                    inputs: transcript.is_none().then_some(&fork.params),
                    expected: fork.expected.as_deref(),
                };
                let work = match (&score.field, transcript, self.scope.get_run_id()) {
                    (None, Some(transcript), _) => transcript.clone(),
                    (None, None, Some(run)) => {
                        format_reply_with_calls(&self.scope.get_config().spec, run, output, snapshot.calls)
                    }
                    _ => output.clone(),
                };
                let answer = Box::pin(llm_judge::request_judge_score(
                    &self.scope.create_child(name),
                    settings,
                    score.range,
                    &case,
                    &work,
                ))
                .await?;
                self.reasons_by_key.insert(name.into(), answer.reason);
                create_scalar_score(answer.value)
            }
            ScoreKind::Command { command, timeout } => {
                let tree = snapshot.earlier_files.or(self.final_tree);
                let invocation = command::ScoreInvocation { name, command, timeout: *timeout, output, tree };
                let is_shared = self.command_outputs.contains_key(name);
                if !is_shared {
                    let result = Box::pin(command::run_command(self.scope, self.input, score, invocation)).await;
                    self.command_outputs.insert(name.into(), result);
                }
                let command_output = self.command_outputs[name].clone()?;
                let measured = command::read_score(score, command, &command_output, &self.scope.get_config().spec)
                    .map_err(|cause| EffectError::Failed(cause.to_string().into()))?;
                if command_output.timed_out {
                    self.timed_out_keys.insert(name.into());
                }
                let execution = CommandExecution { score, command, stdin: output, output: &command_output, tree };
                // The check records its answers, and an effect key is recorded only once.
                let check_key = if is_shared { build_cache_key(score, name) } else { name.to_owned() };
                Box::pin(check_checker_finished(self.scope, self.input, &check_key, execution, measured.value)).await?;
                if !command_output.is_success()
                    && (command_output.timed_out || !command_output.stderr.trim().is_empty())
                {
                    self.command_errors
                        .insert(name.into(), format!("{}: {}", score.name, command::describe_failure(&command_output)));
                }
                measured
            }
        })
    }

    fn is_http_bot(&self) -> bool {
        self.scope.get_run_id().is_some_and(|run| self.scope.get_config().spec.get_twin(run).http.is_some())
    }
}

/// Prepends the tool calls of `run` to its `reply`, so that a judge sees what the agent did and not only what it claims.
pub(super) fn format_reply_with_calls(spec: &JobSpec, run: RunId, reply: &Text, calls: &[ToolCall]) -> Text {
    if calls.is_empty() {
        return reply.clone();
    }
    // A path inside the twin's directory would reveal its name to the judge.
    let twin_directory = format!("/twins/{}/", spec.format_run_name(run));
    let calls = tool_calls::format_tool_calls(calls).replace(&twin_directory, "/");
    format!("Its tool calls:\n{calls}\nIts reply:\n{reply}").into()
}

/// Derives the key from the score's settings and the scored text, so that rescoring repeats only the scores that
/// changed.
fn build_effect_key(score: &Score, snapshot: &RunSnapshot) -> String {
    let mut hashed_bytes =
        serde_json::to_vec(&(&score.kind, score.range, snapshot.text)).expect("scores are plain data");
    let suffix = match score.kind {
        ScoreKind::Command { .. } => snapshot.earlier_files.map(|tree| format!(".{tree}")),
        ScoreKind::Judge { .. } | ScoreKind::Called(_) | ScoreKind::NotCalled(_) if !snapshot.calls.is_empty() => {
            Some(format!(".{}", snapshot.calls.len()))
        }
        _ => None,
    };
    // Stored keys have no part for an empty `protect`.
    if !score.protect.is_empty() {
        hashed_bytes.extend(serde_json::to_vec(&score.protect).expect("patterns are plain data"));
    }
    if let Some(field) = &score.field {
        hashed_bytes.extend(field.bytes());
    }
    format!("score.{:016x}{}", xxhash_rust::xxh3::xxh3_64(&hashed_bytes), suffix.unwrap_or_default())
}

/// The value that is read from a command's output also depends on the score's name and `better`, which `effect_key` omits.
fn build_cache_key(score: &Score, effect_key: &str) -> String {
    match score.kind {
        ScoreKind::Command { .. } => format!("{effect_key}.{}", score.name),
        _ => effect_key.to_owned(),
    }
}

fn create_scalar_score(value: f64) -> analysis::OutputScore {
    analysis::OutputScore { value, measures: Vec::new() }
}

fn get_f1_measure_name(measure: DiagramMeasure) -> &'static str {
    match measure {
        DiagramMeasure::EntityId => "entity_id_f1",
        DiagramMeasure::EntityName => "entity_name_f1",
        DiagramMeasure::EntityLemma => "entity_lemma_f1",
        DiagramMeasure::RelationRelaxed => "relation_relaxed_f1",
        DiagramMeasure::RelationStrict => "relation_strict_f1",
        DiagramMeasure::Container => "container_f1",
        DiagramMeasure::Attachment => "attachment_f1",
    }
}
