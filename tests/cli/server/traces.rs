//! OpenTelemetry export to a mock collector.

use std::sync::{Arc, Mutex};

use axum::{Router, body::Bytes, http::HeaderMap, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value::Value as Attribute},
    trace::v1::{Span, status::StatusCode as SpanStatusCode},
};
use prost::Message;

use super::*;

struct MockCollector {
    url: String,
    received: Arc<Mutex<Vec<(HeaderMap, Bytes)>>>,
    _runtime: tokio::runtime::Runtime,
}

impl MockCollector {
    fn start_server() -> Self {
        let (runtime, received) = (tokio::runtime::Runtime::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, request_log) = (format!("http://{}", listener.local_addr().unwrap()), received.clone());
        let record_request =
            move |headers: HeaderMap, body: Bytes| async move { request_log.lock().unwrap().push((headers, body)) };
        runtime.spawn(axum::serve(listener, Router::new().route("/v1/traces", post(record_request))).into_future());
        Self { url, received, _runtime: runtime }
    }

    fn run_pipeline(&self, project: &TestProject, variables: &[(&str, &str)]) -> ProcessOutput {
        let mut command =
            project.write_file("p.dot", ONE_NODE_PIPELINE).build_command("run p.dot --json --param topic=marmalade");
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url).envs(variables.iter().copied());
        ProcessOutput::from(command.output().unwrap()).assert_exit_code(0)
    }

    fn list_spans(&self) -> Vec<Span> {
        let received = self.received.lock().unwrap();
        let batches =
            received.iter().flat_map(|(_, body)| ExportTraceServiceRequest::decode(&body[..]).unwrap().resource_spans);
        batches.flat_map(|batch| batch.scope_spans).flat_map(|scope| scope.spans).collect()
    }
}

fn find_attribute(attributes: &[KeyValue], key: &str) -> Option<Attribute> {
    attributes.iter().find(|attribute| attribute.key == key)?.value.clone()?.value
}

#[test]
fn spans_are_nested_have_genai_attributes_and_contain_no_message_text() {
    let (collector, project) =
        (MockCollector::start_server(), TestProject::new(|_| MockResponse::from_text("Seville oranges")));
    let result = collector.run_pipeline(&project, &[("OTEL_EXPORTER_OTLP_HEADERS", "x-team=docs")]).parse_json();
    let spans = collector.list_spans();
    for (headers, body) in collector.received.lock().unwrap().iter() {
        assert_eq!(headers["x-team"], "docs");
        assert!(["marmalade", "Seville", API_KEY].iter().all(|text| !String::from_utf8_lossy(body).contains(text)));
        for batch in ExportTraceServiceRequest::decode(&body[..]).unwrap().resource_spans {
            let service = find_attribute(&batch.resource.unwrap().attributes, "service.name");
            assert_eq!(service, Some(Attribute::StringValue("forkcast".into())));
        }
    }

    let chat = spans.iter().find(|span| span.name == "chat small").expect("a span for the call");
    let ancestors =
        std::iter::successors(Some(chat), |span| spans.iter().find(|parent| parent.span_id == span.parent_span_id));
    assert_eq!(ancestors.map(|span| &*span.name).collect::<Vec<_>>(), ["chat small", "only", "run", "job"]);
    assert_eq!(find_attribute(&chat.attributes, "gen_ai.provider.name"), Some(Attribute::StringValue("lab".into())));
    let tokens = result["usage"]["input_tokens"].as_i64().map(Attribute::IntValue);
    assert_eq!(find_attribute(&chat.attributes, "gen_ai.usage.input_tokens"), tokens);
}

#[test]
fn a_call_span_has_the_conventions_provider_name_error_type_finish_reason_and_token_details() {
    let project = TestProject::new(|request| {
        let candidate = json!({"content": {"parts": [{"text": "Done."}]}, "finishReason": "STOP"});
        let usage = json!({"promptTokenCount": 20, "cachedContentTokenCount": 8, "candidatesTokenCount": 2, "thoughtsTokenCount": 5});
        match request.index {
            0 => MockResponse::from_error(429, "Slow down").with_header("retry-after", "0"),
            _ => MockResponse::from_raw(
                200,
                "application/json",
                json!({"candidates": [candidate], "usageMetadata": usage}).to_string(),
            ),
        }
    });
    let base_url = project.server.get_base_url();
    project
        .write_file("forkcast.toml", &format!("model = 'gemini/flash'\n[providers.gemini]\nbase_url = '{base_url}'"));
    let collector = MockCollector::start_server();
    collector.run_pipeline(&project, &[("GEMINI_API_KEY", API_KEY)]);
    let spans = Vec::from_iter(collector.list_spans().into_iter().filter(|span| span.name == "chat flash"));
    let [failed, answered] = &spans[..] else { panic!("expected 2 spans: {spans:?}") };
    assert_eq!(failed.status.as_ref().unwrap().code(), SpanStatusCode::Error);
    assert_eq!(find_attribute(&failed.attributes, "error.type"), Some(Attribute::StringValue("rate_limited".into())));
    for (key, expected) in [
        ("error.type", None),
        ("gen_ai.provider.name", Some(Attribute::StringValue("gcp.gemini".into()))),
        ("gen_ai.usage.output_tokens", Some(Attribute::IntValue(7))),
        ("gen_ai.usage.cache_read.input_tokens", Some(Attribute::IntValue(8))),
        ("gen_ai.usage.reasoning.output_tokens", Some(Attribute::IntValue(5))),
    ] {
        assert_eq!(find_attribute(&answered.attributes, key), expected, "{key}");
    }
    let Some(Attribute::ArrayValue(reasons)) = find_attribute(&answered.attributes, "gen_ai.response.finish_reasons")
    else {
        panic!("finish_reasons is not an array")
    };
    assert_eq!(reasons.values[0].value, Some(Attribute::StringValue("stop".into())));
}

#[test]
fn nothing_is_exported_when_disabled_and_a_failed_export_fails_no_job() {
    let (collector, project) = (MockCollector::start_server(), TestProject::new(echo_request));
    collector.run_pipeline(&project, &[("OTEL_SDK_DISABLED", "TRUE")]);
    collector.run_pipeline(&project, &[("OTEL_TRACES_EXPORTER", "none")]);
    collector
        .run_pipeline(&project, &[("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")])
        .assert_output_contains(&["http/protobuf"]);
    let invalid_url = format!("{}/nowhere", collector.url);
    collector
        .run_pipeline(&project, &[("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &invalid_url)])
        .assert_output_contains(&["did not reach"]);
    assert!(collector.received.lock().unwrap().is_empty());
}
