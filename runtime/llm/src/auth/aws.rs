//! AWS access keys and Signature Version 4.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use forkcast_core::Text;
use reqwest::{Body, Request};
use serde::Deserialize;

use super::{CredentialError, EnvLookup, command::read_command_output, insert_header};

/// The region and service that a signature is valid for.
#[derive(Clone)]
pub(crate) struct AwsScope {
    pub region: String,
    pub service: &'static str,
}

/// Access keys, in the format of a `credential_process`. Does not implement `Debug`, so that it cannot be logged.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct AwsKeys {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
}

impl AwsKeys {
    pub(super) fn from_variables(variables: EnvLookup) -> Option<Self> {
        Some(Self {
            access_key_id: variables("AWS_ACCESS_KEY_ID")?,
            secret_access_key: variables("AWS_SECRET_ACCESS_KEY")?,
            session_token: variables("AWS_SESSION_TOKEN"),
        })
    }

    pub(super) async fn export_from_cli(withheld_variables: &[String]) -> Result<Self, CredentialError> {
        let output =
            read_command_output(&["aws", "configure", "export-credentials", "--format", "process"], withheld_variables)
                .await?;
        serde_json::from_str(&output)
            .map_err(|_| CredentialError::InvalidOutput { program: "aws".into(), expected: "access keys as JSON" })
    }

    pub(super) fn list_secrets(&self) -> Vec<Text> {
        self.session_token.iter().chain([&self.secret_access_key]).map(|secret| secret.as_str().into()).collect()
    }

    pub(super) fn sign_request(&self, scope: &AwsScope, request: &mut Request) -> Result<(), CredentialError> {
        self.add_signature_headers(scope, request)
            .map_err(|error| CredentialError::Signing { cause: error.to_string() })
    }

    fn add_signature_headers(&self, scope: &AwsScope, request: &mut Request) -> Result<(), Box<dyn std::error::Error>> {
        let session_token = self.session_token.clone();
        let identity =
            Credentials::new(&self.access_key_id, &self.secret_access_key, session_token, None, "forkcast").into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&scope.region)
            .name(scope.service)
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Bytes(request.body().and_then(Body::as_bytes).unwrap_or_default());
        let signable = SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, body)?;
        let (instructions, _) = sign(signable, &parameters.into())?.into_parts();
        for (name, value) in instructions.headers() {
            insert_header(request.headers_mut(), name, value)?;
        }
        Ok(())
    }
}
