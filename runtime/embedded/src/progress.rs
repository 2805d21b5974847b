//! Tracks one file's download, and shows its progress on stderr.

use std::{
    io::{self, IsTerminal, Write},
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    time::Duration,
};

use hf_hub::progress::{DownloadEvent, FileStatus, ProgressEvent, ProgressHandler};
use indicatif::{HumanBytes, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use tokio::sync::Notify;

/// Receives hf-hub's events for one file.
pub struct DownloadProgress {
    /// What to call the file on stderr. `None` shows nothing.
    label: Option<String>,
    bar: ProgressBar,
    activity: Notify,
    /// 0 if the hub did not state the size.
    expected_bytes: AtomicU64,
    has_written_file: AtomicBool,
}

impl DownloadProgress {
    pub fn new(label: Option<String>) -> Self {
        let style = ProgressStyle::with_template("Downloading {msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
        let bar = ProgressBar::hidden()
            .with_style(style.expect("the template is valid"))
            .with_message(label.clone().unwrap_or_default())
            .with_finish(ProgressFinish::AndClear);
        Self { label, bar, activity: Notify::new(), expected_bytes: 0.into(), has_written_file: false.into() }
    }

    /// Returns once no event has arrived for `idle_timeout`. hf-hub sets no timeout on its requests.
    pub async fn wait_until_idle(&self, idle_timeout: Duration) {
        while tokio::time::timeout(idle_timeout, self.activity.notified()).await.is_ok() {}
    }

    /// Returns the file's size, if the hub stated it.
    pub fn get_expected_bytes(&self) -> Option<u64> {
        Some(self.expected_bytes.load(Ordering::Relaxed)).filter(|bytes| *bytes > 0)
    }

    /// Whether this download wrote the file, as opposed to finding it in the cache.
    pub fn has_written_file(&self) -> bool {
        self.has_written_file.load(Ordering::Relaxed)
    }

    /// Shows a progress bar if stderr is a terminal, and otherwise prints one line.
    fn show_start(&self, total_bytes: u64) {
        let Some(label) = &self.label else { return };
        if total_bytes > 0 && io::stderr().is_terminal() {
            self.bar.set_length(total_bytes);
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        } else {
            let size = if total_bytes > 0 { format!(" ({})", HumanBytes(total_bytes)) } else { String::new() };
            print_notice(&format!("Downloading {label}{size}; later runs use the cached copy"));
        }
    }
}

impl ProgressHandler for DownloadProgress {
    fn on_progress(&self, event: &ProgressEvent) {
        self.activity.notify_one();
        match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => {
                self.expected_bytes.store(*total_bytes, Ordering::Relaxed);
                self.show_start(*total_bytes);
            }
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                for file in files {
                    self.has_written_file.fetch_or(file.status != FileStatus::Complete, Ordering::Relaxed);
                    self.bar.set_position(file.bytes_completed);
                }
            }
            _ => {}
        }
    }
}

/// Writes `line` to stderr. Errors are ignored, so that a closed stderr does not stop a download.
pub fn print_notice(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
