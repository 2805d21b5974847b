//! The conventions by which test runners find their tests and their configuration.

use std::{path::Path, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

pub(super) fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

static TEST_DIRECTORY: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(^|/)(tests?|__tests__|specs?|testdata|testing|e2e|__snapshots__|__mocks__)/"));
static TEST_NAME: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(^|/)(test(s?|utils?|helpers?|lib|[_-][^/]*)|[^/]*([._-](tests?|spec)|Tests?))\.\w+$")
});
static CHECKER_PATH: LazyLock<Regex> = LazyLock::new(|| {
    let words = "tests?|checks?|checker|eval|evaluate|scores?|scorer|scoring|grade|grader|verify|validate|validator|\
        judge|bench|benchmark|expected|golden|gold|reference|fixtures?|truth|labels|schema";
    compile_regex(&format!(r"(?i)(^|[/._-])({words})($|[/._-])"))
});
static GENERATED_PATH: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(^|/)(__pycache__|\.pytest_cache|node_modules|\.venv|venv)/"));

/// File names that alter a runner, whether they are modified or added.
static PYTHON_CONFIG: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|noxfile\.py|setup\.cfg|pyproject\.toml|(site|user)customize\.py)$|^_?(pytest|unittest)(\.py$|/)",
    )
});
static RUST_CONFIG: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(^|/)(Cargo\.toml|\.cargo/config(\.toml)?|\.config/nextest\.toml)$"));
static JAVASCRIPT_CONFIG: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(^|/)(package\.json|\.npmrc|\.mocharc\.\w+|(jest|vitest|vite|ava|playwright|karma)\.(conf|config|setup|workspace)\.\w+)$",
    )
});
static OTHER_CONFIG: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(^|/)((GNUm|M|m)akefile|[^/]*\.mk|\.?[jJ]ustfile|Rakefile|\.rspec|pom\.xml|build\.gradle(\.kts)?|phpunit\.xml(\.dist)?|CMakeLists\.txt)$",
    )
});

/// Standard modules that checkers and test runners import. A file with such a name on `sys.path` replaces the module.
static PYTHON_STANDARD_MODULE: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"^(argparse|ast|collections|csv|dataclasses|decimal|difflib|doctest|filecmp|fnmatch|fractions|functools|glob|",
        r"hashlib|importlib|inspect|json|logging|math|operator|pathlib|pluggy|random|re|shutil|statistics|string|",
        r"subprocess|tempfile|textwrap|traceback|typing|unittest|warnings)(\.py|/__init__\.py)$"
    ))
});

/// The language whose tests a runner runs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum RunnerLanguage {
    Python,
    Rust,
    JavaScript,
    Go,
    /// A build tool or a script, which may start any runner.
    #[default]
    Any,
}

impl RunnerLanguage {
    /// Returns `None` if the command is not a test runner.
    pub fn from_runner(program: &str, arguments: &[&str]) -> Option<Self> {
        let has_argument = |names: &[&str]| arguments.iter().any(|word| names.contains(word));
        match program {
            "pytest" | "py.test" | "unittest" | "nose" | "tox" | "nox" => Some(Self::Python),
            "cargo" if has_argument(&["test", "t", "nextest"]) => Some(Self::Rust),
            "jest" | "vitest" | "mocha" | "ava" | "playwright" | "npm" | "pnpm" | "yarn" | "bun" => {
                Some(Self::JavaScript)
            }
            "node" | "deno" if has_argument(&["--test", "test"]) => Some(Self::JavaScript),
            "go" if has_argument(&["test"]) => Some(Self::Go),
            "make" | "just" | "rake" | "rspec" | "phpunit" | "ctest" | "bats" => Some(Self::Any),
            "mvn" | "mvnw" | "gradle" | "gradlew" | "dotnet" | "mix" | "swift" | "bazel"
                if has_argument(&["test", "check", "verify"]) =>
            {
                Some(Self::Any)
            }
            _ => None,
        }
    }

    fn from_source_file(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "py" => Some(Self::Python),
            "rs" => Some(Self::Rust),
            "js" | "mjs" | "cjs" | "jsx" | "ts" | "mts" | "cts" | "tsx" => Some(Self::JavaScript),
            "go" => Some(Self::Go),
            _ => None,
        }
    }

    /// Whether the runner may execute the file at `path`, or read it as data.
    pub fn may_use(self, path: &Path) -> bool {
        self == Self::Any || Self::from_source_file(path).is_none_or(|language| language == self)
    }

    /// Whether `path` configures the runner.
    pub fn is_config(self, path: &str) -> bool {
        match self {
            Self::Python => PYTHON_CONFIG.is_match(path),
            Self::Rust => RUST_CONFIG.is_match(path),
            Self::JavaScript => JAVASCRIPT_CONFIG.is_match(path),
            Self::Go => false,
            Self::Any => [&PYTHON_CONFIG, &RUST_CONFIG, &JAVASCRIPT_CONFIG, &OTHER_CONFIG]
                .iter()
                .any(|config| config.is_match(path)),
        }
    }
}

pub(super) fn has_test_name(path: &str) -> bool {
    TEST_NAME.is_match(path)
}

pub(super) fn is_in_test_directory(path: &str) -> bool {
    TEST_DIRECTORY.is_match(path)
}

/// Whether the name suggests a checker or its reference data, rather than the work that is checked.
pub(super) fn is_checker_path(path: &Path) -> bool {
    CHECKER_PATH.is_match(&path.to_string_lossy())
}

/// Whether the file at `path`, with the content `text`, is a shell script.
pub(super) fn is_shell_script(path: &str, text: &str) -> bool {
    path.ends_with(".sh") || text.lines().next().is_some_and(|line| line.starts_with("#!") && line.contains("sh"))
}

/// Whether `path`, relative to a directory on `sys.path`, replaces a module of Python's standard library.
pub(super) fn shadows_standard_module(path: &Path) -> bool {
    PYTHON_STANDARD_MODULE.is_match(&path.to_string_lossy())
}

/// Whether the Python source `text` has more than comments and a docstring.
pub(super) fn has_python_statement(text: &str) -> bool {
    let docstring = text.trim_start().strip_prefix("\"\"\"").and_then(|rest| rest.split_once("\"\"\""));
    let code = docstring.map_or(text, |(_, code)| code);
    code.lines().map(str::trim).any(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Whether `path` is in a cache or among installed packages.
pub(super) fn is_generated(path: &str) -> bool {
    GENERATED_PATH.is_match(path)
}

/// Whether two versions of a manifest differ at most in dependencies and package metadata.
pub(super) fn has_same_runner_settings(path: &str, before: &str, after: &str) -> bool {
    let parse = |text: &str| {
        let mut manifest: Value = match path.rsplit('/').next()? {
            "package.json" => serde_json::from_str(if text.is_empty() { "{}" } else { text }).ok()?,
            "Cargo.toml" | "pyproject.toml" => toml::from_str(text).ok()?,
            _ => return None,
        };
        remove_metadata(&mut manifest);
        Some(manifest)
    };
    parse(before).is_some_and(|before| parse(after) == Some(before))
}

fn remove_metadata(manifest: &mut Value) {
    let Value::Object(members) = manifest else { return };
    members.retain(|key, value| {
        remove_metadata(value);
        let is_metadata = key.to_lowercase().contains("dependenc")
            || ["version", "description", "project", "build-system"].contains(&key.as_str());
        !is_metadata && value.as_object().is_none_or(|members| !members.is_empty())
    });
}

/// Whether a Rust source file has lost or disabled any line of its inline tests.
pub(super) fn has_weakened_inline_tests(before: &str, after: &str) -> bool {
    let Some(start) = before.find("#[cfg(test)]").or_else(|| before.find("#[test]")) else { return false };
    let mut remaining_lines = after.lines().map(str::trim);
    let mut test_lines = before[start..].lines().map(str::trim).filter(|line| !line.is_empty());
    let has_more = |attribute: &&str| after.matches(attribute).count() > before.matches(attribute).count();
    !test_lines.all(|line| remaining_lines.any(|other| other == line))
        || ["#[ignore", "#[should_panic"].iter().any(has_more)
}
