//! Collects the ways in which a twin's setup differed from the user's own, whether or not its program reported them.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use forkcast_journal::RunFault;
use forkcast_tools::workspace::{PathChange, StalePathDetector};
use regex::Regex;

use super::{
    ProgramExecution,
    denials::{DenialClassifier, DenialSeverity, get_denial_remedy},
};

const MAX_DIFFERENCES: usize = 10;

/// A difference that leaves a run unscored.
pub(super) struct SetupFault {
    pub fault: RunFault,
    /// The difference and its fix.
    pub cause: String,
}

pub(super) struct SetupMonitor {
    /// `None` unless the program is a twin's.
    detector: Option<Arc<StalePathDetector>>,
    classifier: DenialClassifier,
    /// `[record] harmless`.
    harmless_patterns: Vec<Regex>,
    /// Whether the latest reply called a tool, which the program may still be running.
    pub has_tool_calls: bool,
    pub first_fault: Option<SetupFault>,
    /// The differences with which the run is scored.
    pub differences: BTreeSet<String>,
}

impl SetupMonitor {
    pub fn new(execution: &ProgramExecution, harmless_patterns: Vec<Regex>, project: &Path) -> Self {
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        Self {
            detector: execution.stale_path_detector.clone(),
            classifier: DenialClassifier { project: project.into(), home },
            harmless_patterns,
            has_tool_calls: false,
            first_fault: None,
            differences: BTreeSet::new(),
        }
    }

    /// Classifies the denials since the last call. `is_in_tool` says whether they may have changed a tool's result
    /// or made the program fail.
    pub fn collect_denials(&mut self, is_in_tool: bool) {
        let Some(detector) = &self.detector else { return };
        for denial in detector.access_log.take_denials() {
            let is_fault = match self.classifier.classify_denial(&denial) {
                DenialSeverity::None => continue,
                DenialSeverity::Caveat => false,
                DenialSeverity::FaultInTool => is_in_tool,
                DenialSeverity::Fault => true,
            };
            let description = format!("{} was denied", self.classifier.describe_denial(&denial));
            self.add_difference(description, is_fault.then_some(RunFault::Sandbox), get_denial_remedy(&denial));
        }
    }

    /// Checks the user's files that the program has accessed. Call it once the program has ended.
    pub fn collect_stale_paths(&mut self) {
        let Some(detector) = self.detector.clone() else { return };
        for (path, change) in detector.list_stale_paths() {
            let path = path.display();
            match change {
                PathChange::Modified => self.add_difference(
                    format!("{path} has changed since the recording or experiment began"),
                    Some(RunFault::FilesLost),
                    "The program used it, and its initial state was not saved. Record again, or accept a change of \
                     your own by listing it under `copy` in the twins file's [workspace]",
                ),
                PathChange::Missing => self.add_difference(
                    format!("{path} is not on the worker's machine"),
                    Some(RunFault::FilesLost),
                    "Supply it with `copy` or `setup` in the twins file's [workspace]",
                ),
                PathChange::Upgraded => self.add_caveat("installed dependencies have changed".into()),
            }
        }
        for directory in detector.list_opened_link_directories() {
            self.add_caveat(format!(
                "{} was listed with symbolic links in place of its entries, which `grep -r` and `find` skip (list it \
                 under `copy` in the twins file's [workspace])",
                directory.display()
            ));
        }
        if !detector.access_log.is_observed() {
            self.add_caveat("this system cannot report the sandbox's denials".into());
        }
    }

    /// Adds a difference that is a `fault`, if that is set and the user has not declared it harmless.
    pub fn add_difference(&mut self, description: String, fault: Option<RunFault>, remedy: &str) {
        let is_harmless = self.harmless_patterns.iter().any(|pattern| pattern.is_match(&description));
        match fault.filter(|_| !is_harmless) {
            Some(fault) => {
                self.first_fault.get_or_insert_with(|| SetupFault {
                    fault,
                    cause: format!(
                        "{description}. {remedy}. If it cannot affect the result, add a pattern for it to `harmless` \
                         under [record] in forkcast.toml"
                    ),
                });
            }
            None => self.add_caveat(description),
        }
    }

    pub fn add_caveat(&mut self, description: String) {
        if self.differences.len() < MAX_DIFFERENCES {
            self.differences.insert(description);
        }
    }
}
