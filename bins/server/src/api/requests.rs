//! What the requests that start jobs have in common. The comments on fields go into the OpenAPI document.

use std::{collections::BTreeMap, path::PathBuf};

use forkcast_actors::Brief;
use forkcast_config::{TwinsFile, to_plain_text};
use forkcast_core::{Caps, strip_bom};
use forkcast_graph::{parse_cost, parse_duration, parse_tokens};
use forkcast_journal::ModelChoice;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{api_error::ApiError, path_validator::PathValidator};

/// The virtual file name, in the project directory, of a pipeline submitted as text. The file is never written.
const INLINE_PIPELINE_NAME: &str = "submitted.dot";

#[derive(Deserialize, JsonSchema)]
pub struct PipelineSource {
    /// The pipeline's text. Give this or `file`.
    dot: Option<String>,
    /// A pipeline among the project's files.
    file: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct TwinsSource {
    /// A twins file's text. Give this or `twins_file`.
    twins: Option<String>,
    /// A twins file among the project's files.
    twins_file: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct JobSettings {
    /// A value for each $NAME. It is plain text: `@` names no file here.
    #[serde(default)]
    params: BTreeMap<String, Value>,
    /// The directory of the project that agents and commands work in.
    cwd: Option<String>,
    /// The model where nothing names one, as provider/model.
    model: Option<String>,
    /// The model for everything.
    force_model: Option<String>,
    /// `constrained` or `free_flow`; overrides the graph's mode.
    mode: Option<String>,
    /// Walk the graph with no model call and no command.
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    budget: Budget,
}

/// The job's caps, each a number or text as on the command line.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    tokens: Option<CapValue>,
    /// In US dollars.
    cost: Option<CapValue>,
    turns: Option<CapValue>,
    /// In seconds, or like `10m`.
    time: Option<CapValue>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a cap must be a number or text")]
enum CapValue {
    Number(f64),
    Text(String),
}

impl PipelineSource {
    pub fn load_pipeline(self, validator: &mut PathValidator) -> Result<PathBuf, ApiError> {
        let (path, source) = match (self.dot, self.file) {
            (Some(dot), None) => {
                (validator.check_path(INLINE_PIPELINE_NAME)?, strip_bom(&dot).replace("\r\n", "\n").into())
            }
            (None, Some(file)) => (validator.check_path(&file)?, validator.read_file(file)?),
            _ => {
                return Err(ApiError::new_invalid_request("give either `dot`, a pipeline's text, or `file`, its path"));
            }
        };
        validator.add_pipeline(path.clone(), source)?;
        Ok(path)
    }

    pub fn is_set(&self) -> bool {
        self.dot.is_some() || self.file.is_some()
    }

    pub fn is_text(&self) -> bool {
        self.dot.is_some()
    }
}

impl TwinsSource {
    /// The file to name in a suggested command. For twins that were given as text, it is the usual name.
    pub fn get_file_name(&self) -> &str {
        self.twins_file.as_deref().unwrap_or("twins.toml")
    }

    pub fn load_twins(self, validator: &mut PathValidator) -> Result<TwinsFile, ApiError> {
        match (self.twins, self.twins_file) {
            (Some(text), None) => validator.load_twins(&text, &validator.check_path("")?),
            (None, Some(file)) => {
                validator.load_twins(&validator.read_file(&file)?, &validator.check_path(file)?.with_file_name(""))
            }
            _ => Err(ApiError::new_invalid_request(
                "give either `twins`, a twins file's text, or `twins_file`, its path",
            )),
        }
    }
}

impl JobSettings {
    /// Call last: consumes `validator` and takes the files that it has loaded.
    pub fn into_brief(self, validator: PathValidator) -> Result<Brief, ApiError> {
        Ok(Brief {
            project: validator.check_path("")?,
            cwd: self.cwd.map(|cwd| validator.check_path(cwd)).transpose()?,
            params: self.params.iter().map(|(name, value)| (name.as_str().into(), to_plain_text(value))).collect(),
            models: ModelChoice { default: self.model.map(Into::into), forced: self.force_model.map(Into::into) },
            mode: self.mode.map(|mode| mode.parse()).transpose().map_err(ApiError::new_invalid_request)?,
            caps: self.budget.into_caps()?,
            dry_run: self.dry_run,
            files: validator.files,
            ..Brief::default()
        })
    }
}

impl Budget {
    pub fn into_caps(self) -> Result<Caps, ApiError> {
        fn parse_cap<T, E: std::fmt::Display>(
            amount: Option<CapValue>,
            parse: fn(&str) -> Result<T, E>,
        ) -> Result<Option<T>, ApiError> {
            let parsed = amount.map(|amount| match amount {
                CapValue::Number(number) => parse(&number.to_string()),
                CapValue::Text(text) => parse(&text),
            });
            parsed.transpose().map_err(ApiError::new_invalid_request)
        }
        Ok(Caps {
            tokens: parse_cap(self.tokens, parse_tokens)?,
            cost_usd: parse_cap(self.cost, parse_cost)?,
            turns: parse_cap(self.turns, |text| text.parse().map_err(|_| format!("`{text}` is not a count of turns")))?,
            time: parse_cap(self.time, parse_duration)?,
        })
    }
}
