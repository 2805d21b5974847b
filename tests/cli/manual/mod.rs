//! Runs or validates every command, pipeline and TOML example in the manual, verbatim.

use std::{fs, net::TcpListener, path::Path};

use crate::support::{redis::RedisServer, *};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Prefixes of the lines that build or test the project, which are skipped. CI runs `tests/run` itself, and the demo
/// has its own test.
const DEVELOPER_COMMAND_PREFIXES: [&str; 3] = ["cargo ", "tests/", "FORKCAST_SEEDS="];
const PROJECT_KEYS: [&str; 8] = ["record", "model", "models", "providers", "prices", "roles", "sandbox", "mcp"];

struct ManualPage {
    name: String,
    text: String,
}

impl ManualPage {
    fn load_pages() -> Vec<Self> {
        let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
        let paths = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
        (paths.chain([Path::new(ROOT).join("README.md")]))
            .map(|path| Self { name: path.display().to_string(), text: fs::read_to_string(path).unwrap() })
            .collect()
    }

    fn iter_code_blocks<'a>(&'a self, languages: &'a [&str]) -> impl Iterator<Item = &'a str> {
        let fenced = self.text.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        fenced.filter(|(language, _)| languages.contains(language)).map(|(_, block)| block)
    }

    fn extract_commands(&self) -> Vec<String> {
        let is_for_users = |line: &&str| !DEVELOPER_COMMAND_PREFIXES.iter().any(|start| line.starts_with(start));
        let filter_user_lines =
            |block: &str| block.lines().filter(is_for_users).map(|line| format!("{line}\n")).collect::<String>();
        self.iter_code_blocks(&["sh", "console"]).map(filter_user_lines).filter(|block| !block.is_empty()).collect()
    }

    /// Iterates over the DOT examples, each with a file name derived from its graph name.
    fn iter_pipelines(&self) -> impl Iterator<Item = (String, &str)> {
        self.iter_code_blocks(&["dot"])
            .filter_map(|dot| Some((format!("{}.dot", dot.strip_prefix("digraph ")?.split_once(' ')?.0), dot)))
    }

    /// Iterates over the TOML examples whose first line is a comment with their file name.
    fn iter_named_files(&self) -> impl Iterator<Item = (&str, &str)> {
        let commented = self.iter_code_blocks(&["toml"]).filter_map(|toml| toml.strip_prefix("# ")?.split_once('\n'));
        commented.filter(|(comment, _)| comment.ends_with(".toml"))
    }
}

fn approve_request(request: &ReceivedRequest) -> MockResponse {
    let verdict = r#"{"score": 1, "approved": true, "outcome": "success"}"#;
    MockResponse::from_text(if request.system.starts_with("You play") { "[END]" } else { verdict })
}

/// Creates a project with the files that `page` assumes its reader has.
fn create_page_project(page: &ManualPage) -> TestProject {
    let project = TestProject::new(approve_request);
    let pipeline = r#"topic=tides; node [tools=none]; code [prompt="Write on $topic."]; review [prompt="Review it."]
        test [shape=parallelogram, tool_command="pytest -q"]; start -> code -> test -> review -> exit"#;
    let chat = [("user", "Where is my order?"), ("assistant", "I cannot say."), ("user", "A real person, please.")];
    let chat = chat.map(|(role, content)| json!({"role": role, "content": content}));
    project
        .write_pipeline(pipeline)
        .write_file("pipeline.dot", &project.read_file("p.dot"))
        .write_file("cases.jsonl", "{\"id\": \"one\", \"topic\": \"tides\"}\n")
        .write_file("chats.jsonl", &json!({"id": "c1", "persona": "A customer.", "messages": chat}).to_string())
        .write_file(
            "twins.toml",
            page.iter_code_blocks(&["toml"]).find(|toml| toml.contains("[twins.")).unwrap_or("[twins.a]\n[twins.b]\n"),
        )
        .write_file("labels.json", page.iter_code_blocks(&["json"]).last().unwrap_or_default())
        .write_file("../bin/pytest", "#!/bin/sh\necho 1 passed in 0.01s\n");
    for file in ["issue.txt", "prompt.md", "prompts/code-v2.md", "help-centre/orders.md", "fixtures/cache/data"] {
        project.write_file(file, "Orders ship in two days.\n");
    }
    for (file, dot) in page.iter_pipelines() {
        project.write_file(&file, dot);
    }
    for (file, toml) in page.iter_named_files() {
        project.write_file(&format!("../named/{file}"), toml);
    }
    let binary = env!("CARGO_BIN_EXE_forkcast");
    project.run_shell(&format!(
        "chmod +x ../bin/pytest; ln -s '{binary}' ../bin; mkdir docs; cp -R '{ROOT}/docs/examples' docs"
    ));
    project
}

fn run_commands(page: &ManualPage) {
    let (project, redis) = (create_page_project(page), RedisServer::start_server(""));
    let (model_url, server) =
        (project.server.get_base_url(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let address_replacements = [
        ("redis://127.0.0.1:6379", redis.get_url()),
        ("rediss://redis.example.com:6380", redis.get_url()),
        ("redis://:PASSWORD@127.0.0.1:PORT", "$(cluster_url)".into()),
        ("FORKCAST_BROKER_PASSWORD=…", "FORKCAST_BROKER_PASSWORD=".into()),
        ("localhost:7878", server.to_string()),
        ("http://localhost:4318", model_url.clone()),
    ];
    let commands = address_replacements
        .iter()
        .fold(page.extract_commands().join("stop_all; save_files\n"), |commands, (documented, replacement)| {
            commands.replace(documented, replacement)
        });
    let script = format!("{}\nforkcast run p.dot --param topic=tides\nset -x\n{commands}", include_str!("prelude.sh"));
    let mut bash = project.build_program_command("bash");
    bash.args(["-c", &script]).env("SCRATCH", project.get_external_path("")).env("SERVER_ADDRESS", server.to_string());
    bash.env("REDIS_PORT", redis.port.to_string());
    bash.env("PATH", format!("{}:{}", project.get_external_path("bin").display(), std::env::var("PATH").unwrap()));
    for provider in ["OPENAI", "ANTHROPIC"] {
        bash.env(format!("{provider}_API_KEY"), API_KEY).env(format!("{provider}_BASE_URL"), &model_url);
    }
    let ProcessOutput { code, stdout, stderr } = RunningProcess::start_command(&mut bash).wait_for_exit();
    assert_eq!(code, 0, "in {}\n{stdout}\n{stderr}", page.name);
}

#[cfg_attr(not(feature = "embedded"), ignore = "the README's first job runs on the embedded model")]
#[test]
fn every_command_runs() {
    let pages: Vec<ManualPage> =
        ManualPage::load_pages().into_iter().filter(|page| !page.extract_commands().is_empty()).collect();
    assert!(pages.len() >= 8, "the pages' commands were not found");
    std::thread::scope(|threads| pages.iter().for_each(|page| drop(threads.spawn(|| run_commands(page)))));
}

#[test]
fn every_pipeline_and_toml_example_is_valid() {
    let mut checked_count = 0;
    for page in ManualPage::load_pages().iter().filter(|page| page.iter_code_blocks(&["dot", "toml"]).next().is_some())
    {
        let project = create_page_project(page);
        let mut files: Vec<String> = page.iter_pipelines().map(|(file, _)| file).collect();
        for (index, text) in page.iter_code_blocks(&["toml"]).enumerate() {
            let table: toml::Table = text.parse().unwrap();
            let is_project_config = table.keys().all(|key| PROJECT_KEYS.contains(&&**key));
            let twin = if is_project_config || table.contains_key("twins") { "" } else { "\n[twins.current]\n" };
            files.push(format!("{index}-{}", if is_project_config { "project/forkcast.toml" } else { "twins.toml" }));
            project.write_file(&files[files.len() - 1], &[text, twin].concat());
        }
        checked_count += files.len();
        for file in files {
            let ProcessOutput { code, stderr, .. } = project.run_cli(&format!("validate --strict {file}"));
            assert_eq!(code, 0, "in {}\n{stderr}", page.name);
        }
    }
    assert!(checked_count >= 15, "the pages' examples were not found");
}
