//! Identical twins under seeded faults, with tight run caps, timeouts and a prompt cache.

use std::{
    collections::HashSet,
    io,
    net::{Shutdown, TcpListener, TcpStream},
    process::Command,
    sync::Mutex,
    thread,
    time::Duration,
};

use forkcast_model_server::Role;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    cluster::processes,
    support::{redis::RedisServer, *},
};

const TWINS: &str = "[twins.first]\n[twins.second]\n[scores.judged]\njudge = \"Is it even?\"\n";
const FAIL_POINTS: [&str; 5] = ["after-append", "after-sync", "before-call", "after-call", "after-action"];

/// A job of two identical twins and two cases. `turn_cap` is the calls that one run needs, so that one more call
/// charged to it would change its result.
struct Workload {
    pipeline: &'static str,
    settings: &'static str,
    command: &'static str,
    turn_cap: u32,
}

const EXPERIMENT_COMMAND: &str = "experiment p.dot --cases cases.csv --twins twins.toml";
const WORKLOADS: [Workload; 4] = [
    Workload {
        pipeline: r#"node [tools=none, timeout="60s"]; default_fidelity=full
            a [prompt="TASK $topic"]; b [prompt="TASK b"]; c [prompt="TASK c"]
            slow [shape=parallelogram, tool_command="sleep 600", timeout="50ms"]
            start -> a -> b -> slow; slow -> c [condition="outcome=fail"]; slow -> exit; c -> exit"#,
        settings: "",
        command: EXPERIMENT_COMMAND,
        turn_cap: 3,
    },
    Workload {
        pipeline: r#"edit [prompt="On $topic, TASK edit", timeout="60s"]; start -> edit -> exit"#,
        settings: "[scores.lines]\ncommand = \"wc -l < log\"\nrange = [0, 9]\n",
        command: EXPERIMENT_COMMAND,
        turn_cap: 3,
    },
    Workload {
        pipeline: r#"mode=free_flow; write [prompt="TASK $topic", tools=none, max_rounds=1]
            check [type=critic, prompt="Right?"]; check -> write [feedback=true]; start -> write -> exit"#,
        settings: "",
        command: EXPERIMENT_COMMAND,
        turn_cap: 4,
    },
    Workload {
        pipeline: "start -> exit",
        settings: "[[triggers]]\npattern = \"person\"\n[user]\nmax_exchanges = 2\n",
        command: "fork chats.jsonl --twins twins.toml",
        turn_cap: 3,
    },
];

fn answer_request(request: &ReceivedRequest, cache: &MockPromptCache) -> MockResponse {
    let checksum: u32 = request.get_all_text().bytes().map(u32::from).sum();
    let result_count = request.messages.iter().filter(|message| message.role == Role::Tool).count();
    let text = if request.system.starts_with("You judge") {
        json!({"score": checksum % 2}).to_string()
    } else if request.system.contains("You review") {
        json!({"satisfied": false, "issues": ["Too short."]}).to_string()
    } else if get_task_name(request) == "edit" && result_count < 2 {
        // Run twice on the same files, this command would change the score.
        return MockResponse::from_tool_call("shell", json!({"command": "echo line >> log; wc -l < log"}));
    } else {
        format!("Reply {checksum}.")
    };
    cache.answer_request(request, &text)
}

impl Workload {
    /// Creates a project whose model server fails the first attempt of the requests that `seed` selects.
    fn create_project(&self, seed: u64) -> TestProject {
        let cache = MockPromptCache::default();
        let faults = Mutex::new((StdRng::seed_from_u64(seed), HashSet::new()));
        let project = TestProject::new(move |request| {
            let (rng, failed) = &mut *faults.lock().unwrap();
            match rng.random_range(0..10) {
                0 if failed.insert(request.get_all_text()) => MockResponse::new_interrupted("Rep"),
                1 if failed.insert(request.get_all_text()) => MockResponse::from_error(502, "Bad gateway"),
                _ => answer_request(request, &cache).with_delay(Duration::from_millis(rng.random_range(0..20))),
            }
        });
        let prices = project.read_file("forkcast.toml").replace("output = 2.0", "output = 2.0\ncache_read = 0.1");
        let caps = format!("[budget.run]\nturns = {}\ntokens = 15000\ncost = 0.03\ntime = \"100s\"\n", self.turn_cap);
        let format_chat = |id| {
            let messages = [json!({"role": "user", "content": format!("A person for {id}.")})];
            format!("{}\n", json!({"id": id, "persona": "A customer.", "messages": messages}))
        };
        project
            .write_pipeline(self.pipeline)
            .write_file("forkcast.toml", &(prices + &caps))
            .write_file("twins.toml", &[TWINS, self.settings].concat())
            .write_file("cases.csv", "topic\ntides\nwinds\n")
            .write_file("chats.jsonl", &["tides", "winds"].map(format_chat).concat());
        project
    }
}

#[track_caller]
fn assert_fully_measured(result: &Value) {
    for run in result["runs"].as_array().unwrap() {
        assert_eq!(run["status"], "success", "{run}");
        assert!(run["scores"]["judged"].is_number() && run["usage"]["cost_usd"].as_f64() > Some(0.0), "{run}");
    }
    assert_eq!(result["twins"][0]["mean_cost_usd"], result["twins"][1]["mean_cost_usd"]);
}

fn run_seeded_schedules(seeds: impl Iterator<Item = usize>, flags: &str) {
    for seed in seeds {
        println!("seed {seed}");
        let workload = &WORKLOADS[seed % WORKLOADS.len()];
        let project = workload.create_project(seed as u64);
        let invariants = InvariantChecker::capture_baseline(&project);
        let mut rng = StdRng::seed_from_u64(seed as u64);
        let fail_point = FAIL_POINTS[rng.random_range(0..FAIL_POINTS.len())];
        let mut command = project.build_command(&format!("{} --chaos {seed} {flags} --json", workload.command));
        command.env("FORKCAST_FAIL_POINT", format!("{fail_point}@{}", rng.random_range(8..24)));
        let first_output: ProcessOutput = command.output().unwrap().into();
        let result = match first_output.code {
            137 => project.run_json(&format!("resume last --chaos {}", seed + 1), 0),
            _ => first_output.assert_exit_code(0).parse_json(),
        };
        assert_fully_measured(&result);
        invariants.assert_invariants(&result, workload.command);
    }
}

#[test]
fn identical_twins_tie_under_seeded_faults() {
    run_seeded_schedules(get_seeds(12), "");
}

#[test]
fn identical_twins_tie_under_seeded_faults_on_workers() {
    run_seeded_schedules(get_seeds(4), "--workers 2");
}

/// Forwards connections from `address` to the same port on the loopback address.
fn forward_port(address: &str, port: u16) {
    let listener = TcpListener::bind((address, port)).unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                to.set_nodelay(true).unwrap();
                thread::spawn(move || {
                    io::copy(&mut from, &mut to).ok();
                    to.shutdown(Shutdown::Write).ok();
                });
            }
        }
    });
}

/// Each worker has its own network namespace and a veth link to the job's. One link goes down in mid-run.
#[test]
fn identical_twins_tie_on_workers_in_separate_network_namespaces() {
    const IN_NAMESPACE_VARIABLE: &str = "FORKCAST_TEST_IN_NAMESPACE";
    if std::env::var_os(IN_NAMESPACE_VARIABLE).is_none() {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net", "--mount"]).arg(std::env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap()]).env(IN_NAMESPACE_VARIABLE, "1");
        ProcessOutput::from(command.output().unwrap()).assert_exit_code(0).assert_output_contains(&["1 passed"]);
        return;
    }
    let run_script = |script: &str| {
        ProcessOutput::from(Command::new("bash").args(["-ec", script]).output().unwrap()).assert_exit_code(0)
    };
    run_script("ip link set lo up; mount -t tmpfs tmpfs /run");
    let workload = &WORKLOADS[1];
    let project = workload.create_project(1);
    project.write_file("twins.toml", &format!("repeats = 3\n{}", project.read_file("twins.toml")));
    let redis = RedisServer::start_server("");
    let model_port = reqwest::Url::parse(&project.server.get_base_url()).unwrap().port().unwrap();
    let workers = [1, 2].map(|index| {
        let (namespace, gateway) = (format!("worker{index}"), format!("10.0.{index}.1"));
        run_script(&format!(
            "ip netns add {namespace}; ip link add link{index} type veth peer name uplink netns {namespace}
            ip address add {gateway}/24 dev link{index}; ip link set link{index} up
            ip -n {namespace} address add 10.0.{index}.2/24 dev uplink; ip -n {namespace} link set uplink up"
        ));
        forward_port(&gateway, redis.port);
        forward_port(&gateway, model_port);
        let settings = project.read_file("forkcast.toml").replace("127.0.0.1", &gateway);
        project.write_file(&format!("../{namespace}/forkcast.toml"), &settings);
        let mut command = project.build_program_command("nsenter");
        command.args([&format!("--net=/run/netns/{namespace}"), env!("CARGO_BIN_EXE_forkcast"), "worker"]);
        command.args(["--allow-commands", "--concurrency=2", "--scratch=scratch"]);
        command.arg(format!("--broker=redis://{gateway}:{}", redis.port));
        processes::spawn_worker_command(command.current_dir(project.get_external_path(&namespace)).env("NO_PROXY", "*"))
    });

    let invariants = InvariantChecker::capture_baseline(&project);
    let job = project.spawn_cli(&format!("{} --broker {}", workload.command, redis.get_url()));
    wait_until("both workers to call the model", || {
        let hosts: HashSet<_> =
            project.server.get_requests().iter().map(|request| request.headers["host"].clone()).collect();
        hosts.len() == workers.len()
    });
    run_script("ip link set link1 down");
    let result =
        job.wait_for_exit().assert_exit_code(0).assert_output_contains(&["missed its heartbeats"]).parse_json();
    assert_fully_measured(&result);
    invariants.assert_invariants(&result, workload.command);
}
