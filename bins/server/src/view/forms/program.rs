//! The forms that edit a recorded program's reply, and that search for its decisive step.

use forkcast_actors::DEFAULT_MAX_RUNS;
use forkcast_core::Message;
use forkcast_journal::ProgramCall;
use maud::html;

use super::launch::{ForkSource, SourceForm, render_cost_cap_input, render_source_form};

/// Renders the form that forks `source` at `call`, whose number is `number`, with another reply.
pub fn render_reply_form(source: ForkSource, number: usize, call: &ProgramCall) -> String {
    let reply_text = match call.messages.last() {
        Some(Message::Assistant(reply)) => &*reply.text,
        _ => "",
    };
    let fields = html! {
        input type="hidden" name="at" value=(number);
        label {
            "Reply "
            @if !call.tools.is_empty() { small { "this text also replaces its call of " (call.tools.join(", ")) } }
            // An HTML parser drops a textarea's first newline.
            textarea name="reply" rows="8" required { "\n" (reply_text) }
        }
        .beside { (render_cost_cap_input()) }
    };
    let form = SourceForm {
        title: &format!("Edit the reply to call {number}"),
        lead: "Two twins continue from this call: the control below, which asks the model again, and a copy of it that \
               gets your reply. Other twins below do not run.",
        action: "fork",
        button: "Compare with this reply",
        sample_twins: "repeats = 6\n\n[twins.current]\n",
        fields,
    };
    render_source_form(source, form)
}

/// Renders the form that bisects `source`.
pub fn render_bisect_form(source: ForkSource) -> String {
    let fields = html! { .beside {
        label { "Probe limit " small { "each is a rerun" } input type="number" name="max_runs" min="1" value=(DEFAULT_MAX_RUNS) required; }
        label { "Rerun as " small { "a twin below" } input name="twin" placeholder="The run's own, or the control"; }
        (render_cost_cap_input())
    } };
    let form = SourceForm {
        title: "Find the decisive step",
        lead: "The run is repeated from different steps, to find the one at which it was lost. A rerun passes if the \
               first score has its best value.",
        action: "bisect",
        button: "Start the search",
        sample_twins: "[twins.current]\n",
        fields,
    };
    render_source_form(source, form)
}
