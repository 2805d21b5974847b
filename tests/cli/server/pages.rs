//! The content of the web pages and the HTML report.

use super::*;

fn assert_html_escaped(html: &str) {
    assert!(!html.contains("<script>") && !html.contains("<img"), "{html}");
}

/// Forks `count` conversations, numbered from `c0`. The twins disagree on the even-numbered ones.
fn fork_conversations(count: usize) -> (TestProject, Value) {
    let project =
        TestProject::new(|request| match request.get_last_text().contains("even") && request.model == "large" {
            true => MockResponse::from_text(format!("Solved. {XSS_PAYLOAD}")),
            false => MockResponse::from_text("Sorry, no."),
        });
    let format_conversation = |number: usize| {
        let user_text = format!("A person! I am {}. {XSS_PAYLOAD}", ["even", "odd"][number % 2]);
        let messages = json!([
            {"role": "user", "content": "Olá"}, {"role": "assistant", "content": "Sim?"},
            {"role": "user", "content": user_text, "touchpoint": "<img>"}, {"role": "assistant", "content": "Transferring."},
        ]);
        json!({"id": format!("<img>c{number}"), "messages": messages}).to_string() + "\n"
    };
    project.write_file("chats.jsonl", &(0..count).map(format_conversation).collect::<String>());
    project.write_file("labels.json", r#"[{"label": "<img> regret", "pattern": "Sorry"}]"#).write_file(
        "twins.toml",
        "[twins.small]\n[twins.'<img>']\nmodel = 'lab/large'\n[scores.solved]\nmatches = 'Solved'\n\
         [[triggers]]\npattern = 'person'\n[user]\nmax_exchanges = 1\n[classifier]\nbot_catalogue = 'labels.json'",
    );
    let result = project.run_json("fork chats.jsonl --twins twins.toml", 0);
    (project, result)
}

#[test]
fn forked_conversations_show_the_catalyst_flows_and_only_the_disagreements() {
    let (project, result) = fork_conversations(50);
    let server = TestServer::start_server(&project);
    let page = |suffix: &str| server.get_text(&(to_page_path(&get_job_path(&result)) + suffix));
    let count_cases = |page: String| page.matches("<details class=\"case").count();

    assert_contains(
        &page(""),
        &["&lt;img&gt; is better than small on solved", "Touchpoint flows", "&lt;img&gt; regret"],
    );
    assert_contains(
        &page("/cases"),
        &["catalyst", "Olá", "Transferring.", "Sorry, no.", "Solved. &lt;/div&gt;", "1 to 20 of 25"],
    );
    assert!(!page("/cases").contains("I am odd") && page("/cases?all=true").contains("I am odd"));
    assert_eq!(
        ["?page=1", "?all=true&page=2", "?page=99"].map(|query| count_cases(page(&format!("/cases{query}")))),
        [5, 10, 5]
    );
    ["", "/cases", "/runs", "/runs/1", "/runs/1/fork?at=%3Cimg%3E"]
        .into_iter()
        .for_each(|suffix| assert_html_escaped(&page(suffix)));
    assert_response_status(
        server.build_request(Method::GET, &format!("{}/runs/100", to_page_path(&get_job_path(&result)))),
        404,
    );
}

#[test]
fn the_report_is_self_contained_and_lists_its_omissions() {
    let (project, _) = fork_conversations(130);
    project.run_cli("report --html report.html").assert_exit_code(0);
    let report = project.read_file("report.html");
    assert_contains(
        &report,
        &["The twins disagree in 65 of 130 cases", "Not shown: 30 more cases", "default-src 'none'"],
    );
    assert_html_escaped(&report);
    for external_reference in ["<link", "<form", "href=", "url(", "@import"] {
        assert!(!report.contains(external_reference), "{external_reference}");
    }
}

#[test]
fn rounds_are_charted_and_their_drafts_compared() {
    let project =
        TestProject::new(|request| match (request.get_all_text().contains("TASK judge"), request.messages.len()) {
            (true, _) if request.get_last_text().contains("red fox") => {
                MockResponse::from_text(r#"{"satisfied": true, "issues": []}"#)
            }
            (true, _) => MockResponse::from_text(r#"{"satisfied": false, "issues": ["say which colour"]}"#),
            (false, 1) => MockResponse::from_text("The quick fox"),
            (false, _) => MockResponse::from_text("The red fox"),
        });
    project.write_pipeline(
        "node [tools=none]; write [prompt=\"TASK write\"]; check [type=critic, prompt=\"TASK judge\"]\n\
         start -> write -> exit; check -> write [feedback=true]",
    );
    project
        .write_file("twins.toml", "[twins.once]\n[twins.looping]\nmode = 'free_flow'\n[scores.red]\nmatches = 'red'");
    project.write_file("cases.csv", "id\na\n").run_json("experiment p.dot --cases cases.csv --twins twins.toml", 0);
    project.run_cli("report --html report.html").assert_exit_code(0);
    let expected_substrings =
        ["Round by round at write", "The <del>quick</del> <ins>red</ins> fox", "critic satisfied"];
    assert_contains(&project.read_file("report.html"), &expected_substrings);
}

#[test]
fn a_runs_page_has_each_steps_prompt_fidelity_tool_calls_and_cost() {
    let project = TestProject::new(|request| match request.messages.len() {
        1 => MockResponse::from_tool_call("read_file", json!({"path": "notes.txt"})),
        _ => MockResponse::from_text("Done."),
    });
    project.write_file("notes.txt", XSS_PAYLOAD).write_pipeline(
        "\"<img>\" [prompt=\"TASK read\", fidelity=truncate]; unused [prompt=\"TASK unused\"]\n\
         start -> \"<img>\" -> exit; \"<img>\" -> unused [condition=\"outcome=fail\", label=\"<script>\"]; unused -> exit",
    );
    let result = project.run_json("run p.dot", 0);
    let server = TestServer::start_server(&project);
    let page = server.get_text(&to_page_path(&get_job_path(&result)));
    assert_contains(
        &page,
        &["TASK read", "<b>truncate</b>", "read_file", "&lt;script&gt;document.title", "<small>$0.00"],
    );
    assert_contains(&page, &["reached success\" data-node=\"&lt;img&gt;\"", "class=\"node\" data-node=\"unused\""]);
    assert_html_escaped(&page);
    assert_html_escaped(&server.get_text(&format!("{}/graph", get_job_path(&result))));
}

#[test]
fn a_twins_changes_to_the_files_are_on_the_pages_and_only_their_names_in_the_report() {
    let project = TestProject::new(|request| match request.messages.len() {
        1 => MockResponse::from_tool_call("shell", json!({"command": "tr a-z A-Z < seed.txt > made.txt"})),
        _ => MockResponse::from_text("Done."),
    });
    project
        .write_file("seed.txt", "<img> shout\n")
        .write_file("twins.toml", "[twins.a]\n[twins.b]\n")
        .write_file("cases.jsonl", "{\"id\": 1}");
    let result = project
        .write_pipeline(&build_node_chain(1))
        .run_json("experiment p.dot --cases cases.jsonl --twins twins.toml", 0);
    let (server, job) = (TestServer::start_server(&project), get_job_path(&result));
    for suffix in ["/cases", "/runs/1"] {
        let page = server.get_text(&(to_page_path(&job) + suffix));
        assert_contains(&page, &["b/made.txt", "<ins>+&lt;IMG&gt; SHOUT</ins>"]);
        assert!(!page.contains("look for status.json") && !page.contains("read status.json"), "{page}");
    }
    assert_contains(&server.get_text(&(to_page_path(&job) + "/runs/1")), &["tr a-z A-Z"]);
    project.run_cli("report --html report.html").assert_exit_code(0);
    let report = project.read_file("report.html");
    assert!(report.contains("made.txt | 1") && !report.contains("SHOUT"), "{report}");
}
