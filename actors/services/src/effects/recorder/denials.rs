//! Classifies the sandbox's denials by how likely a program is to have needed the access.

use std::path::{Path, PathBuf};

use forkcast_tools::DeniedAccess;

/// Tools look for these in every directory above their own.
#[rustfmt::skip]
const PROJECT_MARKERS: [&str; 19] = [
    ".git", ".gitignore", ".ignore", ".rgignore", ".venv", "pyvenv.cfg", "pyproject.toml", "uv.toml", "setup.py",
    "setup.cfg", "tox.ini", "pytest.ini", "conftest.py", "package.json", "node_modules", "tsconfig.json", "Cargo.toml",
    "go.mod", "go.work",
];
/// In the home directory, these hold tools and their settings.
const TOOL_DIRECTORIES: [&str; 3] = [".config", ".local/lib", ".local/bin"];

/// What a denial means for a run's score.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DenialSeverity {
    /// The program works in the same way without the access.
    None,
    /// It is usually a setting or a cache. The run is scored, with a caveat.
    Caveat,
    /// It may be telemetry or a library's own files, so it is a fault only while the program runs a tool.
    FaultInTool,
    /// The program's data or effects differ, so the run is not scored.
    Fault,
}

/// Classifies the denials of a program whose own directory is `project`.
pub(super) struct DenialClassifier {
    pub project: PathBuf,
    pub home: Option<PathBuf>,
}

impl DenialClassifier {
    pub fn classify_denial(&self, denial: &DeniedAccess) -> DenialSeverity {
        match denial {
            DeniedAccess::Read(path) if PROJECT_MARKERS.iter().any(|name| path.ends_with(name)) => DenialSeverity::None,
            // An editable install lists such a directory, although `PYTHONPATH` may lead to the copy.
            DeniedAccess::Read(path) if path.starts_with(&self.project) && path.is_dir() => DenialSeverity::Caveat,
            DeniedAccess::Read(path) | DeniedAccess::Write(path) => self.classify_path(path),
            DeniedAccess::UnixSocket(_) | DeniedAccess::Connection(_) | DeniedAccess::NameLookup => {
                DenialSeverity::FaultInTool
            }
        }
    }

    fn classify_path(&self, path: &Path) -> DenialSeverity {
        let home_path = self.home.as_ref().and_then(|home| path.strip_prefix(home).ok());
        // The names of the directories that contain the project say nothing about the file.
        let relative_path = self.project.ancestors().find_map(|parent| path.strip_prefix(parent).ok()).unwrap_or(path);
        let has_name = |is_match: fn(&str) -> bool| relative_path.iter().any(|name| is_match(&name.to_string_lossy()));
        let is_tool_file = home_path.is_some_and(|path| TOOL_DIRECTORIES.iter().any(|known| path.starts_with(known)));
        let is_settings_file = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            && path
                .parent()
                .is_some_and(|parent| self.project.starts_with(parent) || Some(parent) == self.home.as_deref());
        // The JVM writes its statistics to /tmp, whatever `$TMPDIR` is.
        if has_name(|name| name == "__pycache__" || name.starts_with("hsperfdata_")) {
            DenialSeverity::None
        } else if is_tool_file
            || is_settings_file
            || has_name(|name| {
                name.starts_with(".env") || name == ".lock" || (name.starts_with('.') && name.ends_with("cache"))
            })
        {
            DenialSeverity::Caveat
        } else if has_name(|name| name.starts_with('.') && name != ".venv") && !path.starts_with(&self.project) {
            DenialSeverity::FaultInTool
        } else {
            DenialSeverity::Fault
        }
    }

    /// Names the denied access, as the subject of a sentence.
    pub fn describe_denial(&self, denial: &DeniedAccess) -> String {
        let format_path = |path: &Path| path.strip_prefix(&self.project).unwrap_or(path).display().to_string();
        match denial {
            DeniedAccess::Write(path) => format!("a write to {}", format_path(path)),
            DeniedAccess::Read(path) => format!("a read of {}", format_path(path)),
            DeniedAccess::UnixSocket(path) => format!("a connection to {}", format_path(path)),
            DeniedAccess::Connection(address) => format!("a connection to {address}"),
            DeniedAccess::NameLookup => "a DNS lookup".into(),
        }
    }
}

/// Says how to grant the access that `denial` names.
pub(super) fn get_denial_remedy(denial: &DeniedAccess) -> &'static str {
    match denial {
        DeniedAccess::Write(_) => {
            "List an ignored path under `copy` in the twins file's [workspace], or another path under `writable` in \
             forkcast.toml's [sandbox]"
        }
        DeniedAccess::Read(_) => {
            "List it under `readable` in forkcast.toml's [sandbox], and refer to it by its absolute path"
        }
        DeniedAccess::UnixSocket(_) => "List it under `writable` in forkcast.toml's [sandbox]",
        DeniedAccess::Connection(_) | DeniedAccess::NameLookup => {
            "If its effects may be repeated, set `network = true` under [sandbox] in forkcast.toml"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{DenialSeverity as Severity, *};

    #[test]
    fn data_is_a_fault_and_settings_are_a_caveat() {
        let classifier = DenialClassifier { project: "/home/a/.work/shop".into(), home: Some("/home/a".into()) };
        for (path, expected) in [
            ("/home/a/notes/orders.txt", Severity::Fault),
            ("/home/a/.work/shop/data/orders.db", Severity::Fault),
            ("/home/a/.work/shop/.state/memory.json", Severity::Fault),
            ("/home/a/.work/policy.txt", Severity::Fault),
            ("/tmp/orders.txt", Severity::Fault),
            ("/home/a/.agent/memory.json", Severity::FaultInTool),
            ("/home/a/.local/share/agent/memory.json", Severity::FaultInTool),
            ("/home/a/.netrc", Severity::Caveat),
            ("/home/a/.config/pip/pip.conf", Severity::Caveat),
            ("/home/a/.work/shop/.env", Severity::Caveat),
            ("/home/a/.work/shop/node_modules/.cache/build", Severity::Caveat),
            ("/home/a/.work/shop/.venv/lib/__pycache__/module.pyc", Severity::None),
        ] {
            for denial in [DeniedAccess::Read(path.into()), DeniedAccess::Write(path.into())] {
                assert_eq!(classifier.classify_denial(&denial), expected, "{denial:?}");
            }
        }
    }
}
