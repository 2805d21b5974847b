//! Records a program's standard input, and feeds it to each later execution.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal, Read},
    sync::LazyLock,
    time::Duration,
};

use forkcast_journal::{Event, ProgramEvent, ProgramRecording};
use forkcast_tools::shell::{EchoedStreams, InputTerminal, wait_for_terminal_input};
use tokio::{
    io::AsyncWriteExt,
    process::ChildStdin,
    sync::{Mutex, mpsc},
};

use super::ProgramExecution;
use crate::effects::EffectContext;

/// Later input reaches the program, but is not recorded.
pub(super) const MAX_RECORDED_INPUT_BYTES: usize = 16 << 20;
/// The journal stores text, so a byte that is not UTF-8 is stored as this private-use code point plus its value.
const BYTE_ESCAPE_BASE: u32 = 0x10_FF00;
const INPUT_CHUNK_BYTES: usize = 64 << 10;
const TERMINAL_POLL_INTERVAL: Duration = Duration::from_millis(20);
const LINE_ENDS: [char; 2] = ['\n', InputTerminal::END_OF_FILE];

/// This process's standard input. One thread reads it, so that a restarted program continues where the last stopped.
static STANDARD_INPUT: LazyLock<Mutex<mpsc::Receiver<Vec<u8>>>> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || read_standard_input(&sender));
    Mutex::new(receiver)
});

fn read_standard_input(sender: &mpsc::Sender<Vec<u8>>) -> Result<(), mpsc::error::SendError<Vec<u8>>> {
    let is_terminal = io::stdin().is_terminal();
    let mut buffer = vec![0; INPUT_CHUNK_BYTES];
    let mut pending = Vec::new();
    loop {
        if is_terminal {
            wait_for_terminal_input();
        }
        match io::stdin().read(&mut buffer) {
            Ok(length) if length > 0 || is_terminal => pending.extend_from_slice(&buffer[..length]),
            _ => return sender.blocking_send(pending),
        }
        // Only Ctrl-D makes a terminal return anything other than a whole line.
        if is_terminal && !pending.ends_with(b"\n") {
            pending.push(InputTerminal::END_OF_FILE as u8);
        }
        // The journal stores text, so a chunk must not end inside a character.
        let incomplete_length = pending.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let incomplete = pending.split_off(pending.len() - incomplete_length);
        sender.blocking_send(std::mem::replace(&mut pending, incomplete))?;
    }
}

/// Returns the byte that `character` stands for, if it is an escape.
fn decode_escape(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(BYTE_ESCAPE_BASE)?).ok()
}

/// Converts `bytes` to text from which [`decode_input`] restores them. UTF-8 without escapes is unchanged.
fn encode_input(bytes: &[u8]) -> String {
    let encode_escape = |byte: u8| char::from_u32(BYTE_ESCAPE_BASE + u32::from(byte)).expect("it is at most U+10FFFF");
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match decode_escape(character) {
                Some(_) => text.extend(character.to_string().bytes().map(encode_escape)),
                None => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().copied().map(encode_escape));
    }
    text
}

fn decode_input(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match decode_escape(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}

/// The standard input of one execution.
pub(super) struct ProgramInput {
    scope: EffectContext,
    /// What an earlier execution, or the source, received.
    recorded_text: String,
    /// Whether this process's standard input follows `recorded_text`.
    is_forwarded: bool,
    /// Whether the program's standard input is a terminal, and not a pipe.
    has_terminal: bool,
    /// How many ends of file the program was sent in place of input that was not recorded.
    substituted_end_count: usize,
}

impl ProgramInput {
    /// `recording` holds what the earlier executions of this run recorded.
    pub fn new(scope: &EffectContext, execution: &ProgramExecution, recording: &ProgramRecording) -> Self {
        let source = execution.source.get_prefix().map(|prefix| &prefix.source);
        let is_forwarded = execution.shares_standard_streams && source.is_none();
        let recording = source.unwrap_or(recording);
        let attaches_terminal = is_forwarded && !recording.has_terminal && io::stdin().is_terminal();
        if attaches_terminal {
            scope.record_event("input", Event::Program(ProgramEvent::TerminalAttached.into()));
        }
        Self {
            scope: scope.clone(),
            recorded_text: encode_input(execution.input.as_bytes()) + &recording.input,
            is_forwarded,
            has_terminal: recording.has_terminal || attaches_terminal,
            substituted_end_count: 0,
        }
    }

    /// Returns the terminal that the program must get as its standard input, if any.
    pub fn open_terminal(&self) -> io::Result<Option<InputTerminal>> {
        self.has_terminal.then(InputTerminal::open_pair).transpose()
    }

    /// A user who types needs to see the program's prompts.
    pub fn select_echoed_streams(&self, execution: &ProgramExecution) -> EchoedStreams {
        match execution.shares_standard_streams {
            true if self.has_terminal && self.is_forwarded => EchoedStreams::Both,
            true => EchoedStreams::StandardError,
            false => EchoedStreams::None,
        }
    }

    /// Whether the program, which has ended, read beyond its recorded input where the first execution did not.
    pub fn is_exhausted(&self, terminal: Option<&InputTerminal>) -> bool {
        self.substituted_end_count > usize::from(terminal.is_some_and(InputTerminal::has_unread_input))
    }

    /// Writes the input to the program's pipe, and closes it.
    pub async fn feed_pipe(&mut self, mut stdin: ChildStdin) -> io::Result<()> {
        if !self.is_forwarded {
            stdin.write_all(&decode_input(&self.recorded_text)).await?;
            self.substituted_end_count = usize::from(self.recorded_text.len() >= MAX_RECORDED_INPUT_BYTES);
            return Ok(());
        }
        let mut chunks = STANDARD_INPUT.lock().await;
        let (sender, mut recorded_chunks) = mpsc::unbounded_channel();
        let input = &*self;
        // Recording does not wait for the program, since a resume or a twin may read further than it did.
        let record_chunks = async {
            let sender = sender;
            let mut byte_count = input.recorded_text.len();
            while byte_count < MAX_RECORDED_INPUT_BYTES
                && let Some(chunk) = chunks.recv().await
            {
                byte_count += input.record_text(&encode_input(&chunk));
                sender.send(chunk).ok();
            }
        };
        let write_chunks = async {
            stdin.write_all(&decode_input(&input.recorded_text)).await?;
            while let Some(chunk) = recorded_chunks.recv().await {
                stdin.write_all(&chunk).await?;
            }
            io::Result::Ok(())
        };
        tokio::join!(record_chunks, write_chunks).1?;
        while let Some(chunk) = chunks.recv().await {
            stdin.write_all(&chunk).await?;
        }
        Ok(())
    }

    /// Types each line once the program has read the one before. It returns only an error.
    pub async fn feed_terminal(&mut self, terminal: &InputTerminal) -> io::Result<()> {
        let mut lines = VecDeque::from_iter(self.recorded_text.split_inclusive(LINE_ENDS).map(str::to_owned));
        loop {
            while terminal.has_unread_input() {
                tokio::time::sleep(TERMINAL_POLL_INTERVAL).await;
            }
            if let Some(line) = lines.pop_front() {
                terminal.write_line(&line)?;
            } else if self.is_forwarded
                && let Some(chunk) = STANDARD_INPUT.lock().await.recv().await
            {
                let text = String::from_utf8_lossy(&chunk);
                self.record_text(&text);
                lines.extend(text.split_inclusive(LINE_ENDS).map(str::to_owned));
            } else {
                terminal.write_line(&InputTerminal::END_OF_FILE.to_string())?;
                self.substituted_end_count += usize::from(!self.is_forwarded);
                tokio::time::sleep(TERMINAL_POLL_INTERVAL).await;
            }
        }
    }

    /// Returns the length of the recorded text.
    fn record_text(&self, text: &str) -> usize {
        let text = self.scope.get_resources().secrets.redact_text(text);
        if !text.is_empty() {
            self.scope.record_event("input", Event::Program(ProgramEvent::Input(text.as_ref().into()).into()));
        }
        text.len()
    }
}
