//! A recorded program as a timeline of its model calls and tools.

use std::collections::{HashMap, VecDeque};

use forkcast_analysis::format_count;
use forkcast_core::{AssistantMessage, Message, ToolCall, ToolResult};
use forkcast_journal::{JobStatus, JournalError, ProgramCall};
use forkcast_report::{RunResult, format_cost, truncate_line};
use maud::{Html, html};

use super::{RenderResult, ViewContext, components::*, site, site::RefreshRate};

const CALLS_PER_PAGE: usize = 100;
const MAX_EXCERPT_CHARS: usize = 120;

/// One numbered call, with the results that the program later sent for its tool calls.
struct TimelineEntry<'a> {
    /// As `fork --at` counts it.
    number: usize,
    call: &'a ProgramCall,
    /// The messages since the previous reply, without the results in earlier entries' `tools`.
    inputs: Vec<&'a Message>,
    reply: Option<&'a AssistantMessage>,
    tools: Vec<ToolUse<'a>>,
}

struct ToolUse<'a> {
    call: &'a ToolCall,
    result: Option<&'a ToolResult>,
}

fn build_entries(calls: &[ProgramCall]) -> Vec<TimelineEntry<'_>> {
    let mut entries: Vec<TimelineEntry> = Vec::new();
    // By tool call id: the latest entry that uses the id, and the indexes of its tools that have no result yet. Some
    // servers repeat ids.
    let mut pending_tools: HashMap<&str, (usize, VecDeque<usize>)> = HashMap::new();
    for call in calls.iter().filter(|call| call.is_numbered()) {
        let (reply, messages) = match call.messages.split_last() {
            Some((Message::Assistant(reply), messages)) => (Some(reply), messages),
            _ => (None, &call.messages[..]),
        };
        let mut inputs = Vec::new();
        for message in messages {
            if let Message::Tool(result) = message
                && let Some((entry_index, tool_indexes)) = pending_tools.get_mut(&*result.call_id)
                && let Some(tool_index) = tool_indexes.pop_front()
            {
                entries[*entry_index].tools[tool_index].result = Some(result);
            } else {
                inputs.push(message);
            }
        }
        let mut tools = Vec::new();
        for tool_call in reply.iter().flat_map(|reply| &reply.tool_calls) {
            let pending = pending_tools.entry(&*tool_call.id).or_default();
            if pending.0 != entries.len() {
                *pending = (entries.len(), VecDeque::new());
            }
            pending.1.push_back(tools.len());
            tools.push(ToolUse { call: tool_call, result: None });
        }
        entries.push(TimelineEntry { number: entries.len() + 1, call, inputs, reply, tools });
    }
    entries
}

/// Renders the first page of the timeline of `run`, and below it `events`, collapsed.
pub fn render_program_run(context: ViewContext, run: &RunResult, events: Html) -> RenderResult {
    Ok(html! { div {
        (render_timeline(context, run, 0)?)
        details.events #events { summary { "Every event, with system prompts, retries and scoring" } (events) }
    } })
}

/// Renders a later part of a long timeline as a page of its own.
pub fn render_calls_page(context: ViewContext, run: &RunResult, page: usize) -> Result<String, JournalError> {
    let run_link = html! { a.button href=[context.build_run_url(run.id)] { "Back to the run" } };
    let content =
        html! { (site::render_title(&run.run, &context.result.name, run_link)) (render_timeline(context, run, page)?) };
    let refresh = if run.status == JobStatus::Running { RefreshRate::Slow } else { RefreshRate::Never };
    Ok(site::render_page(&context.result.name, refresh, content))
}

fn render_timeline(context: ViewContext, run: &RunResult, page: usize) -> RenderResult {
    let calls = context.job.read_program_calls(run.id)?;
    let entries = build_entries(&calls);
    let run_url = context.build_run_url(run.id);
    let query = format!("{}/calls?", run_url.as_deref().unwrap_or_default());
    let (page_range, pager) = site::build_pagination(entries.len(), CALLS_PER_PAGE, page, &query);
    let omitted_count = entries.len() - page_range.len();
    // A replay cannot be forked.
    let action_url = run_url.as_deref().filter(|_| context.job.spec.replay.is_none() && !entries.is_empty());
    Ok(html! {
        section #steps {
            .title {
                h2 { "Calls and tools" }
                @if let Some(url) = action_url.filter(|_| run.stop.is_some()) {
                    a.button href={ (url) "/bisect" } { "Find the decisive step" }
                }
            }
            @if entries.is_empty() {
                (render_empty_state("No model call", html! { "A call appears here when it has its reply." }))
            } @else {
                ol.card.timeline #timeline { @for entry in &entries[page_range] { (render_entry(entry, run, action_url)) } }
                @if run_url.is_some() { (pager) } @else { (render_omitted_count(omitted_count, "later call")) }
            }
        }
    })
}

fn render_entry(entry: &TimelineEntry, run: &RunResult, action_url: Option<&str>) -> Html {
    let TimelineEntry { number, call, .. } = entry;
    let is_replayed = run.first_live_call.is_some_and(|first_live| *number < first_live);
    html! {
        li.call.replayed[is_replayed] id={ "call-" (number) } {
            header {
                b { "Call " (number) }
                small {
                    (call.model) " · " (format_count(call.spend.get_total_tokens(), "token"))
                    @if let Some(usd) = call.spend.get_cost_usd() { " · " (format_cost(Some(usd))) }
                }
                @if is_replayed { (render_badge("replayed")) }
                @if call.is_concurrent { (render_badge("concurrent")) }
                @if let Some(url) = action_url { span.actions {
                    a.button href={ (url) "/fork?at=" (number) } { "Fork from here" }
                    @if entry.reply.is_some() { a.button href={ (url) "/reply?at=" (number) } { "Edit this reply" } }
                } }
            }
            @for message in &entry.inputs { (render_input(message)) }
            @match entry.reply {
                Some(reply) => @if !reply.text.trim().is_empty() { .message { (render_text(&reply.text)) } },
                None => p.omitted { "The response has no message." },
            }
            @for tool in &entry.tools { (render_tool_use(tool)) }
        }
    }
}

fn render_input(message: &Message) -> Html {
    let text = message.get_text();
    html! { @match message {
        Message::Image(_) => p.omitted { "The program sent an image." },
        _ => details.aside {
            summary { b { "Sent" } " " (truncate_line(text, MAX_EXCERPT_CHARS)) }
            (render_text(text))
        },
    } }
}

fn render_tool_use(tool: &ToolUse) -> Html {
    let has_failed = tool.result.is_some_and(|result| result.is_error);
    html! {
        details.aside.code.tool.fail[has_failed] {
            summary {
                b { (tool.call.name) } " " (truncate_line(&tool.call.arguments, MAX_EXCERPT_CHARS / 2))
                @if let Some(result) = tool.result { " → " (truncate_line(&result.text, MAX_EXCERPT_CHARS)) }
            }
            (render_text(&tool.call.arguments))
            @match tool.result {
                Some(result) => (render_text(&result.text)),
                None => p.omitted { "The program sent no result." },
            }
        }
    }
}
