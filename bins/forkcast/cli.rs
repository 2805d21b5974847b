//! The subcommands and their dispatch.

use clap::{CommandFactory, Parser, Subcommand};

use crate::{commands::*, error::Result, exit::CliExitCode};

/// Runs LLM agent pipelines, forks them into twins, and says which did better and at what cost.
#[derive(Parser)]
#[command(name = "forkcast", version)]
#[command(after_help = "JOB is an id, a unique prefix of one, `last`, or a job's directory.\n\
Exit status: 0 success; 1 the work failed; 2 bad usage or input, nothing spent; 3 stopped and resumable.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print exactly one JSON object on stdout
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Fork bundled conversations on the embedded model: no key, no server
    Demo(demo::DemoArgs),
    /// Write a small working project to edit
    Init(init::InitArgs),
    /// Check pipelines and twins files
    Validate(validate::ValidateArgs),
    /// Test each model of the project with one small tool call, and check the sandbox, git and Redis
    Doctor(doctor::DoctorArgs),
    /// Show the price list's date and models' prices, or download the current list
    Prices(prices::PricesArgs),
    /// Show the expected cost, the cap and the detectable difference, before a job runs
    Plan(plan::PlanArgs),
    /// Run a pipeline
    Run(run::RunArgs),
    /// Run a program unchanged, and record its model calls
    Record(record::RecordArgs),
    /// Continue a stopped or killed job
    Resume(resume::ResumeArgs),
    /// Fork a recorded program, a pipeline run, or saved conversations, into twins and compare them
    Fork(fork::ForkArgs),
    /// Find the step at which a failed run was lost
    Bisect(bisect::BisectArgs),
    /// Apply a twin's changes to your files
    Adopt(adopt::AdoptArgs),
    /// Fork live conversations
    Watch(watch::WatchArgs),
    /// Run every case under every twin, and compare the twins
    Experiment(experiment::ExperimentArgs),
    /// Score saved conversations as they are, and check a judge against known labels
    Score(score::ScoreArgs),
    /// Show a job's comparison
    Report(report::ReportArgs),
    /// Write a job's runs and transcripts for other tools
    Export(export::ExportArgs),
    /// List this project's jobs
    Ls,
    /// Show a job, or one of its runs
    Show(show::ShowArgs),
    /// Print a job's events
    Logs(logs::LogsArgs),
    /// Answer a human gate
    Answer(answer::AnswerArgs),
    /// Stop a running job
    Cancel(cancel::CancelArgs),
    /// Check every line of a job's journal
    Verify(verify::VerifyArgs),
    /// Delete jobs
    Rm(rm::RmArgs),
    /// Draw a pipeline as SVG
    Graph(graph::GraphArgs),
    /// Serve the HTTP API and pages
    Serve(serve::ServeArgs),
    /// Run a private Redis and local workers
    Cluster(cluster::ClusterArgs),
    /// Take twins from a broker
    Worker(worker::WorkerArgs),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    /// Whether the command runs exactly one job in the foreground.
    pub fn is_single_job_command(&self) -> bool {
        matches!(
            self.command,
            Command::Run(_)
                | Command::Record(_)
                | Command::Resume(_)
                | Command::Fork(_)
                | Command::Bisect(_)
                | Command::Experiment(_)
                | Command::Score(_)
        )
    }

    /// Dispatches to the subcommand and returns its exit status.
    pub async fn run_command(self) -> Result<CliExitCode> {
        let json = self.json;
        match self.command {
            Command::Demo(args) => args.run_command(json).await,
            Command::Init(args) => args.run_command(json),
            Command::Doctor(args) => args.run_command(json).await,
            Command::Prices(args) => args.run_command(json).await,
            Command::Validate(args) => args.run_command(json),
            Command::Plan(args) => args.run_command(json).await,
            Command::Run(args) => args.run_command(json).await,
            Command::Record(args) => args.run_command(json).await,
            Command::Resume(args) => args.run_command(json).await,
            Command::Fork(args) => args.run_command(json).await,
            Command::Bisect(args) => args.run_command(json).await,
            Command::Adopt(args) => args.run_command(json).await,
            Command::Watch(args) => args.run_command(json).await,
            Command::Experiment(args) => args.run_command(json).await,
            Command::Score(args) => args.run_command(json).await,
            Command::Report(args) => args.run_command(json).await,
            Command::Export(args) => args.run_command(json),
            Command::Ls => ls::list_jobs(json),
            Command::Show(args) => args.run_command(json).await,
            Command::Logs(args) => args.run_command(json),
            Command::Answer(args) => args.run_command(json),
            Command::Cancel(args) => args.run_command(json),
            Command::Verify(args) => args.run_command(json),
            Command::Rm(args) => args.run_command(json),
            Command::Graph(args) => args.run_command(json),
            Command::Serve(args) => args.run_command(json).await,
            Command::Cluster(args) => args.run_command(json).await,
            Command::Worker(args) => args.run_command(json).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "forkcast", &mut script);
                crate::terminal::print_stdout(&String::from_utf8_lossy(&script))?;
                Ok(CliExitCode::Success)
            }
        }
    }
}
