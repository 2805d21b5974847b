//! Headless Chromium, driven through chromedriver.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use super::*;

/// Each poll costs the browser CPU time, which the page under test needs.
const POLL_INTERVAL: Duration = Duration::from_millis(40);
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Browser {
    session_url: String,
    client: Client,
    _driver: RunningProcess,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn start_driver() -> Self {
        let version_output = Command::new("chromedriver").arg("--version").output();
        version_output.expect("this test needs Chromium and chromedriver: apt-get install chromium chromium-driver");
        let driver = RunningProcess::start_command(Command::new("chromedriver").arg("--port=0"));
        let parse_port =
            || Some(driver.read_output()[0].split_once("successfully on port ")?.1.split_once('.')?.0.to_owned());
        wait_until("chromedriver", || parse_port().is_some());

        let profile = tempfile::tempdir().unwrap();
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --window-size=1280,1000";
        let mut arguments: Vec<String> = flags.split_whitespace().map(Into::into).collect();
        arguments.push(format!("--user-data-dir={}", profile.path().display()));
        arguments.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let capabilities =
            json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let client = Client::builder().no_proxy().timeout(Duration::from_secs(120)).build().unwrap();
        let session = format!("http://127.0.0.1:{}/session", parse_port().unwrap());
        let mut browser = Self { session_url: session, client, _driver: driver, _profile: profile };
        let new_session = browser.send_command("", json!({"capabilities": {"alwaysMatch": capabilities}})).unwrap();
        browser.session_url += &format!("/{}", new_session["sessionId"].as_str().unwrap());
        browser
    }

    fn send_command(&self, path: &str, body: Value) -> Result<Value, Value> {
        let response = self.client.post(format!("{}{path}", self.session_url)).json(&body).send().unwrap();
        let (is_success, value) = (response.status().is_success(), response.json::<Value>().unwrap()["value"].take());
        if is_success { Ok(value) } else { Err(value) }
    }

    pub fn open_url(&self, url: &str) {
        self.send_command("/url", json!({"url": url})).unwrap();
    }

    pub fn set_download_directory(&self, directory: &std::path::Path) {
        self.send_devtools_command(
            "Browser.setDownloadBehavior",
            json!({"behavior": "allow", "downloadPath": directory}),
        );
    }

    /// Sets the size of the viewport in CSS pixels.
    pub fn set_viewport(&self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.send_devtools_command("Emulation.setDeviceMetricsOverride", metrics);
    }

    fn send_devtools_command(&self, name: &str, parameters: Value) {
        self.send_command("/goog/cdp/execute", json!({"cmd": name, "params": parameters})).unwrap();
    }

    /// Polls `condition`. If it never holds, the panic shows `description` and the page's text.
    #[track_caller]
    fn poll_until(&self, description: &str, condition: impl Fn() -> bool) {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        while !condition() {
            if Instant::now() > deadline {
                panic!("timed out waiting for {description} in {}", self.evaluate_script("document.body.innerText"));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Retries until an element matches `selector` and `action` succeeds on it.
    #[track_caller]
    fn perform_action(&self, selector: &str, action: &str, body: Value) {
        self.poll_until(selector, || {
            let Ok(element_reference) =
                self.send_command("/element", json!({"using": "css selector", "value": selector}))
            else {
                return false;
            };
            let element = element_reference.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            self.send_command(&format!("/element/{element}/{action}"), body.clone()).is_ok()
        });
    }

    /// Clicks the element once it takes input. A new button ignores the pointer at first, and the driver then retries.
    #[track_caller]
    pub fn click_element(&self, selector: &str) {
        self.wait_for_enabled(selector);
        self.perform_action(selector, "click", json!({}));
    }

    /// Sends the second click of a double click to the element, once it takes input.
    #[track_caller]
    pub fn send_second_click(&self, selector: &str) {
        self.wait_for_enabled(selector);
        let element = format!("document.querySelector({})", json!(selector));
        let bounds =
            self.evaluate_script(&format!("{element}.scrollIntoView(), {element}.getBoundingClientRect().toJSON()"));
        let [x, y] = ["x", "y"].map(|axis| bounds[axis].as_f64().unwrap() + 10.0);
        for event_type in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": event_type, "x": x, "y": y, "button": "left", "clickCount": 2});
            self.send_devtools_command("Input.dispatchMouseEvent", event);
        }
    }

    #[track_caller]
    fn wait_for_enabled(&self, selector: &str) {
        self.wait_for_script(&format!("document.querySelector({}).ariaDisabled !== 'true'", json!(selector)));
    }

    /// Types `text` into the element that has the focus.
    pub fn press_keys(&self, text: &str) {
        let strokes = text.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.send_command("/actions", json!({"actions": [keyboard]})).unwrap();
    }

    /// Waits until the JavaScript `expression` is `true`. An exception counts as false.
    #[track_caller]
    pub fn wait_for_script(&self, expression: &str) {
        self.poll_until(expression, || self.evaluate_script(expression) == true);
    }

    #[track_caller]
    pub fn fill_input(&self, selector: &str, text: &str) {
        self.perform_action(selector, "clear", json!({}));
        self.perform_action(selector, "value", json!({"text": text}));
    }

    pub fn evaluate_script(&self, expression: &str) -> Value {
        self.send_command("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .unwrap_or_default()
    }

    /// Waits until the visible text of the element that matches `selector` contains `text`.
    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, text: &str) {
        let expression = format!("document.querySelector({})?.innerText", json!(selector));
        self.poll_until(&format!("{text:?} in {selector}"), || {
            self.evaluate_script(&expression).as_str().is_some_and(|visible_text| visible_text.contains(text))
        });
    }

    /// Returns the console errors since the last call: script errors, failed requests and Content Security Policy
    /// violations.
    pub fn take_console_errors(&self) -> Value {
        self.send_command("/se/log", json!({"type": "browser"})).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.client.delete(&self.session_url).send().ok();
    }
}
