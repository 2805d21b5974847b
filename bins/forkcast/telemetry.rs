//! Configures tracing: warnings go to stderr, and spans to an OpenTelemetry collector if one is configured.

use std::io::{self, Write};

use forkcast_report::redact_output;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing_subscriber::{EnvFilter, Layer, filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

use crate::terminal::print_stderr;

/// Flushes pending spans on drop.
pub struct TelemetryGuard(Option<SdkTracerProvider>);

/// Why traces cannot be exported.
#[derive(Debug, thiserror::Error)]
enum TracingSetupError {
    #[error("forkcast supports only the OTLP protocol http/protobuf, not {0}. Use the collector's HTTP port")]
    UnsupportedProtocol(String),
    #[error(transparent)]
    Exporter(#[from] opentelemetry_otlp::ExporterBuildError),
}

/// The log layer writes each event in one call, so no secret is split between two.
struct RedactingStderr;

impl Write for RedactingStderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(redact_output(&String::from_utf8_lossy(event)).as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

pub fn init_telemetry() -> TelemetryGuard {
    let filter = EnvFilter::try_from_env("FORKCAST_LOG").unwrap_or_else(|_| EnvFilter::new("forkcast=warn"));
    let log = tracing_subscriber::fmt::layer().with_writer(|| RedactingStderr).with_ansi(false);
    let provider = is_export_enabled().then(build_tracer_provider).and_then(|provider| {
        provider.inspect_err(|cause| print_stderr(&format!("warning: no traces are exported: {cause}"))).ok()
    });
    // Events may quote a model or a provider, so only spans leave the process.
    let spans = provider.as_ref().map(|provider| {
        let layer = tracing_opentelemetry::layer().with_location(false).with_threads(false);
        let span_filter = filter_fn(|metadata| metadata.is_span() && metadata.target().starts_with("forkcast"));
        layer.with_tracer(provider.tracer("forkcast")).with_filter(span_filter)
    });
    let registry = tracing_subscriber::registry().with(log.without_time().with_target(false).with_filter(filter));
    match spans {
        Some(spans) => registry.with(spans).init(),
        None => registry.init(),
    }
    TelemetryGuard(provider)
}

/// Returns the variable `name`, trimmed and lowercased. The OpenTelemetry specification treats an empty value as unset.
fn read_env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}

fn read_otlp_setting(name: &str) -> Option<String> {
    read_env_var(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| read_env_var(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn is_export_enabled() -> bool {
    let is_otlp_selected = match read_env_var("OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters.split(',').any(|exporter| exporter.trim() == "otlp"),
        None => read_otlp_setting("ENDPOINT").is_some(),
    };
    is_otlp_selected && read_env_var("OTEL_SDK_DISABLED").as_deref() != Some("true")
}

fn build_tracer_provider() -> Result<SdkTracerProvider, TracingSetupError> {
    if let Some(protocol) = read_otlp_setting("PROTOCOL").filter(|protocol| protocol != "http/protobuf") {
        return Err(TracingSetupError::UnsupportedProtocol(protocol));
    }
    let mut resource = Resource::builder();
    let has_service_name = read_env_var("OTEL_SERVICE_NAME").is_some()
        || read_env_var("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
    if !has_service_name {
        resource = resource.with_service_name("forkcast");
    }
    let exporter = SpanExporter::builder().with_http().build()?;
    Ok(SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build())
}

impl Drop for TelemetryGuard {
    fn drop(&mut self) {
        if let Some(Err(cause)) = self.0.as_ref().map(SdkTracerProvider::force_flush) {
            print_stderr(&format!("warning: some traces did not reach the OpenTelemetry collector: {cause}"));
        }
    }
}
