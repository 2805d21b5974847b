//! An experiment that sends each prompt to each model, with no pipeline file.

use std::{
    collections::{BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use forkcast_config::{MAX_TEXT_BYTES, TwinConfig, TwinsFile, fold_text, normalize_nfc, read_text};
use forkcast_core::Text;
use forkcast_journal::JobKind;
use forkcast_services::Options;

use super::{add_equals_score, list_variables};
use crate::{Brief, LaunchError, NewJob};

/// The key of `PIPELINE_SOURCE` among the job's files, relative to the project. No such file is written.
const PIPELINE_PATH: &str = ".forkcast/prompt.dot";
/// Every twin overrides the prompt of the node `NODE_ID`.
const PIPELINE_SOURCE: &str = "digraph prompt {
  start [shape=Mdiamond]
  answer [prompt=\"Each twin sets this prompt.\", tools=none, verbatim=true]
  exit [shape=Msquare]
  start -> answer -> exit
}
";
const NODE_ID: &str = "answer";
/// Two such parts and a suffix stay within the 100 bytes of a twin's name.
const MAX_NAME_PART_BYTES: usize = 45;

impl NewJob {
    /// Creates an experiment with one twin for each of `prompts` with each of `models`; the first is the control. If
    /// `models` is empty, the default model is used. `overlay` gives scores, repeats, caps and further twins.
    pub fn from_prompts(
        prompts: &[PathBuf],
        models: &[Text],
        cases: &Path,
        overlay: TwinsFile,
        brief: &Brief,
        options: &Options,
    ) -> Result<Self, LaunchError> {
        let mut job = Self::new(JobKind::Experiment, overlay, brief)?;
        // Judges use the project's model, so that they do not change with the models under test.
        let default_model = job.spec.models.default.clone().or_else(|| job.spec.settings.defaults.model.clone());
        if default_model.is_none() {
            job.spec.models.default = models.first().cloned();
        }
        let models = if models.is_empty() { Vec::from_iter(default_model) } else { models.to_vec() };
        if prompts.is_empty() {
            return Err(LaunchError::InvalidOption("an experiment needs a pipeline or a prompt".into()));
        }
        if models.is_empty() {
            return Err(LaunchError::MissingModel { caller: "--prompt".into() });
        }
        let mut texts = Vec::new();
        for path in prompts.iter().map(|path| brief.project.join(path)) {
            texts.push(Text::from(read_text(&path, MAX_TEXT_BYTES)?));
            job.spec.inputs.extend(path.canonicalize());
        }
        merge_twins(&mut job.spec.twins, build_twins(prompts, &texts, &models))?;

        job.spec.files.insert(brief.project.join(PIPELINE_PATH), PIPELINE_SOURCE.into());
        job.store_pipelines(Some(Path::new(PIPELINE_PATH)), options)?;
        job.spec.name = cases.file_name().unwrap_or_default().to_string_lossy().into();
        job.check_twins()?;
        job.add_cases(Some(cases), &job.collect_variables(), brief)?;
        if job.spec.twins.scores.is_empty() && job.forks.iter().any(|fork| fork.expected.is_some()) {
            add_equals_score(&mut job.spec.twins.scores)?;
        }
        for (path, text) in prompts.iter().zip(&texts) {
            job.check_prompt_uses_cases(path, text, brief)?;
        }
        Ok(job)
    }

    /// A prompt with no field of the cases would ask the same question for each, and still be scored.
    fn check_prompt_uses_cases(&self, path: &Path, text: &str, brief: &Brief) -> Result<(), LaunchError> {
        let names = self.forks.iter().flat_map(|fork| fork.params.keys());
        let fields: BTreeSet<&Text> = names.filter(|name| !brief.params.contains_key(*name)).collect();
        let uses_field = |name: &String| self.forks.iter().any(|fork| fork.params.contains_key(name.as_str()));
        let is_constant = |name: &String| {
            let value = brief.params.get(name.as_str());
            value.is_some() && self.forks.iter().all(|fork| fork.params.get(name.as_str()) == value)
        };
        if fields.is_empty() || list_variables(text).iter().any(|name| uses_field(name) && !is_constant(name)) {
            return Ok(());
        }
        let placeholders = Vec::from_iter(fields.iter().map(|field| format!("`${field}`")));
        Err(LaunchError::InvalidCases(format!(
            "the prompt {} uses no field of the cases, so every case would send the same request. Write {} where its \
             value belongs",
            path.display(),
            placeholders.join(" or ")
        )))
    }
}

/// Returns the twins, prompt by prompt. A name has only the parts that vary.
fn build_twins(prompts: &[PathBuf], texts: &[Text], models: &[Text]) -> Vec<TwinConfig> {
    let prompt_paths = prompts.iter().map(|path| path.with_extension("").to_string_lossy().into_owned());
    let prompt_names = shorten_names(prompt_paths.collect());
    let model_names = shorten_names(models.iter().map(ToString::to_string).collect());
    let mut used_names = HashSet::new();
    let mut twins = Vec::new();
    for (prompt_name, text) in prompt_names.iter().zip(texts) {
        for (model_name, model) in model_names.iter().zip(models) {
            let base_name = match (prompts.len(), models.len()) {
                (_, 1) => prompt_name.clone(),
                (1, _) => model_name.clone(),
                _ => format!("{prompt_name}+{model_name}"),
            };
            let mut name = base_name.clone();
            let mut occurrence = 1;
            while !used_names.insert(fold_text(&name)) {
                occurrence += 1;
                name = format!("{base_name}_{occurrence}");
            }
            let mut twin = TwinConfig { name: name.into(), ..TwinConfig::default() };
            twin.settings.model = Some(model.clone());
            twin.nodes.entry(NODE_ID.into()).or_default().prompt = Some(text.clone());
            twins.push(twin);
        }
    }
    twins
}

/// Returns each of `paths` as a part of a twin's name: its last segment if those are distinct, or else all segments.
fn shorten_names(paths: Vec<String>) -> Vec<String> {
    let last_segments = Vec::from_iter(paths.iter().map(|path| path.rsplit('/').next().unwrap_or(path)));
    let is_distinct = HashSet::<&&str>::from_iter(&last_segments).len() == HashSet::<&String>::from_iter(&paths).len();
    let mut names = Vec::new();
    for (path, last_segment) in paths.iter().zip(&last_segments) {
        let name = normalize_nfc(if is_distinct { last_segment } else { path });
        let name = name.replace(|character: char| character.is_control() || matches!(character, '/' | '\\'), "-");
        let name = name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_PART_BYTES))..]
            .trim_start_matches(['.', '-', ' ']);
        names.push(if name.is_empty() { "prompt".to_owned() } else { name.to_owned() });
    }
    names
}

/// Puts `generated` before the twins of `file`, which take the first generated twin's prompt and model unless they set
/// their own.
fn merge_twins(file: &mut TwinsFile, mut generated: Vec<TwinConfig>) -> Result<(), LaunchError> {
    let first = generated[0].clone();
    let control = if file.control.is_empty() { first.name.clone() } else { file.control.clone() };
    for twin in &mut generated {
        twin.run_budget = file.run_budget;
        twin.control = Some(control.clone()).filter(|control| *control != twin.name);
    }
    for twin in &mut file.twins {
        if generated.iter().any(|other| fold_text(&other.name) == fold_text(&twin.name)) {
            return Err(LaunchError::InvalidTwins(format!(
                "--prompt and --model already define a twin `{}`. Rename the one in the twins file",
                twin.name
            )));
        }
        if twin.control.is_none() && twin.name != control {
            twin.control = Some(control.clone());
        }
        twin.settings = twin.settings.with_fallback(&first.settings);
        if twin.pipeline.is_none() {
            let node = twin.nodes.entry(NODE_ID.into()).or_default();
            node.prompt = node.prompt.take().or_else(|| first.nodes[NODE_ID].prompt.clone());
        }
    }
    file.twins.splice(0..0, generated);
    if file.find_twin(&control).is_none() {
        let names = Vec::from_iter(file.twins.iter().map(|twin| &*twin.name));
        return Err(LaunchError::InvalidTwins(format!(
            "`control` names no twin `{control}`: {}",
            forkcast_config::suggest_name(&control, &names)
        )));
    }
    file.control = control;
    Ok(())
}
