//! A bisect job's pass rate by step.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

pub fn check_pass_rates(browser: &Browser) {
    let has_made_mistake = AtomicBool::new(false);
    let project = TestProject::new(move |request| {
        let makes_mistake = get_task_name(request) == "n2" && !has_made_mistake.swap(true, Ordering::SeqCst);
        let is_lost = makes_mistake || request.get_all_text().contains("LOST");
        MockResponse::from_text(if is_lost { "LOST the thread" } else { "fine so far" })
    });
    project.write_file("twins.toml", "[twins.current]\n[scores.right]\nmatches = '^fine'\n");
    project.write_pipeline(&format!("node [tools=none]\n{}", build_node_chain(3))).run_json("run p.dot", 0);
    let result = project.run_json("bisect last --twins twins.toml", 0);
    let mut expected_rows = Vec::new();
    for step in result["bisect"][0]["steps"].as_array().unwrap() {
        let name = step["step"].as_str().unwrap();
        let [pass_count, fail_count] = ["passed", "failed"].map(|key| step[key].as_u64().unwrap());
        let badge = if name == "n2@1" { " decisive" } else { "" };
        if pass_count + fail_count > 0 {
            expected_rows.push(format!("step {name}{badge} {pass_count} of {}", pass_count + fail_count));
        }
    }
    JobPages::new(browser, &project).check_page_and_report("", || {
        let mut rows = list_texts(browser, ".pass-rates .row");
        assert_eq!(browser.evaluate_script("document.querySelectorAll('.plot circle').length"), rows.len());
        assert!(rows.pop().unwrap().starts_with("exact replay 0 of "));
        assert_eq!(rows, expected_rows);
        assert_contains(&rows.join("\n"), &["decisive"]);
    });
}
