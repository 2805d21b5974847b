//! Renders one step of a run: its prompts, replies, tool calls and cost.

use forkcast_analysis::format_count;
use forkcast_core::{Message, Text};
use forkcast_journal::{CallEnd, CallIntent, CallResult, JobStatus, StepOutput};
use forkcast_pipeline::RunState;
use forkcast_report::{RunResult, describe_loop_stop, format_cost, format_duration, truncate_line};
use maud::{Html, html};

use super::RunPartialReplies;
use crate::view::{
    ViewContext,
    components::*,
    trace,
    trace::{TraceEntry, TraceKind, VisitTrace},
};

/// An action up to this length fits in its summary line, even on a narrow screen.
const MAX_INLINE_ACTION_BYTES: usize = 36;

/// Renders the steps of one run.
pub struct StepRenderer<'a> {
    pub context: ViewContext<'a>,
    pub run: &'a RunResult,
    /// The run's state at its fork point.
    pub inherited: RunState,
    pub partial_replies: &'a RunPartialReplies,
    pub source: TextSource,
}

impl StepRenderer<'_> {
    /// Returns the status of `visit`, which is also its CSS class.
    pub fn get_visit_class(&self, visit: &VisitTrace) -> String {
        let is_visit_question =
            |(run_id, key): &(_, Text)| *run_id == Some(self.run.id) && key.starts_with(&*visit.key);
        match &visit.step {
            Some(step) => step.outcome.status.to_string(),
            None if self.context.job.state.questions.keys().any(is_visit_question) => "waiting".into(),
            None => self.run.status.to_string(),
        }
    }

    pub fn render_step(&self, visit: &VisitTrace) -> Html {
        let Self { context, run, source, .. } = self;
        let is_node = visit.kind == TraceKind::Node;
        let number = visit.key.rsplit_once('@').and_then(|(_, number)| number.parse::<u32>().ok()).unwrap_or(1);
        let is_nested = visit.key.contains('/');
        let has_called =
            visit.spend.turns > 0 || visit.entries.iter().any(|entry| !matches!(entry, TraceEntry::Note(_)));
        let step = visit.step.as_ref();
        let title = match visit.kind {
            TraceKind::Node => &*visit.node,
            TraceKind::Scoring => "Scoring",
            TraceKind::Other if run.path.is_empty() => "Model calls",
            TraceKind::Other => "Outside the steps",
        };
        let spend_prefix = if visit.is_spend_partial { "at least " } else { "" };
        let is_open = step.is_none() && (run.status == JobStatus::Running || run.path.is_empty());
        html! {
            details.step.nested[is_nested] id={ "step-" (visit.key) } data-node=(visit.node) open[is_open] {
                summary {
                    b { (title) }
                    @if number > 1 { small { "visit " (number) } }
                    span.topic { @if let Some(output) = step.and_then(|step| step.output.as_ref()) { (truncate_line(output.get_text(), 80)) } }
                    @if visit.spend.turns > 0 && visit.spend.get_cost_usd().is_some() { small { (spend_prefix) (format_cost(visit.spend.get_cost_usd())) } }
                    @if is_node { (render_badge(self.get_visit_class(visit))) }
                }
                .detail {
                    .meta {
                        @if let Some(fidelity) = step.and_then(|step| step.fidelity.as_ref()) { span { "Fidelity " b { (fidelity) } } }
                        @if visit.spend.turns > 0 {
                            span { (spend_prefix) (format_count(visit.spend.turns, "model call")) }
                            span { (spend_prefix) (format_count(visit.spend.get_total_tokens(), "token")) }
                        }
                        @if let Some(step) = step { span { (format_duration(step.latency_ms)) } }
                        @if let Some(url) = context.build_run_url(run.id).filter(|_| is_node && !is_nested && context.job.spec.kind.runs_pipelines()) {
                            form action={ (url) "/fork" } {
                                @let relative_visit = number.saturating_sub(self.inherited.count_visits(&visit.node));
                                button name="at" value={ (visit.node) "@" (relative_visit) } { "Fork from here" }
                            }
                        }
                    }
                    (render_omitted_count(visit.earlier_call_count, "earlier model call"))
                    @for entry in &visit.entries { (self.render_entry(entry)) }
                    (render_omitted_count(visit.later_call_count, "later model call"))
                    @if let Some(step) = step {
                        @if let Some(prompt) = step.prompt.as_ref().filter(|_| !has_called) {
                            details.aside { summary { "Prompt" } (source.render_text(prompt)) }
                        }
                        @if let Some(StepOutput::Model(output)) = step.output.as_ref().filter(|_| !has_called) { (source.render_text(output)) }
                        @if let Some(stop_description) = describe_loop_stop(step) { (render_notice(&stop_description)) }
                        @if let Some(reason) = &step.outcome.failure_reason { .fail { (render_notice(reason)) } }
                    }
                }
            }
        }
    }

    fn render_entry(&self, entry: &TraceEntry) -> Html {
        html! { @match entry {
            TraceEntry::Call { line, key, intent, result } => (self.render_call(*line, key, intent, result.as_deref())),
            TraceEntry::Action { line, action, result } => details.aside.code id={ "entry-" (line) } {
                summary { (truncate_line(action, 100)) }
                @if action.len() > MAX_INLINE_ACTION_BYTES || action.contains('\n') { (self.source.render_text(action)) }
                @for output in result.iter().flat_map(trace::list_strings) { (self.source.render_text(output)) }
            },
            TraceEntry::Note(remark) => .remark { (render_text(remark)) },
        } }
    }

    fn render_call(&self, line: usize, key: &Text, intent: &CallIntent, result: Option<&CallResult>) -> Html {
        let source = &self.source;
        let prompt_messages = || intent.latest.iter().filter(|message| !matches!(message, Message::Tool(_)));
        html! {
            @if prompt_messages().next().is_some() { details.aside id={ "entry-" (line) } {
                summary { "Prompt" @if intent.earlier > 0 { ", after " (format_count(intent.earlier as u64, "earlier message")) } }
                @if !intent.system.is_empty() { .system { (source.render_text(&intent.system)) } }
                @for message in prompt_messages() { (source.render_text(message.get_text())) }
            } }
            .message {
                .speaker {
                    b { (intent.model) }
                    span { (format!("{:?}", intent.role).to_lowercase()) }
                    @if result.is_some_and(|result| result.borrowed) { span { "reused" } }
                }
                @match result.map(|result| &result.end) {
                    Some(CallEnd::Answered(reply)) => {
                        (source.render_text(&reply.message.text))
                        @for call in &reply.message.tool_calls { p.omitted { "Calls " (call.name) } }
                    }
                    Some(end) => (render_notice(trace::get_failure_cause(end).unwrap_or_default())),
                    None => @if self.run.status == JobStatus::Running {
                        .arriving { (render_text(self.partial_replies.get(key).map_or("", String::as_str))) }
                    } @else {
                        p.omitted { "No reply was recorded." }
                    },
                }
            }
        }
    }
}
