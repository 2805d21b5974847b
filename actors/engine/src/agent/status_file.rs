//! The `status.json` file in which an agent may report its verdict. It counts only if the current response wrote it.

use std::{
    path::PathBuf,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::SystemTime,
};

use forkcast_core::ToolCall;
use forkcast_graph::Verdict;
use forkcast_services::{EffectContext, EffectError, EffectKind};

use super::read_verdict_json;
use crate::execution::NodeExecution;

const FILE_NAME: &str = "status.json";
const MAX_BYTES: u64 = 1 << 20;

pub(super) struct StatusFile<'a> {
    execution: &'a NodeExecution,
    may_be_own: AtomicBool,
    /// The file's modification time before the agent's first possible file change. Unset until then.
    initial_modified_time: OnceLock<Option<SystemTime>>,
}

impl<'a> StatusFile<'a> {
    pub fn new(execution: &'a NodeExecution, may_be_own: bool) -> Self {
        Self { execution, may_be_own: may_be_own.into(), initial_modified_time: OnceLock::new() }
    }

    /// Parallel branches share the workspace, so a branch claims the file only if the arguments of one of its calls
    /// contain the file name.
    pub fn record_call(&self, call: &ToolCall) {
        if self.execution.run_context.branch_handle.is_none() || call.arguments.contains(FILE_NAME) {
            self.may_be_own.store(true, Ordering::Relaxed);
        }
    }

    /// Journals the modification time, so that a file written by this response is still recognized as new after a
    /// crash.
    pub async fn record_initial_modified_time(&self, scope: &EffectContext) -> Result<(), EffectError> {
        if self.initial_modified_time.get().is_none() {
            let stamp = async { Ok(self.get_modified_time()) };
            let before =
                scope.run_effect("status.before", "look for status.json", EffectKind::Idempotent, stamp).await?;
            self.initial_modified_time.set(before).ok();
        }
        Ok(())
    }

    pub async fn read_verdict(&self, scope: &EffectContext) -> Result<Verdict, EffectError> {
        let Some(&before) = self.initial_modified_time.get().filter(|_| self.may_be_own.load(Ordering::Relaxed)) else {
            return Ok(Verdict::Missing);
        };
        let read = async {
            let is_fresh = self.get_modified_time().is_some_and(|modified_time| Some(modified_time) != before);
            let text = is_fresh.then(|| forkcast_config::read_text(&self.get_path(), MAX_BYTES).unwrap_or_default());
            Ok(text.map(|text| scope.get_resources().secrets.redact_text(&text).into_owned()))
        };
        let text: Option<String> = scope.run_effect("status", "read status.json", EffectKind::Idempotent, read).await?;
        Ok(text.map_or(Verdict::Missing, |text| read_verdict_json(scope, &text)))
    }

    fn get_path(&self) -> PathBuf {
        self.execution.run_context.workspace.root.join(&self.execution.get_pipeline().workdir).join(FILE_NAME)
    }

    /// Returns `None` for a symlink, which could point outside the workspace.
    fn get_modified_time(&self) -> Option<SystemTime> {
        self.get_path().symlink_metadata().ok().filter(|metadata| metadata.is_file())?.modified().ok()
    }
}
