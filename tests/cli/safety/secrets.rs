//! Credentials appear in no stored or shared output. Every credential in this file is fake.

use std::{fs, path::Path, process::Command};

use crate::{
    agent::{build_shell_call, build_write_call, ends_with_tool_result},
    support::{redis::RedisServer, *},
};

/// The value of `GH_TOKEN`. It has no well-known format, so only the variable's name marks it as a secret.
const TOKEN: &str = "decoy-7c41e09b5d2f8a63";
const TWINS: &str = "[twins.small]\n[twins.large]\nmodel = \"lab/large\"\n";
const ASK_PIPELINE: &str = "ask [prompt=\"TASK ask $question\", tools=none]; start -> ask -> exit";

fn create_project(script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static) -> TestProject {
    let project = TestProject::new(script);
    project.write_file("cases.jsonl", "{}");
    project
}

fn build_command(project: &TestProject, line: &str) -> Command {
    let mut command = project.build_command(line);
    command.env("HOME", project.get_external_path("")).env("GH_TOKEN", TOKEN);
    command
}

fn run_with_token(project: &TestProject, line: &str) -> ProcessOutput {
    build_command(project, line).output().unwrap().into()
}

fn repeat_prompt(request: &ReceivedRequest) -> MockResponse {
    MockResponse::from_text(request.get_last_text())
}

fn read_tree(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| read_tree(&entry.unwrap().path())).collect();
    }
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

#[track_caller]
fn assert_redacted(source: &str, text: &str, secrets: &[&str]) {
    assert!(text.contains("[redacted]"), "{source} has no mask:\n{text}");
    for secret in secrets {
        assert!(!text.contains(secret), "{source} contains {secret}:\n{text}");
    }
}

#[track_caller]
fn assert_shared_output_is_redacted(project: &TestProject, secrets: &[&str]) {
    for line in ["show --run small", "show --json", "logs --json", "export", "export --format csv"] {
        assert_redacted(line, &run_with_token(project, line).assert_exit_code(0).stdout, secrets);
    }
    run_with_token(project, "report --html ../report.html").assert_exit_code(0);
    assert_redacted("the report", &project.read_file("../report.html"), secrets);
}

#[track_caller]
fn assert_job_is_redacted(project: &TestProject) {
    assert_redacted("the job directory", &read_tree(&project.get_path(".forkcast")), &[API_KEY, TOKEN]);
    let bodies: String = project.server.get_requests().iter().map(|request| request.body.to_string()).collect();
    assert_redacted("the provider", &bodies, &[API_KEY, TOKEN]);
}

#[test]
fn parameters_cases_and_prompts_are_redacted_and_replay_without_the_variables() {
    let project = create_project(repeat_prompt);
    project.write_pipeline("ask [prompt=\"@prompt.md\", tools=none]; start -> ask -> exit");
    project.write_file("prompt.md", &format!("TASK ask file={TOKEN} case=$question param=$extra"));
    project.write_file("cases.jsonl", &json!({"question": format!("<{TOKEN}>")}).to_string());
    project
        .write_file("twins.toml", &format!("{TWINS}system = \"Use {API_KEY}.\"\n[scores.asked]\nmatches = \"ask\"\n"));
    let line = format!("experiment p.dot --cases cases.jsonl --twins twins.toml --param extra={API_KEY} --json");
    let live = run_with_token(&project, &line)
        .assert_exit_code(0)
        .assert_output_contains(&["the value of GH_TOKEN", "the value of LAB_KEY"])
        .parse_json();
    assert_contains(&project.get_prompts()[0], &["file=[redacted] case=<[redacted]> param=[redacted]"]);
    assert_contains(live["runs"][0]["notes"].as_str().unwrap(), &["the scored output contains [redacted]"]);
    assert_shared_output_is_redacted(&project, &[API_KEY, TOKEN]);

    let mut replay = project.build_command(&format!("{line} --replay last"));
    let replayed = ProcessOutput::from(replay.env_remove("LAB_KEY").output().unwrap()).assert_exit_code(0).parse_json();
    assert_eq!(get_deterministic_fields(&replayed), get_deterministic_fields(&live));
    assert_eq!(project.get_prompts().len(), 2);
    assert_job_is_redacted(&project);
}

#[test]
fn a_resumed_run_sends_what_the_interrupted_run_sent() {
    let project =
        create_project(|request| if request.index == 0 { MockResponse::new_hanging() } else { echo_request(request) });
    project.write_pipeline(ASK_PIPELINE);
    let running =
        RunningProcess::start_command(&mut build_command(&project, &format!("run p.dot --param question={TOKEN}")));
    project.server.wait_for_requests(1);
    running.kill_process();
    project.run_cli("resume last").assert_exit_code(0);
    let requests = project.server.get_requests();
    assert_eq!(requests[0].body, requests[1].body);
    assert_job_is_redacted(&project);
}

#[test]
fn transcripts_and_live_sources_are_redacted() {
    let messages = json!([
        {"role": "user", "content": format!("My keys are\n{API_KEY} and {TOKEN}")},
        {"role": "assistant", "content": "Noted."},
        {"role": "user", "content": "Get me a person."},
    ]);
    let chats = format!("{}\n", json!({"id": "chat", "messages": messages}));
    let by_label = "touchpoint = \"escalation\"\n[classifier]\ncatalogue = \"labels.csv\"";
    for (line, trigger, tail) in [
        ("fork chats.jsonl", "pattern = \"person\"", String::new()),
        ("fork chats.jsonl", by_label, String::new()),
        ("watch --source -", "pattern = \"person\"", format!("not JSON: {TOKEN}\n")),
    ] {
        let project = create_project(|request| MockResponse::from_text(request.get_all_text()));
        project
            .write_file("chats.jsonl", &format!("{chats}{tail}"))
            .write_file("labels.csv", "label,pattern\nescalation,person\n");
        project.write_file("twins.toml", &format!("{TWINS}[user]\nmax_exchanges = 1\n[[triggers]]\n{trigger}\n"));
        let mut command = build_command(&project, &format!("{line} --twins twins.toml"));
        ProcessOutput::from(command.stdin(fs::File::open(project.get_path("chats.jsonl")).unwrap()).output().unwrap())
            .assert_exit_code(0);
        assert_job_is_redacted(&project);
        assert_shared_output_is_redacted(&project, &[API_KEY, TOKEN]);
    }
}

#[test]
fn command_output_and_a_scores_stderr_are_redacted_on_workers_and_in_the_broker() {
    let project = create_project(repeat_prompt);
    project.write_pipeline(
        "print [shape=parallelogram, tool_command=\"echo token $GH_TOKEN\"]
        ask [prompt=\"TASK ask $question $tool_stdout\", tools=none]; start -> print -> ask -> exit",
    );
    project.write_file("twins.toml", &format!("{TWINS}[scores.leak]\ncommand = \"echo bad $GH_TOKEN >&2; exit 1\"\n"));
    let redis = RedisServer::start_server("--appendonly yes --appendfsync always");
    let arguments = format!("worker --allow-commands --broker {}", redis.get_url());
    let _worker = RunningProcess::start_command(&mut build_command(&project, &arguments));
    let line = format!(
        "experiment p.dot --cases cases.jsonl --twins twins.toml --param question={TOKEN} --broker {}",
        redis.get_url()
    );
    run_with_token(&project, &line).assert_exit_code(0);

    run_with_token(&project, "logs --json").assert_output_contains(&["bad [redacted]", "token [redacted]"]);
    assert_job_is_redacted(&project);
    assert_shared_output_is_redacted(&project, &[TOKEN]);
    let directory = redis.run_redis_cli(&["config", "get", "dir"]);
    assert_redacted("the broker", &read_tree(Path::new(directory.lines().nth(1).unwrap())), &[TOKEN]);
}

#[test]
fn a_gates_answer_is_redacted() {
    let project = create_project(echo_request);
    project.write_pipeline(
        "gate [shape=hexagon, label=\"Which key?\", freeform=true]; ask [prompt=\"TASK ask\", tools=none]
        start -> gate -> ask -> exit",
    );
    run_with_token(&project, "run p.dot");
    run_with_token(&project, &format!("answer last use {TOKEN}")).assert_exit_code(0);
    assert_redacted("the inbox", &read_tree(&project.get_path(".forkcast")), &[TOKEN]);
    run_with_token(&project, "resume last").assert_exit_code(0);
    assert_job_is_redacted(&project);
}

#[test]
fn a_diff_is_shown_redacted_and_adopted_intact() {
    let project = create_project(echo_request);
    project
        .write_file("forkcast.toml", &project.read_file("forkcast.toml").replace("LAB_KEY", "LAB"))
        .write_file("notes.txt", "");
    project.write_pipeline(
        "save [shape=parallelogram, tool_command=\"echo $GH_TOKEN $LAB > notes.txt\"]; start -> save -> exit",
    );
    project.write_file("twins.toml", TWINS);
    let run_cli = |line: &str| {
        let output = build_command(&project, line).env_remove("LAB_KEY").env("LAB", API_KEY).output().unwrap();
        ProcessOutput::from(output).assert_exit_code(0)
    };
    run_cli("experiment p.dot --cases cases.jsonl --twins twins.toml");
    assert_redacted(
        "show",
        &run_cli("show --run small").assert_output_contains(&["+[redacted] [redacted]"]).stdout,
        &[TOKEN, API_KEY],
    );
    run_cli("adopt last --twin small");
    assert_eq!(project.read_file("notes.txt"), format!("{TOKEN} {API_KEY}\n"));
}

#[test]
fn well_known_formats_are_scored_intact_and_shared_redacted() {
    let tail = "Zq7".repeat(12);
    let credentials = [
        format!("ghp_{tail}"),
        format!("sk-ant-{tail}"),
        format!("AKIA{}", "Q7".repeat(8)),
        format!("-----BEGIN {0}-----\n{tail}\n-----END {0}-----", "PRIVATE KEY"),
        format!("postgres://app:{tail}@db/app"),
    ];
    let reply = format!("call_9fQ2xLk81ZpR7vT3mN5bW0aY\n{}", credentials.join("\n"));
    let project = create_project(move |_| MockResponse::from_text(&reply));
    project
        .write_pipeline(ASK_PIPELINE)
        .write_file("twins.toml", &format!("{TWINS}[scores.leaks]\nmatches = \"ghp_\"\n"));
    let result = project.run_json("experiment p.dot --cases cases.jsonl --twins twins.toml --param question=keys", 0);
    assert_eq!(result["runs"][0]["scores"]["leaks"], 1.0);
    assert_shared_output_is_redacted(&project, &["Zq7Zq7", "Q7Q7Q7"]);
    project
        .run_cli("export")
        .assert_output_contains(&["call_9fQ2xLk81ZpR7vT3mN5bW0aY", "postgres://app:[redacted]@db/app"]);
    assert!(!project.run_cli("logs").assert_exit_code(0).stdout.contains("Zq7Zq7"));
}

#[test]
fn ordinary_values_of_key_like_variables_stay_in_the_text() {
    let variables = [
        ("TOKENIZERS_PARALLELISM", "false"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-Abc123/agent.42"),
        ("MAX_TOKENS", "10000000"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("AUTH_MODE", "client_credentials"),
        ("PARTITION_KEY", "customer_id"),
        ("KEY_FIELD", "order_id"),
        ("JOIN_KEY", "customerId"),
        ("S3_KEY", "data/train.jsonl"),
        ("TOKEN_ENCODING", "cl100k_base"),
        ("BUILDKITE_STEP_KEY", "run-evals-2"),
        ("AUTH_SERVICE", "auth-service"),
        ("AUTH_PORT_80_TCP_ADDR", "10.0.0.12"),
        ("API_KEY_HEADER", "X-API-Key"),
        ("API_MAX_TOKENS", "20000000"),
        ("MAX_TOKENS_PARAM", "max_tokens"),
        ("OTHER_API_KEY", "your-api-key"),
        ("DB_PASSWORD", "test_password"),
        ("WEBHOOK_URL", "http://localhost:8000/callback"),
        ("CI_COMMIT_TITLE", "auth: handle-expired-sessions"),
        ("JAVA_OPTS", "-Dsort.key=created_at"),
    ];
    let text = variables.map(|(_, value)| value).join(",");
    let project = create_project(repeat_prompt);
    let mut command = project.write_pipeline(ASK_PIPELINE).build_command("run p.dot --param");
    ProcessOutput::from(command.arg(format!("question={text}")).envs(variables).output().unwrap())
        .assert_exit_code(0)
        .assert_output_contains(&[&text]);
    assert_contains(&project.get_prompts()[0], &[&text]);
}

#[test]
fn an_agent_cannot_write_the_mask_over_a_secret() {
    let project = create_project(|request| match request.index {
        0 => MockResponse::from_tool_call("read_file", json!({"file_path": "app.ini"})),
        1 => build_write_call("app.ini", "token=[redacted]\nretries=2\n"),
        2 => build_write_call("copy.ini", "token=[redacted]\n"),
        3 => build_shell_call("echo 'token=[redacted]' > app.ini"),
        4 => MockResponse::from_tool_call(
            "edit_file",
            json!({"file_path": "app.ini", "old_string": "s=1", "new_string": "s=2"}),
        ),
        _ => MockResponse::from_text("Done."),
    });
    project.write_file("app.ini", &format!("token={TOKEN}\nretries=1\n"));
    project.write_pipeline("edit [prompt=\"TASK edit\"]; start -> edit -> exit");
    run_with_token(&project, "run p.dot").assert_exit_code(0);
    for result in &project.get_prompts()[2..5] {
        assert_contains(result, &["stands for a secret value"]);
    }
    assert_eq!(project.read_file("app.ini"), format!("token={TOKEN}\nretries=2\n"));
    assert!(!project.get_path("copy.ini").exists());
}

#[test]
fn an_agent_that_was_shown_no_secret_may_write_the_mask_as_text() {
    let project = create_project(|request| {
        if ends_with_tool_result(request) { echo_request(request) } else { build_write_call("mask.txt", "[redacted]") }
    });
    project.write_pipeline("edit [prompt=\"TASK edit\"]; start -> edit -> exit");
    run_with_token(&project, "run p.dot").assert_exit_code(0);
    assert_eq!(project.read_file("mask.txt"), "[redacted]");
}

#[test]
fn a_command_cannot_write_redacted_output_back_to_its_file() {
    let project = create_project(echo_request);
    project.write_file("app.ini", TOKEN).write_pipeline(
        "node [shape=parallelogram]; load [tool_command=\"cat app.ini\"]
        save [tool_command=\"echo $tool_stdout > app.ini\"]; start -> load -> save -> exit",
    );
    run_with_token(&project, "run p.dot").assert_exit_code(1).assert_output_contains(&["stands for a secret value"]);
    assert_eq!(project.read_file("app.ini"), TOKEN);
}

#[test]
fn a_secret_that_a_command_or_a_score_would_get_redacted_is_refused_before_any_call() {
    let project = create_project(echo_request);
    let assert_refused = |line: &str, subject: &str| {
        let refusal =
            run_with_token(&project, line).assert_exit_code(2).assert_output_contains(&[subject, "write `$GH_TOKEN`"]);
        assert!(!refusal.stderr.contains(TOKEN));
    };
    project.write_pipeline("save [shape=parallelogram, tool_command=\"echo $key > out\"]; start -> save -> exit");
    assert_refused(&format!("run p.dot --param key={TOKEN}"), "node `save`");
    project.write_file("p.dot", &project.read_file("p.dot").replace("$key", TOKEN));
    assert_refused("run p.dot", "node `save`");
    project
        .write_pipeline(ASK_PIPELINE)
        .write_file("leak.toml", &format!("{TWINS}[scores.leak]\nmatches = \"{TOKEN}\"\n"));
    assert_refused("experiment p.dot --cases cases.jsonl --twins leak.toml --param question=x", "the score `leak`");
    assert!(project.get_prompts().is_empty() && !project.get_path("out").exists());

    project
        .write_file("twins.toml", TWINS)
        .run_json("experiment p.dot --cases cases.jsonl --twins twins.toml --param question=x", 0);
    assert_refused("report --twins leak.toml", "the score `leak`");
}

#[test]
fn a_value_that_is_also_the_name_of_a_setting_does_not_refuse_the_job() {
    let project = create_project(echo_request);
    let mut command = project.write_pipeline(ASK_PIPELINE).build_command("run p.dot --param question=x");
    ProcessOutput::from(command.env("DB_PASSWORD", "base_url").output().unwrap()).assert_exit_code(0);
}

#[test]
fn credentials_inside_other_variables_are_withheld_and_redacted() {
    let variables = [
        ("OPENAI", "sk-proj-Decoy1aaaaaaaaaaaaaaaaaaaa", "sk-proj-Decoy1aaaaaaaaaaaaaaaaaaaa"),
        ("EXPORTER_HEADERS", "team=a,x-api-key=Decoy-2481", "Decoy-2481"),
        ("CONNECTION_STRING", "Server=db;Password=Decoy-3592;", "Decoy-3592"),
        ("SERVICE_ACCOUNT", r#"{"type": "user", "client_secret": "Decoy-4603"}"#, "Decoy-4603"),
        ("ALERT_WEBHOOK", "https://localhost/hooks/Decoy5714", "https://localhost/hooks/Decoy5714"),
        ("INDEX_URL", "https://Decoy6825aaaaaaaaaaaa@localhost/simple", "Decoy6825aaaaaaaaaaaa"),
        ("API_KEYS", "Decoy-7936,Decoy-8047", "Decoy-8047"),
        ("DATABASE_URL", "postgres://app:Decoy%409158@localhost/app", "Decoy@9158"),
        ("DB_PW", "Decoy/0269+", "Decoy%2F0269%2B"),
    ];
    let project = create_project(|request| {
        if ends_with_tool_result(request) { echo_request(request) } else { build_shell_call("env; cat log") }
    });
    project.write_file("log", &variables.map(|(.., printed)| printed).join("\n"));
    let mut command =
        project.write_pipeline("work [prompt=\"TASK work\"]; start -> work -> exit").build_command("run p.dot");
    ProcessOutput::from(command.envs(variables.map(|(name, value, _)| (name, value))).output().unwrap())
        .assert_exit_code(0);
    let result = project.get_prompts().pop().unwrap();
    assert_contains(&result, &["PATH=", &"[redacted]\n".repeat(variables.len())]);
    assert_redacted("the provider", &result, &variables.map(|(name, ..)| name));
}

#[test]
fn credentials_in_the_repositorys_settings_are_redacted() {
    let script = "git remote -v; cat .git/config";
    let project =
        create_project(
            move |request| {
                if ends_with_tool_result(request) { echo_request(request) } else { build_shell_call(script) }
            },
        );
    assert!(project.build_program_command("git").args(["init", "-q"]).status().unwrap().success());
    project.append_file(
        ".git/config",
        "[remote \"origin\"]\nurl = https://ada:Decoy-2481@localhost/app.git\n\
         [http]\nextraheader = AUTHORIZATION: basic RGVjb3k6RGVjb3kyNDgx\n",
    );
    project
        .write_pipeline("work [prompt=\"TASK work\"]; start -> work -> exit")
        .run_cli("run p.dot")
        .assert_exit_code(0);
    let result = project.get_prompts().pop().unwrap();
    assert_contains(&result, &["https://ada:[redacted]@localhost/app.git (fetch)", "AUTHORIZATION: basic [redacted]"]);
    assert_redacted("the job directory", &read_tree(&project.get_path(".forkcast")), &["Decoy-2481", "RGVjb3k6"]);
}
