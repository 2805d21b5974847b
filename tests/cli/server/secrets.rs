//! The server exposes no secret to its clients or to other servers on the same host.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::mpsc,
};

use super::{webdriver::Browser, *};

/// Serves an empty page on another port. Returns its URL, and a receiver of each request's head.
fn start_other_server() -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let sender = sender.clone();
            std::thread::spawn(move || {
                let lines = BufReader::new(&socket).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                if !head.is_empty() {
                    sender.send(head.join("\n")).ok();
                    write!(socket, "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 2\r\n\r\nok").ok();
                }
            });
        }
    });
    (url, requests)
}

#[test]
fn a_signed_in_browser_sends_no_credential_to_another_port_and_stays_signed_in() {
    let project = TestProject::new(echo_request);
    let result = project.write_file("p.dot", ONE_NODE_PIPELINE).run_json("run p.dot --param topic=tides", 0);
    let server = TestServer::from_command(project.build_command("serve --listen 0 --json").env("FORKCAST_TOKEN", ""));
    let browser = Browser::start_driver();
    browser.open_url(&server.link);
    browser.click_element("a.job");
    browser.wait_for_text("h1", "success");
    let token = server.link.split_once("token=").unwrap().1;
    let session_key = browser.evaluate_script("localStorage.getItem('forkcast.session')");
    let session_key = session_key.as_str().unwrap();
    assert_ne!(session_key, token);

    browser.evaluate_script("history.back()");
    browser.wait_for_text("h1", "Jobs");
    assert_eq!(browser.evaluate_script("location.search"), "");

    let (other_url, requests) = start_other_server();
    browser.evaluate_script(&format!("location.assign('{other_url}')"));
    browser.wait_for_text("body", "ok");
    let head = requests.recv().unwrap().to_lowercase();
    for credential in ["cookie", "authorization", token, session_key] {
        assert!(!head.contains(credential), "{head}");
    }
    assert_eq!(browser.evaluate_script("localStorage.length + document.cookie.length"), 0);

    browser.open_url(&format!("{}{}", server.url, to_page_path(&get_job_path(&result))));
    browser.wait_for_text("h1", "success");
    let downloads = project.get_external_path("downloads");
    browser.set_download_directory(&downloads);
    browser.click_element("#report");
    let report = downloads.join(format!("forkcast-{}.html", result["job"].as_str().unwrap()));
    wait_until("the report", || std::fs::read_to_string(&report).is_ok_and(|page| page.contains("TASK only tides")));
}

#[test]
fn no_cookie_is_accepted_even_with_a_browsers_headers() {
    let project = TestProject::new(echo_request);
    let server = TestServer::start_server(&project);
    let port = server.url.rsplit(':').next().unwrap();
    let session_key = server.get_text("/session");
    for value in ["open%3Bsesame%3D4f1d9c", &session_key] {
        for (method, path) in [(Method::GET, "/"), (Method::GET, "/session"), (Method::POST, "/pipelines")] {
            let request = (server.build_anonymous_request(method, path).json(&json!({"dot": ONE_NODE_PIPELINE})))
                .header("Cookie", format!("forkcast{port}={value}"))
                .header("Origin", &server.url)
                .header("Sec-Fetch-Site", "same-origin");
            assert_response_status(request, 401);
        }
    }
    assert_response_status(server.build_anonymous_request(Method::GET, "/pipelines").bearer_auth(&session_key), 200);
    assert_response_status(
        TestServer::start_server(&project).build_anonymous_request(Method::GET, "/pipelines").bearer_auth(&session_key),
        401,
    );
}

#[test]
fn pages_events_and_posted_messages_are_redacted() {
    let credential = format!("ghp_{}", "Zq7".repeat(12));
    let reply = format!("Found:\n{credential}");
    let project = TestProject::new(move |_| MockResponse::from_text(&reply));
    let server = TestServer::start_server(&project);
    let job = server
        .submit_job("/pipelines", json!({"dot": ONE_NODE_PIPELINE, "params": {"topic": format!("{API_KEY} {TOKEN}")}}));
    server.wait_for_status(&job, "success");
    let routes = ["", "/events", "/report", "/context", "/checkpoint"].map(|route| format!("{job}{route}"));
    for path in routes.into_iter().chain([to_page_path(&job)]) {
        let body = server.get_text(&path);
        assert_contains(&body, &["[redacted]"]);
        assert!([API_KEY, TOKEN, "Zq7Zq7"].iter().all(|secret| !body.contains(secret)), "{path}: {body}");
    }

    let watch = server.submit_job("/watches", json!({"twins": "[twins.only]\n[[triggers]]\npattern = 'person'"}));
    server.post_json(&format!("{watch}/cancel"), json!({}), 200);
    server.wait_for_status(&watch, "cancelled");
    let message = json!({"conversation_id": "chat", "role": "user", "content": format!("My key is {API_KEY}")});
    server.post_json(&format!("{watch}/messages"), json!({"messages": [message]}), 200);
    assert_contains(&project.run_shell("cat .forkcast/watch/*/posted.jsonl"), &["My key is [redacted]"]);
}
