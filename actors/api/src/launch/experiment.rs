//! Jobs that run every case under every twin: forks at the start of a pipeline.
//!
//! - `prompts`: an experiment whose pipeline and twins are generated from prompt files and models.
//! - `pilot`: a random sample of a job's cases.

mod pilot;
mod prompts;

use std::{
    cell::RefCell,
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use forkcast_analysis::format_count;
use forkcast_config::{
    Case, Score, ScoreKind, TwinsFile, fold_text, read_cases, read_records, read_rounded_cases, suggest_name,
};
use forkcast_core::Text;
use forkcast_graph::Mode;
use forkcast_journal::{Fork, JobKind};
use forkcast_services::Options;
pub use pilot::PilotPopulation;

use super::{Brief, LaunchError, NewJob};

impl NewJob {
    /// Creates an experiment. If `cases` is `None`, there is one case, whose parameters are `brief.params`.
    pub fn new_experiment(
        pipeline: &Path,
        cases: Option<&Path>,
        twins: TwinsFile,
        brief: &Brief,
        options: &Options,
    ) -> Result<Self, LaunchError> {
        let mut job = Self::new(JobKind::Experiment, twins, brief)?;
        job.store_pipelines(Some(pipeline), options)?;
        job.check_twins()?;
        job.add_cases(cases, &job.collect_variables(), brief)?;
        Ok(job)
    }

    /// Adds a fork for each case in the file `cases`, or one fork without it. `variables` are the `$name`s in use. With
    /// `brief.expected_column`, also adds an `equals` score.
    pub(super) fn add_cases(
        &mut self,
        cases: Option<&Path>,
        variables: &BTreeSet<String>,
        brief: &Brief,
    ) -> Result<(), LaunchError> {
        let Some(path) = &cases.map(|path| brief.project.join(path)) else {
            let params = brief.params.clone();
            self.forks.push(Fork { id: "main".into(), case: "main".into(), params, ..Fork::default() });
            return Ok(());
        };
        let mut cases =
            if forkcast_pipeline::is_version_1(&self.spec) { read_rounded_cases(path)? } else { read_cases(path)? };
        if let Some(column) = &brief.expected_column {
            move_column_to_expected(&mut cases, column, variables)?;
            add_equals_score(&mut self.spec.twins.scores)?;
        }
        match_field_case_to_prompts(&mut cases, variables);
        let mut fields: BTreeSet<Text> = cases.iter().flat_map(|case| case.params.keys().cloned()).collect();
        fields.retain(|field| variables.contains(&**field));
        if fields.is_empty() && cases.len() > 1 {
            self.spec.notes.push("no prompt uses a field of the cases as `$field`, so all cases ask the same".into());
        }
        self.forks.extend(cases.into_iter().map(|case| Fork {
            id: case.id.clone(),
            case: case.id,
            expected: case.expected,
            params: brief.params.clone().into_iter().chain(case.params).collect(),
            ..Fork::default()
        }));
        fields.iter().try_for_each(|field| self.check_field(field))?;
        check_expected_diagrams(&self.spec.twins.scores, &self.forks)?;
        let missing_expected_count = self.forks.iter().filter(|fork| fork.expected.is_none()).count();
        let uses_expected =
            |score: &&Score| matches!(score.kind, ScoreKind::Equals | ScoreKind::Contains | ScoreKind::Diagram { .. });
        if let Some(Score { name, .. }) =
            self.spec.twins.scores.iter().find(uses_expected).filter(|_| missing_expected_count > 0)
        {
            self.spec.notes.push(format!(
                "the score `{name}` leaves out {} with no `expected`",
                format_count(missing_expected_count as u64, "case")
            ));
        }
        self.spec.hidden.extend(list_answer_files(path, brief.expected_column.as_deref())?);
        Ok(())
    }

    /// Returns an error if a case lacks `field` and there is no default: the case would be run and scored with a
    /// literal `$field` in its prompt.
    fn check_field(&self, field: &Text) -> Result<(), LaunchError> {
        let has_default = self.pipelines.iter().any(|pipeline| pipeline.graph.parameters.contains_key(field))
            || self.spec.twins.twins.iter().all(|twin| twin.params.contains_key(field));
        match self.forks.iter().find(|fork| !fork.params.contains_key(field)) {
            Some(fork) if !has_default && **field != *"goal" => Err(LaunchError::InvalidCases(format!(
                "case `{}` has no `{field}`, which the pipeline uses. Add it, or give a default with --param {field}=…",
                fork.case
            ))),
            _ => Ok(()),
        }
    }

    /// Rejects or warns about twin settings that have no effect. Such a twin would equal its control, so the verdict
    /// would be misleading.
    pub(super) fn check_twins(&mut self) -> Result<(), LaunchError> {
        let (variables, mut notes) = (self.collect_variables(), Vec::new());
        for twin in &self.spec.twins.twins {
            let (name, path) = (&twin.name, self.spec.get_pipeline_path(twin));
            if twin.http.is_some() || twin.tools.is_some() || !twin.knowledge.is_empty() {
                return Err(LaunchError::InvalidTwins(format!(
                    "twin `{name}` sets `http`, `tools` or `knowledge`, which are for conversations. Remove them, or \
                     use `forkcast fork TRANSCRIPTS`"
                )));
            }
            let twin_pipeline = self.pipelines.iter().find(|pipeline| Some(&pipeline.path) == path);
            let has_no_loop = twin_pipeline.is_some_and(|twin_pipeline| {
                twin_pipeline.graph.feedback.is_empty() && twin_pipeline.list_child_paths().next().is_none()
            });
            if twin.mode == Some(Mode::FreeFlow) && has_no_loop {
                notes.push(format!("twin `{name}` is free-flow, but its pipeline has no edge with `feedback=true`"));
            }
            let unused = twin.params.keys().filter(|param| !variables.contains(&***param));
            notes.extend(unused.map(|param| format!("twin `{name}` sets `{param}`, but no prompt uses `${param}`")));
        }
        self.spec.notes.append(&mut notes);
        Ok(())
    }

    /// Returns the `$name` variables used in the pipelines and the prompts.
    pub(super) fn collect_variables(&self) -> BTreeSet<String> {
        let twin_texts = self.spec.twins.twins.iter().flat_map(|twin| {
            let prompts = twin.nodes.values().filter_map(|node| node.prompt.as_ref());
            prompts.chain(&twin.system).chain(twin.roles.values().filter_map(|role| role.system.as_ref()))
        });
        let role_texts = self.spec.settings.roles.values().filter_map(|role| role.system.as_ref());
        let command_variables = self.list_commands().flatten().flat_map(|argument| list_variables(argument));
        let texts = self.spec.files.values().chain(twin_texts).chain(role_texts);
        texts.flat_map(|text| list_variables(text)).chain(command_variables).chain(["goal".into()]).collect()
    }
}

/// Returns every name that a `$` in `text` may refer to.
fn list_variables(text: &str) -> BTreeSet<String> {
    let names = RefCell::new(BTreeSet::new());
    forkcast_graph::expand_template(text, &|name| {
        names.borrow_mut().insert(name.strip_prefix("context.").unwrap_or(name).to_owned());
        None
    });
    names.into_inner()
}

/// Makes the field `column` each case's `expected`, so that no model under test receives it. `variables` are the names
/// that the prompts use.
fn move_column_to_expected(cases: &mut [Case], column: &str, variables: &BTreeSet<String>) -> Result<(), LaunchError> {
    let folded_column = fold_column_name(column);
    if folded_column == "expected" {
        return Ok(());
    }
    let fields: BTreeSet<Text> = cases.iter().flat_map(|case| case.params.keys().cloned()).collect();
    let exact_field = fields.get(column);
    let Some(field) = exact_field.or_else(|| fields.iter().find(|field| fold_column_name(field) == folded_column))
    else {
        let names = Vec::from_iter(fields.iter().map(|field| &**field));
        return Err(LaunchError::InvalidCases(format!(
            "--expected names the column `{column}`, which the cases lack: {}",
            suggest_name(column, &names)
        )));
    };
    if variables.iter().any(|name| fold_column_name(name) == folded_column) {
        return Err(LaunchError::InvalidCases(format!(
            "a prompt uses `${column}`, which --expected names as the answer. Remove it from the prompt"
        )));
    }
    for case in cases {
        case.expected = case.params.remove(field).filter(|text| !text.trim().is_empty());
    }
    Ok(())
}

/// The CSV header `Customer Name` is read as `customer_name`, and a user may write either.
fn fold_column_name(name: &str) -> String {
    Vec::from_iter(fold_text(name).split_whitespace()).join("_")
}

/// Inserts `[scores.correct] equals = true` as the primary score, unless `scores` has that name or that kind.
fn add_equals_score(scores: &mut Vec<Score>) -> Result<(), LaunchError> {
    let score = TwinsFile::parse_text("[twins.any]\n[scores.correct]\nequals = true", Path::new(""))?.scores.remove(0);
    if scores.iter().all(|existing| existing.name != score.name && existing.kind != score.kind) {
        scores.insert(0, score);
    }
    Ok(())
}

/// Renames the fields of `cases` to the letter case used in `names`: the CSV header `Question` is read as `question`,
/// but a prompt may use `$Question`.
fn match_field_case_to_prompts(cases: &mut [Case], names: &BTreeSet<String>) {
    let needs_case_change = |name: &&String| !names.contains(&name.to_lowercase()) && std::env::var_os(name).is_none();
    for name in names.iter().filter(needs_case_change) {
        let (name, lower_case) = (Text::from(&**name), name.to_lowercase());
        for params in cases.iter_mut().map(|case| &mut case.params).filter(|params| !params.contains_key(&name)) {
            let value = params.remove(&*lower_case);
            params.extend(value.map(|value| (name.clone(), value)));
        }
    }
}

/// Returns an error if a diagram score cannot parse a fork's `expected` value. The case would otherwise be run and then
/// left unscored.
pub(super) fn check_expected_diagrams(scores: &[Score], forks: &[Fork]) -> Result<(), LaunchError> {
    if !scores.iter().any(|score| matches!(score.kind, ScoreKind::Diagram { .. })) {
        return Ok(());
    }
    for (case, expected) in forks.iter().filter_map(|fork| Some((&fork.case, fork.expected.as_ref()?))) {
        forkcast_analysis::score_diagram("", expected).map_err(|error| {
            LaunchError::InvalidCases(format!("the `expected` of case `{case}` is not a usable flowchart: {error}"))
        })?;
    }
    Ok(())
}

/// Returns the cases file and each `expected_file` that it names. Agents must not read these files.
fn list_answer_files(cases: &Path, expected_column: Option<&str>) -> Result<Vec<PathBuf>, LaunchError> {
    let file_columns =
        ["expected", expected_column.unwrap_or("expected")].map(|name| fold_column_name(&format!("{name}_file")));
    let mut files = vec![cases.to_path_buf()];
    for record in read_records(cases, &["id", "expected", "expected_file"])? {
        let record = record?;
        let fields = record.value.as_object().into_iter().flatten();
        let expected_file_fields = fields.filter(|(key, _)| file_columns.contains(&fold_column_name(key)));
        let names = expected_file_fields.filter_map(|(_, name)| name.as_str()).filter(|name| !name.is_empty());
        files.extend(names.map(|name| cases.with_file_name(name.replace('\\', "/"))));
    }
    Ok(files.into_iter().map(|file| file.canonicalize().unwrap_or(file)).collect())
}
