//! The forms that start a run or a fork.

use forkcast_report::RunResult;
use maud::{Html, html};

use super::{environment::render_environment_consent, render_error_placeholder};
use crate::view::{ViewContext, site, site::RefreshRate};

const SAMPLE_PIPELINE: &str = "digraph haiku {
  start [shape=Mdiamond]
  exit  [shape=Msquare]
  draft [prompt=\"Write a haiku about $topic\"]
  start -> draft -> exit
}";

const SAMPLE_PIPELINE_TWINS: &str = "repeats = 6

[twins.current]

[twins.concise]
system = \"Be as brief as the task allows.\"
";

const SAMPLE_PROGRAM_TWINS: &str = "repeats = 6

[twins.current]

[twins.steady]
temperature = 0
";

const SAMPLE_SCORE: &str = "
[scores.good]
judge = \"Does the output do what was asked, and do it well?\"
";

/// The run that a new job starts from.
#[derive(Clone, Copy)]
pub struct ForkSource<'a> {
    pub context: ViewContext<'a>,
    pub run: &'a RunResult,
    /// The text of the project's twins.toml.
    pub project_twins: Option<&'a str>,
}

/// The parts of a form that starts a job from a [`ForkSource`].
pub(super) struct SourceForm<'a> {
    pub title: &'a str,
    pub lead: &'a str,
    /// The last segment of the API route.
    pub action: &'a str,
    pub button: &'a str,
    /// The twins to suggest if the project has no twins.toml.
    pub sample_twins: &'a str,
    pub fields: Html,
}

pub(super) fn render_cost_cap_input() -> Html {
    html! { label { "Cost cap " small { "in US dollars" } input name="budget.cost" inputmode="decimal" placeholder="The project's default"; } }
}

pub fn render_run_form(pipelines: &[String]) -> String {
    let content = html! {
        (site::render_title("New job", "Start a run", html! {}))
        section.close { form.card.padded.form data-post="/pipelines" data-opens-job {
            label {
                "Pipeline file"
                input name="file" list="pipelines" autocomplete="off" placeholder=(pipelines.first().map_or("pipeline.dot", String::as_str));
                datalist #pipelines { @for name in pipelines { option value=(name) {} } }
            }
            label { "Or a pipeline's text" textarea name="dot" rows="10" spellcheck="false" placeholder=(SAMPLE_PIPELINE) {} }
            label { "Parameters " small { "one a line" } textarea name="params" rows="2" spellcheck="false" placeholder="topic=autumn rain" {} }
            .beside {
                label { "Model " small { "where nothing names one" } input name="model" placeholder="The project's default"; }
                (render_cost_cap_input())
            }
            label.check { input type="checkbox" name="dry_run"; " Dry run " small { "with no model call and no command" } }
            (render_error_placeholder())
            button.primary { "Start" }
        } }
    };
    site::render_page("Start a run", RefreshRate::Never, content)
}

/// Renders the form that forks `source` just before `at`, which is a node or the number of a program's call.
pub fn render_fork_form(source: ForkSource, at: &str) -> String {
    let is_program = source.context.job.spec.program.is_some();
    let fields = html! {
        .beside {
            label { "Just before " @if is_program { small { "the number of a call" } } input name="at" value=(at) required; }
            @if !is_program { label { "Stop after " small { "a node" } input name="until" placeholder="The end of the pipeline"; } }
            (render_cost_cap_input())
        }
        @if !is_program { label.check { input type="checkbox" name="dry_run" checked[source.context.result.dry_run]; " Dry run" } }
    };
    let form = SourceForm {
        title: "Fork this run",
        lead: "Every twin starts from the same history and files. The run and your own files stay as they are.",
        action: "fork",
        button: "Fork",
        sample_twins: if is_program { SAMPLE_PROGRAM_TWINS } else { SAMPLE_PIPELINE_TWINS },
        fields,
    };
    render_source_form(source, form)
}

pub(super) fn render_source_form(source: ForkSource, form: SourceForm) -> String {
    let ViewContext { job, result, .. } = source.context;
    let content = html! {
        (site::render_title(&result.name, form.title, html! {}))
        section.close { form.card.padded.form data-post={ "/pipelines/" (result.job) "/" (form.action) } data-opens-job {
            p.lead { (form.lead) }
            input type="hidden" name="run" value=(job.format_run_argument(source.run.id));
            (form.fields)
            label {
                "Twins and scores "
                small { @if source.project_twins.is_some() { "from twins.toml, which edits here do not change" } @else { "as in a twins file" } }
                textarea name="twins" rows="14" spellcheck="false" required { @match source.project_twins {
                    Some(text) => (text),
                    None => { (form.sample_twins) (SAMPLE_SCORE) }
                } }
            }
            (render_execution_notice(source))
            (render_environment_consent(&job.dir, None))
            (render_error_placeholder())
            button.primary { (form.button) }
        } }
    };
    site::render_page(form.title, RefreshRate::Never, content)
}

/// For a recorded program, says which command the new job executes, and under which rules.
fn render_execution_notice(source: ForkSource) -> Html {
    let spec = &source.context.job.spec;
    let Some(program) = &spec.program else { return Html::default() };
    let command = spec.get_twin(source.run.id).program.command.as_ref().unwrap_or(&program.command);
    html! { .notice {
        "Each run executes " code { (command.join(" ")) } " again, or its twin's own command, in a private copy of the files. "
        "The project's sandbox settings apply: if they allow network access, the program repeats its network calls. "
        "A score's command runs with your permissions."
    } }
}
