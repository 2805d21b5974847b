use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use forkcast_actors::{ForkPoint, NewJob};
use forkcast_config::TwinsFile;
use forkcast_journal::JobStatus;
use forkcast_pipeline::{BudgetReport, JobPlan, NodePlan, SpendBound, SpendEstimate, TwinPlan};
use forkcast_report::{format_cost, truncate_line};
use forkcast_services::Options;
use serde::Serialize;

use super::{
    experiment::PromptFlags,
    job_builder::{ForkSelection, is_job_reference},
};
use crate::{
    CliExitCode,
    error::{Result, UsageError},
    flags::{JobFlags, add_twins_input},
    foreground,
    import_flags::ImportFlags,
    import_preview::ImportPreview,
    terminal,
    terminal::{create_table, format_count, format_thousands},
};

const MAX_LISTED_CUTS: usize = 40;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true).args(["sources", "prompts", "command"]))]
pub struct PlanArgs {
    /// A pipeline; a job, with --at; or files and directories of conversations
    #[arg(value_name = "FILE.dot | JOB | TRANSCRIPTS")]
    sources: Vec<PathBuf>,
    /// In place of a pipeline: a program to run for each case and twin
    #[arg(last = true, value_name = "COMMAND", requires_all = ["cases", "twins"])]
    command: Vec<String>,
    /// The twins file
    #[arg(long, value_name = "FILE")]
    twins: Option<PathBuf>,
    /// An experiment's cases
    #[arg(long, value_name = "FILE", conflicts_with_all = ["filters", "input_format"])]
    cases: Option<PathBuf>,
    #[command(flatten)]
    prompt_flags: PromptFlags,
    /// Fork the job just before this node; or each conversation just before this model turn
    #[arg(long, value_name = "NODE[@VISIT]", conflicts_with = "cases")]
    at: Option<ForkPoint>,
    /// The node after which the twins stop
    #[arg(long, value_name = "NODE", requires = "at")]
    until: Option<String>,
    /// Which of the job's runs to fork, if it has several
    #[arg(long, requires = "at")]
    run: Option<String>,
    /// Run and pay for this many random cases, as a job that --reuse can take, and extrapolate their cost
    #[arg(long, value_name = "N", conflicts_with_all = ["dry_run", "replay"])]
    pilot: Option<NonZeroUsize>,
    #[command(flatten)]
    import: ImportFlags,
    #[command(flatten)]
    job: JobFlags,
}

/// What `plan` prints.
#[derive(Serialize)]
struct PlanReport {
    #[serde(flatten)]
    plan: JobPlan,
    #[serde(skip_serializing_if = "Option::is_none")]
    pilot: Option<PilotSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    import: Option<ImportPreview>,
}

#[derive(Serialize)]
struct PilotSummary {
    job: String,
    cases: usize,
    cost_usd: Option<f64>,
}

impl PlanArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let options = self.job.session.build_options();
        let job = self.create_job(&options)?;
        if self.pilot.is_some() && job.spec.kind == forkcast_journal::JobKind::Run {
            return Err(UsageError::MissingTwins.into());
        }
        // A pilot prints the warnings when it starts.
        for pipeline in job.pipelines.iter().filter(|pipeline| !pipeline.warnings.is_empty() && self.pilot.is_none()) {
            terminal::print_diagnostics(&pipeline.warnings, &pipeline.path, &pipeline.source);
        }
        let import = ImportPreview::from_job(&job);
        let (planned_job, pilot_job) =
            if self.pilot.is_some() { (job.copy_for_plan(), Some(job)) } else { (job, None) };
        let mut report = PlanReport { import, plan: planned_job.build_plan(options.clone()).await?, pilot: None };
        if let Some((case_count, mut job)) = self.pilot.zip(pilot_job) {
            add_twins_input(&mut job.spec, self.twins.as_deref());
            let population = job.sample_cases(case_count.get())?;
            let pilot = foreground::run_new_job(job, options).await?;
            if pilot.get_status() != JobStatus::Success {
                terminal::print_stderr("the pilot did not succeed, so its cost is not extrapolated");
                return foreground::print_result(&pilot, json);
            }
            report.plan.expected = population.extrapolate_spend(&pilot);
            report.pilot = Some(PilotSummary {
                job: pilot.spec.id.clone(),
                cases: case_count.get().min(report.plan.cases),
                cost_usd: pilot.state.paid.get_cost_usd(),
            });
        }
        if json {
            terminal::print_json(&report)?
        } else {
            terminal::print_stdout(&render_plan(&report))?
        }
        Ok(CliExitCode::Success)
    }

    fn create_job(&self, options: &Options) -> Result<NewJob> {
        let file = match &self.sources[..] {
            _ if self.at.is_some() => None,
            [file] => Some(&**file).filter(|file| is_pipeline(file)),
            files if files.iter().any(|file| is_pipeline(file)) => return Err(UsageError::SeveralPipelines.into()),
            _ => None,
        };
        let twins_path = self.twins.as_deref();
        if let Some(cases) = &self.cases {
            if file.is_none() && !self.sources.is_empty() {
                return Err(UsageError::CasesWithoutPipeline.into());
            }
            return self.prompt_flags.create_experiment(file, &self.command, cases, twins_path, &self.job, options);
        }
        let brief = self.prompt_flags.build_brief(&self.job)?;
        let twins = twins_path.map(TwinsFile::load_file).transpose()?.map(|twins| self.import.apply_to_twins(twins));
        match (file, twins, &self.sources[..]) {
            (Some(file), None, _) => Ok(NewJob::run(file, &brief, options)?),
            (Some(file), Some(twins), _) => Ok(NewJob::new_experiment(file, None, twins, &brief, options)?),
            (None, None, [source]) if self.at.is_none() && is_job_reference(source) => {
                Err(UsageError::MissingForkPoint { job: source.clone() }.into())
            }
            (None, None, _) => Err(UsageError::MissingTwins.into()),
            (None, Some(twins), sources) => {
                let (at, until, run) = (self.at.as_ref(), self.until.as_deref(), self.run.as_deref());
                ForkSelection { sources, at, until, run }.create_job(twins, &brief, options)
            }
        }
    }
}

fn is_pipeline(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| ["dot", "gv", "fabro"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

fn render_plan(report: &PlanReport) -> String {
    let plan = &report.plan;
    let forks = if plan.cuts.is_empty() {
        String::new()
    } else {
        format!("{} of ", format_count(plan.cuts.len() as u64, "fork"))
    };
    let heading = format!(
        "{}: {forks}{} × {} × {} = {}",
        plan.name,
        format_count(plan.cases as u64, "case"),
        format_count(plan.twins.len() as u64, "twin"),
        format_count(plan.repeats.into(), "repeat"),
        format_count(plan.runs as u64, "run")
    );
    let legend = "The table has upper bounds: a token for each byte of input, and every reply at its output limit.\n\
                  One pass makes one call for each node or exchange; the worst case uses up every loop, round and retry.";
    let notes = plan.notes.iter().map(|note| format!("\nnote: {note}")).collect::<String>();
    let sections = [
        heading,
        report.import.as_ref().map(ImportPreview::render_text).unwrap_or_default(),
        render_forecast(report),
        render_cuts(plan),
    ]
    .into_iter()
    .chain(plan.twins.iter().map(render_twin));
    let sections = sections.chain([render_spending(plan), format!("{legend}{notes}")]);
    sections.filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// Renders the expected spending, the cap and the detectable difference.
fn render_forecast(PlanReport { plan, pilot, .. }: &PlanReport) -> String {
    let expected = &plan.expected;
    let mut cost = expected.cost_usd.map_or("cost unknown".into(), |usd| format!("about {}", format_cost(Some(usd))));
    if expected.low.is_some() {
        cost += &format!(" ({} to {})", format_cost(expected.low), format_cost(expected.high));
    }
    let basis = match pilot {
        Some(PilotSummary { job, cases, .. }) => {
            format!("Measured on {}. `--reuse {job}` takes those runs.", format_count(*cases as u64, "case"))
        }
        None if expected.has_unknown_calls => "`--pilot 20` measures them.".into(),
        None => "Reply lengths are assumed, and exclude reasoning. `--pilot 20` measures them.".into(),
    };
    let mut lines = vec![format!("expected  {cost}: {}", expected.describe_calls()), format!("          {basis}")];

    let budget = &plan.budget;
    let caps = [
        budget.cost.map(|usd| format_cost(Some(usd))),
        budget.tokens.map(|tokens| format_count(tokens, "token")),
        budget.turns.map(|turns| format_count(turns, "call")),
    ];
    let exceeds_cap = budget.cost.zip(expected.cost_usd).is_some_and(|(cap, usd)| usd > cap)
        || budget.tokens.is_some_and(|cap| expected.total_tokens > cap)
        || budget.turns.is_some_and(|cap| expected.turns > cap);
    lines.push(format!(
        "cap       {}{}",
        Vec::from_iter(caps.into_iter().flatten()).join(", "),
        if exceeds_cap { ". The job is expected to pause there" } else { "" }
    ));

    if plan.comparisons > 0 {
        lines.push(match plan.detectable_difference {
            Some(difference) => format!(
                "detects   a difference of about {difference:.2} in a pass-or-fail score, in about 3 jobs of 4. A smaller one needs more {}.",
                if plan.cases == 1 { "repeats" } else { "cases" }
            ),
            None => format!(
                "detects   nothing: no result of {} can be significant. Add {}.",
                if plan.cases == 1 { format_count(plan.repeats.into(), "repeat") } else { format_count(plan.cases as u64, "case") },
                if plan.cases == 1 { "cases or repeats" } else { "cases" }
            ),
        });
    }
    lines.join("\n")
}

fn render_cuts(plan: &JobPlan) -> String {
    let mut cuts = create_table(["conversation", "case", "forks after", "trigger", "the twins answer"]);
    for cut in plan.cuts.iter().take(MAX_LISTED_CUTS) {
        let position = format!("message {} of {}", cut.shared_messages, cut.messages);
        let [conversation, case, trigger] =
            [&cut.conversation, &cut.case, &cut.trigger].map(|text| truncate_line(text, 36));
        cuts.add_row([conversation, case, position, trigger, truncate_line(&cut.last_message, 50)]);
    }
    match plan.cuts.len() {
        0 => String::new(),
        1..=MAX_LISTED_CUTS => cuts.trim_fmt(),
        cut_count => format!("{}\nand {} more, which --json lists", cuts.trim_fmt(), cut_count - MAX_LISTED_CUTS),
    }
}

fn render_twin(twin: &TwinPlan) -> String {
    if twin.mode.is_none() && twin.models.is_empty() {
        return format!("{}: calls the models that its program or bot chooses", twin.twin);
    }
    let Some(mode) = twin.mode else { return format!("{}: calls {}", twin.twin, twin.models.join(", ")) };
    let mut nodes = create_table(["  node", "model", "output limit", "fidelity", "tools", "most visits", "feedback"]);
    for NodePlan { node, model, max_output_tokens, fidelity, tools, max_visits, reviewers, reviews } in &twin.nodes {
        nodes.add_row([
            format!("  {node}"),
            model.as_deref().unwrap_or("not chosen").into(),
            format_thousands(*max_output_tokens),
            if fidelity.is_empty() { "fresh".into() } else { fidelity.join(" or ") },
            tools.clone(),
            format_thousands(*max_visits),
            match reviews {
                Some(writer) => format!("to {writer}"),
                None if reviewers.is_empty() => "-".into(),
                None => format!("from {}", reviewers.join(", ")),
            },
        ]);
    }
    format!(
        "{} ({mode})\n{}",
        twin.twin,
        if twin.nodes.is_empty() { "  calls no model".into() } else { nodes.trim_fmt() }
    )
}

fn render_spending(plan: &JobPlan) -> String {
    let mut rows = create_table(["", "", "turns", "tokens", "cost"]);
    let mut add_rows = |subject: &str,
                        SpendEstimate { one_pass, worst_case }: &SpendEstimate,
                        caps: &BudgetReport,
                        at_most: Option<&SpendBound>| {
        let (turns, tokens, usd) = (
            caps.turns.map(format_thousands),
            caps.tokens.map(format_thousands),
            caps.cost.map(|usd| format_cost(Some(usd))),
        );
        let time =
            caps.time.map(|seconds| format!(" ({})", forkcast_report::format_duration((seconds * 1000.0) as u64)));
        let limits = [turns, tokens, usd].map(|cap| cap.unwrap_or("none".into()));
        let lines = [
            Some(("one pass".to_owned(), format_amount(one_pass))),
            Some(("worst case".into(), format_amount(worst_case))),
            is_capped(caps).then(|| (format!("caps{}", time.unwrap_or_default()), limits)),
            at_most.map(|at_most| ("at most".into(), format_amount(at_most))),
        ];
        for (index, (label, figures)) in lines.into_iter().flatten().enumerate() {
            rows.add_row([if index == 0 { subject.into() } else { String::new() }, label].into_iter().chain(figures));
        }
    };
    for twin in plan.twins.iter().filter(|twin| plan.runs > 1 || is_capped(&twin.run_budget)) {
        add_rows(&format!("a run of {}", twin.twin), &twin.run, &twin.run_budget, None);
    }
    add_rows("the job", &plan.total, &plan.budget, Some(&plan.at_most));
    rows.trim_fmt()
}

fn is_capped(caps: &BudgetReport) -> bool {
    caps.turns.or(caps.tokens).is_some() || caps.cost.or(caps.time).is_some()
}

fn format_amount(amount: &SpendBound) -> [String; 3] {
    let usd =
        if amount.is_priced { amount.cost_usd.map(|usd| format_cost(Some(usd))) } else { Some(format_cost(None)) };
    [amount.turns.map(format_thousands), amount.total_tokens.map(format_thousands), usd]
        .map(|figure| figure.unwrap_or("no bound".into()))
}
