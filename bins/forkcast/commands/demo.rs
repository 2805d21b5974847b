use std::{fs, io::Write, path::Path};

use forkcast_actors::NewJob;
use forkcast_config::TwinsFile;
use forkcast_journal::{DEMO_NAME, DEMO_REPORT, ModelChoice, RunId, StoredJob, build_private_file_options};
use forkcast_pipeline::EXAMPLE_MODEL;
use forkcast_report::{JobResult, truncate_line};

use crate::{
    CliExitCode,
    error::{CommandError, Result},
    flags::JobFlags,
    foreground, terminal,
    terminal::print_stderr,
};

macro_rules! include_files {
    ($($path:literal),* $(,)?) => {
        [$(($path, include_str!(concat!("../../../docs/examples/demo/", $path)))),*]
    };
}

const FILES: [(&str, &str); 8] = include_files![
    "conversations.jsonl",
    "twins.toml",
    "twins-full.toml",
    "prompt.md",
    "documents/delivery.md",
    "documents/prices.md",
    "documents/returns.md",
    "documents/services.md",
];

const INTRODUCTION: &str = "The customers of an invented shop gave up on its bot and asked for a person. Each conversation is \
forked\nat the question that the bot fumbled, to a twin that can search the shop's documents and one that cannot.";
const EMBEDDED_MODEL_NOTICE: &str = "The model is a toy, with 135 million parameters, that runs on this machine; its first use downloads \
269 MB.\nIt gives one short reply, and the score is whether that holds the right fact.";
const HOSTED_MODEL_HINT: &str = "For whole conversations with a simulated customer and a judge, name a real model:\n  forkcast demo \
--model";
const PREVIEW_CHARS: usize = 100;

#[derive(clap::Args)]
pub struct DemoArgs {
    #[command(flatten)]
    job: JobFlags,
}

impl DemoArgs {
    pub async fn run_command(self, json: bool) -> Result<CliExitCode> {
        let (brief, options) = (self.job.build_brief()?, self.job.session.build_options());
        let uses_embedded_model = brief.models == ModelChoice::default();
        let directory = tempfile::tempdir().map_err(CommandError::map_write_error(&std::env::temp_dir()))?;
        write_bundled_files(directory.path()).map_err(CommandError::map_write_error(directory.path()))?;
        let twins = TwinsFile::load_file(&directory.path().join(if uses_embedded_model {
            "twins.toml"
        } else {
            "twins-full.toml"
        }))?;
        let conversations = [directory.path().join("conversations.jsonl")];
        let mut job = NewJob::from_transcripts(&conversations, twins, &brief, &options, |error| {
            print_stderr(&error.to_string())
        })?;
        job.spec.name = DEMO_NAME.into();
        job.spec.source = None;
        job.dir.require_absent([DEMO_REPORT])?;
        drop(directory);

        print_stderr(&if uses_embedded_model {
            format!("{INTRODUCTION}\n{EMBEDDED_MODEL_NOTICE}\n")
        } else {
            format!("{INTRODUCTION}\n")
        });
        let job = foreground::run_new_job(job, options).await?;
        if !json {
            terminal::print_stdout(&render_first_fork(&job)?)?;
        }
        let exit = foreground::print_result(&job, json)?;
        if uses_embedded_model {
            print_stderr(&format!("\n{HOSTED_MODEL_HINT} {EXAMPLE_MODEL}"));
        }
        let report = job.dir.path().join(DEMO_REPORT);
        match write_report(&job, &report) {
            Ok(()) => print_stderr(&format!(
                "\nEvery conversation, side by side: {}",
                terminal::format_relative_path(&report)
            )),
            // Only a warning: the job has finished and its result is already printed.
            Err(error) => print_stderr(&format!("warning: cannot write {}: {error}", report.display())),
        }
        Ok(exit)
    }
}

fn write_report(job: &StoredJob, path: &Path) -> Result<()> {
    let page = forkcast_server::render_report(job, &JobResult::of(job)?)?;
    Ok(build_private_file_options().write(true).create_new(true).open(path)?.write_all(page.as_bytes())?)
}

fn write_bundled_files(directory: &Path) -> std::io::Result<()> {
    fs::create_dir(directory.join("documents"))?;
    FILES.iter().try_for_each(|(path, text)| fs::write(directory.join(path), text))
}

/// Renders the first fork as an example: the customer's question, the original reply and each twin's first reply.
fn render_first_fork(job: &StoredJob) -> Result<String> {
    let mut lines = Vec::new();
    if let Some(prefix) = job.read_fork(RunId(0))?.conversation {
        let around_cut = prefix.source.messages[prefix.cut.end - 1..].iter();
        lines.extend(["customer", "the real bot"].into_iter().zip(around_cut.cloned()));
    }
    for run in (0..job.spec.twins.twins.len() as u32).map(RunId) {
        let twin_conversation = job.read_run_end(run)?.and_then(|end| end.conversation).unwrap_or_default();
        lines.extend(twin_conversation.messages.into_iter().next().map(|reply| (&*job.spec.get_twin(run).name, reply)));
    }
    let format_line = |(speaker, entry): (&str, forkcast_transcript::ConversationEntry)| {
        format!("{speaker:>12}  {}\n", truncate_line(entry.message.get_text(), PREVIEW_CHARS))
    };
    Ok(lines.into_iter().map(format_line).collect::<String>() + "\n")
}
