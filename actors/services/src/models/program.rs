//! A program as a model: it reads the conversation on stdin and prints the reply.

use std::{fmt::Write, path::PathBuf, time::Duration};

use forkcast_core::{
    AssistantMessage, CallError, FinishReason, Message, Reply, Request, split_model_id, truncate_middle,
};
use forkcast_llm::strip_reasoning;
use forkcast_pipeline::ModelInfo;
use forkcast_tools::{Program, Secrets, ShellCommand, shell};

/// Low, because each call is a whole agent process.
pub const DEFAULT_CONCURRENCY: usize = 8;
const MAX_ERROR_OUTPUT_BYTES: usize = 2000;

/// The working directory and environment of a command.
#[derive(Clone, Debug)]
pub struct ProgramLocation {
    pub cwd: PathBuf,
    pub env: Vec<(String, String)>,
}

/// One request to a provider that is a program.
pub struct ProgramInvocation<'a> {
    request: &'a Request,
    argv: Vec<String>,
    timeout: Option<Duration>,
    location: ProgramLocation,
    _scratch: Option<tempfile::TempDir>,
}

impl<'a> ProgramInvocation<'a> {
    /// The provider of `model` must have a `command`.
    pub fn new(model: &ModelInfo, request: &'a Request, location: Option<&ProgramLocation>) -> Result<Self, CallError> {
        let settings = model.settings.as_ref();
        let command = settings.and_then(|settings| settings.command.as_deref()).unwrap_or_default();
        let blocked = |error| build_start_error(command, error);
        // A judge or a simulator has no workspace, and must not run in the user's directory.
        let scratch = location.is_none().then(tempfile::tempdir).transpose().map_err(blocked)?;
        let scratch_location =
            scratch.as_ref().map(|directory| ProgramLocation { cwd: directory.path().into(), env: Vec::new() });
        let model_name = split_model_id(&request.model).map_or("", |(_, model)| model);
        let mut argv: Vec<String> = command.iter().map(|argument| argument.replace("{model}", model_name)).collect();
        // A relative path such as `./answer.sh` would not resolve in the empty temporary directory.
        if let Some(program) = argv.first_mut().filter(|program| location.is_none() && program.contains('/')) {
            *program = std::path::absolute(&program).map_err(blocked)?.to_string_lossy().into();
        }
        Ok(Self {
            request,
            argv,
            timeout: settings.and_then(|settings| settings.timeout).map(Duration::from_secs_f64),
            location: location.cloned().or(scratch_location).expect("one of the two is set"),
            _scratch: scratch,
        })
    }

    /// Returns the command, with the conversation as its input.
    pub fn build_command<'b>(&'b self, secrets: &'b Secrets) -> ShellCommand<'b> {
        ShellCommand {
            env: self.location.env.clone(),
            timeout: self.timeout,
            stdin: Some(render_transcript(self.request).into()),
            ..ShellCommand::new(Program::Argv(self.argv.clone()), &self.location.cwd, secrets)
        }
    }

    /// Runs the command without recording its own calls.
    pub async fn request_completion(self, secrets: &Secrets) -> Result<Reply, CallError> {
        let output = shell::run_command(self.build_command(secrets)).await;
        self.read_reply(output.map_err(|error| build_start_error(&self.argv, error))?)
    }

    /// Returns the reply that the command printed.
    pub fn read_reply(&self, output: shell::ShellOutput) -> Result<Reply, CallError> {
        let request = self.request;
        if !output.is_success() {
            let error_output = if output.timed_out {
                "it ran past the provider's `timeout`"
            } else if output.stderr.trim().is_empty() {
                &output.stdout
            } else {
                &output.stderr
            };
            let cause = format!(
                "the program behind `{}` failed: {}",
                request.model,
                truncate_middle(error_output.trim(), MAX_ERROR_OUTPUT_BYTES)
            );
            // The exit status does not distinguish a rate limit or an expired login from a bad answer, and those must not
            // be scored.
            return Err(CallError::Blocked(cause));
        }
        let mut text = output.stdout;
        strip_reasoning(&mut text);
        let message = AssistantMessage { text: text.trim().into(), ..AssistantMessage::default() };
        let omissions = Vec::from_iter((request.count_images() > 0).then_some(forkcast_core::Omission::Images));
        Ok(Reply { message, finish: FinishReason::Complete, omissions, ..Reply::default() })
    }
}

fn build_start_error(command: &[String], error: std::io::Error) -> CallError {
    CallError::Blocked(format!("cannot run `{}`: {error}. Check the provider's `command`", command.join(" ")))
}

fn render_transcript(request: &Request) -> String {
    let mut text = if request.system.is_empty() { String::new() } else { format!("{}\n\n", request.system) };
    let mut earlier = request.messages.iter();
    let Some(last) = earlier.next_back() else { return text };
    for message in earlier {
        let speaker = match message {
            Message::User(_) | Message::Image(_) => "user",
            Message::Assistant(_) => "assistant",
            Message::Tool(_) => "tool",
        };
        writeln!(text, "<earlier_{speaker}_message>\n{}\n</earlier_{speaker}_message>\n", message.get_text()).ok();
    }
    text + last.get_text()
}
