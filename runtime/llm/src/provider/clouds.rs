//! The URLs and default credentials of Azure, Amazon Bedrock and Google Vertex AI.

use forkcast_core::{Api, ProviderSettings};
use reqwest::Url;

use super::{
    EnvLookup, ProviderTarget, UrlStyle, parse_base_url,
    route::{ModelFamily, ModelRoute},
};
use crate::{
    auth::{AwsScope, CredentialSource},
    setup_error::ProviderSettingError,
};

pub(super) const CLOUD_NAMES: [&str; 3] = ["azure", "bedrock", "vertex"];
pub(super) const AZURE_TOKEN_VARIABLE: &str = "AZURE_OPENAI_AD_TOKEN";
/// Models other than Claude skip the first.
pub(super) const AZURE_KEY_VARIABLES: [&str; 3] =
    ["ANTHROPIC_FOUNDRY_API_KEY", AZURE_TOKEN_VARIABLE, "AZURE_OPENAI_API_KEY"];
pub(super) const BEDROCK_KEY_VARIABLES: [&str; 1] = ["AWS_BEARER_TOKEN_BEDROCK"];
/// The first dated Azure API version that has the Responses API.
const FIRST_AZURE_VERSION_WITH_RESPONSES: &str = "2025-03-01";
const AZURE_TOKEN_COMMAND: &str =
    "az account get-access-token --resource https://cognitiveservices.azure.com --query accessToken --output tsv";

/// The inputs that select a cloud's URL.
pub(super) struct CloudResolver<'a> {
    settings: &'a ProviderSettings,
    variables: EnvLookup<'a>,
    route: ModelRoute,
}

impl<'a> CloudResolver<'a> {
    /// `settings.api` overrides the family in `route`, because a deployment's name need not reveal its model.
    pub fn new(settings: &'a ProviderSettings, variables: EnvLookup<'a>, route: ModelRoute) -> Self {
        let family = match (settings.api, route.family) {
            (Some(Api::Anthropic), _) => ModelFamily::Claude,
            (Some(Api::Gemini), _) => ModelFamily::Gemini,
            (Some(_), ModelFamily::Claude | ModelFamily::Gemini) => ModelFamily::Other,
            (_, family) => family,
        };
        Self { settings, variables, route: ModelRoute { family, ..route } }
    }

    pub fn resolve_azure(&self) -> Result<ProviderTarget, ProviderSettingError> {
        let is_claude = self.route.family == ModelFamily::Claude;
        let resource = self.read_identifier(None, &["ANTHROPIC_FOUNDRY_RESOURCE"])?.filter(|_| is_claude);
        let url = match self.read_url(if is_claude { &["ANTHROPIC_FOUNDRY_BASE_URL"] } else { &[] })? {
            Some(url) => Some(url),
            None if let Some(resource) = resource => {
                Some(build_https_url(&format!("{resource}.services.ai.azure.com"))?)
            }
            None => self.read_url(&["AZURE_OPENAI_ENDPOINT"])?,
        };
        let url =
            url.ok_or(ProviderSettingError::MissingValue { variable: "AZURE_OPENAI_ENDPOINT", setting: "base_url" })?;
        let mut target = ProviderTarget {
            key_variables: &AZURE_KEY_VARIABLES[usize::from(!is_claude)..],
            default_credentials: Some(CredentialSource::AzureCli(
                AZURE_TOKEN_COMMAND.split(' ').map(String::from).collect(),
            )),
            ..ProviderTarget::new(self.select_api(), url)
        };
        if is_api_root(&target.base_url) {
            // A deployment's own URL has no Responses API.
            if has_path_segment(&target.base_url, "deployments") {
                target.api = self.settings.api.unwrap_or(Api::OpenAiChat);
            }
            return Ok(target);
        }
        let dated_version = (self.variables)("OPENAI_API_VERSION").filter(|version| version.starts_with("20"));
        match dated_version {
            _ if is_claude => append_segments(&mut target.base_url, &["anthropic"]),
            None => append_segments(&mut target.base_url, &["openai", "v1"]),
            Some(version) => {
                append_segments(&mut target.base_url, &["openai"]);
                target.base_url.query_pairs_mut().append_pair("api-version", &version);
                if version.as_str() < FIRST_AZURE_VERSION_WITH_RESPONSES {
                    target.api = self.settings.api.unwrap_or(Api::OpenAiChat);
                }
                if target.api == Api::OpenAiChat {
                    target.url_style = UrlStyle::AzureDeployment;
                }
            }
        }
        Ok(target)
    }

    pub fn resolve_bedrock(&self) -> Result<ProviderTarget, ProviderSettingError> {
        const MANTLE_VARIABLE: &str = "ANTHROPIC_BEDROCK_MANTLE_BASE_URL";
        const RUNTIME_VARIABLE: &str = "ANTHROPIC_BEDROCK_BASE_URL";
        let region = self.read_identifier(self.settings.region.as_ref(), &["AWS_REGION", "AWS_DEFAULT_REGION"])?;
        let get_region =
            || region.clone().ok_or(ProviderSettingError::MissingValue { variable: "AWS_REGION", setting: "region" });
        let is_claude = self.route.family == ModelFamily::Claude;
        // Calls must not bypass a gateway that is configured for the runtime service alone.
        let has_runtime_gateway =
            is_claude && (self.variables)(RUNTIME_VARIABLE).is_some() && (self.variables)(MANTLE_VARIABLE).is_none();
        let is_runtime = self.route.is_bedrock_runtime || has_runtime_gateway;
        let url_variable = match (is_claude, is_runtime) {
            (true, true) => RUNTIME_VARIABLE,
            (true, false) => MANTLE_VARIABLE,
            (false, _) => "AWS_BEDROCK_BASE_URL",
        };
        let url = match self.read_url(&[url_variable])? {
            Some(url) => url,
            None if is_runtime => build_https_url(&format!("bedrock-runtime.{}.amazonaws.com", get_region()?))?,
            None => build_https_url(&format!("bedrock-mantle.{}.api.aws", get_region()?))?,
        };
        let is_runtime = is_runtime || url.host_str().is_some_and(|host| host.contains("bedrock-runtime"));
        let service = if is_runtime { "bedrock" } else { "bedrock-mantle" };
        let has_bearer_token = self.settings.api_key_env.is_some()
            || self.settings.token_command.is_some()
            || (self.variables)(BEDROCK_KEY_VARIABLES[0]).is_some();
        // A bearer token needs no region.
        let scope = if has_bearer_token { None } else { Some(AwsScope { region: get_region()?, service }) };
        let mut target = ProviderTarget {
            key_variables: &BEDROCK_KEY_VARIABLES,
            default_credentials: scope.map(|scope| CredentialSource::from_aws_variables(scope, self.variables)),
            ..ProviderTarget::new(self.select_api(), url)
        };
        match (self.route.family, is_runtime) {
            _ if is_api_root(&target.base_url) => {}
            (ModelFamily::Claude, true) => target.url_style = UrlStyle::BedrockInvoke,
            (ModelFamily::Claude, false) => append_segments(&mut target.base_url, &["anthropic"]),
            (ModelFamily::Gpt, _) | (_, true) => append_segments(&mut target.base_url, &["openai", "v1"]),
            (_, false) => append_segments(&mut target.base_url, &["v1"]),
        }
        Ok(target)
    }

    pub fn resolve_vertex(&self) -> Result<ProviderTarget, ProviderSettingError> {
        // Each vendor's SDK has its own variables. The model's vendor takes precedence.
        let order_variables = |google, anthropic| match self.route.family {
            ModelFamily::Claude => [anthropic, google],
            _ => [google, anthropic],
        };
        let location_variables = order_variables("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION");
        let location = self.read_identifier(self.settings.region.as_ref(), &location_variables)?;
        let location = location.as_deref().unwrap_or("global");
        let url = match self.read_url(&order_variables("GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"))? {
            Some(url) => url,
            None => build_https_url(&match location {
                "global" => "aiplatform.googleapis.com".into(),
                "us" | "eu" => format!("aiplatform.{location}.rep.googleapis.com"),
                _ => format!("{location}-aiplatform.googleapis.com"),
            })?,
        };
        let mut target = ProviderTarget {
            default_credentials: Some(CredentialSource::GoogleDefault),
            ..ProviderTarget::new(self.select_api(), url)
        };
        if has_path_segment(&target.base_url, "projects") {
            target.api = self.settings.api.unwrap_or(Api::OpenAiChat);
            return Ok(target);
        }
        let project_variables = order_variables("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID");
        let project = self.settings.project.clone().or_else(|| project_variables.into_iter().find_map(self.variables));
        let project = project
            .ok_or(ProviderSettingError::MissingValue { variable: "GOOGLE_CLOUD_PROJECT", setting: "project" })?;
        let (version, resource_path, url_style): (_, &[&str], _) = match self.route.family {
            ModelFamily::Claude => ("v1", &["publishers", "anthropic"], UrlStyle::VertexClaude),
            ModelFamily::Gemini => ("v1beta1", &["publishers", "google"], UrlStyle::VertexGemini),
            ModelFamily::Gpt => ("v1", &["publishers", "openai", "v1"], UrlStyle::Standard),
            ModelFamily::Other => ("v1", &["endpoints", "openapi"], UrlStyle::Standard),
        };
        if !has_path_segment(&target.base_url, "v1") && !has_path_segment(&target.base_url, "v1beta1") {
            append_segments(&mut target.base_url, &[version]);
        }
        append_segments(&mut target.base_url, &["projects", &project, "locations", location]);
        append_segments(&mut target.base_url, resource_path);
        Ok(ProviderTarget { url_style, ..target })
    }

    fn select_api(&self) -> Api {
        self.settings.api.unwrap_or(match self.route.family {
            ModelFamily::Claude => Api::Anthropic,
            ModelFamily::Gemini => Api::Gemini,
            ModelFamily::Gpt => Api::OpenAiResponses,
            ModelFamily::Other => Api::OpenAiChat,
        })
    }

    /// Returns the `base_url` setting, or else the first of `variable_names` that is set.
    fn read_url(&self, variable_names: &[&'static str]) -> Result<Option<Url>, ProviderSettingError> {
        let source = self.find_value(self.settings.base_url.as_ref().map(|url| ("base_url", url)), variable_names);
        source.map(|(setting, text)| parse_base_url(setting, &text)).transpose()
    }

    /// Returns `region`, or else the first of `variable_names` that is set. The value becomes part of a host name, so
    /// any other character than a letter, a digit or a hyphen could send credentials to another domain.
    fn read_identifier(
        &self,
        region: Option<&String>,
        variable_names: &[&'static str],
    ) -> Result<Option<String>, ProviderSettingError> {
        match self.find_value(region.map(|region| ("region", region)), variable_names) {
            Some((setting, text)) if !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') => {
                Err(ProviderSettingError::InvalidIdentifier { setting })
            }
            source => Ok(source.map(|(_, text)| text)),
        }
    }

    /// Returns the name and value of `setting`, or else of the first of `variable_names` that is set.
    fn find_value(
        &self,
        setting: Option<(&'static str, &String)>,
        variable_names: &[&'static str],
    ) -> Option<(&'static str, String)> {
        let find_variable = || variable_names.iter().find_map(|&name| Some((name, (self.variables)(name)?)));
        setting.map(|(name, value)| (name, value.clone())).or_else(find_variable)
    }
}

fn build_https_url(host: &str) -> Result<Url, ProviderSettingError> {
    parse_base_url("base_url", &format!("https://{host}"))
}

/// Whether `url` already has the path of one API, and not only the address of the cloud's service.
fn is_api_root(url: &Url) -> bool {
    let is_bare_azure_path = url.path().trim_end_matches('/').ends_with("/openai") && url.query().is_none();
    !is_bare_azure_path && ["openai", "anthropic", "v1"].iter().any(|segment| has_path_segment(url, segment))
}

pub(super) fn has_path_segment(url: &Url, segment: &str) -> bool {
    url.path().split('/').any(|candidate| candidate == segment)
}

/// Appends `segments`, percent-encoded, without repeating the first if `url` already ends with it.
pub(crate) fn append_segments(url: &mut Url, segments: &[&str]) {
    let is_first_present = url.path().trim_end_matches('/').rsplit('/').next() == segments.first().copied();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(&segments[usize::from(is_first_present)..]);
    }
}
