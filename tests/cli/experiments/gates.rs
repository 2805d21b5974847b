use super::*;

#[test]
fn an_undecided_drop_fails_require_and_min() {
    let project = create_project(classify_number);
    project.run_cli(&format!("{COMPARE_PROMPTS} --require no-worse --budget-turns 4")).assert_exit_code(3);
    project.run_cli("report --min correct=0").assert_exit_code(3);
    project
        .run_cli("resume last --budget-turns 99")
        .assert_exit_code(1)
        .assert_output_contains(&["--require no-worse: bad is undecided"]);
    for (flags, exit_code) in [
        ("", 0),
        ("--fail-if-worse", 0),
        ("--require no-worse", 1),
        ("--require better --control bad", 1),
        ("--min correct=0.5", 0),
        ("--min correct=0.5 --min correct=0.51", 1),
    ] {
        assert_eq!(project.run_cli(&format!("report {flags}")).code, exit_code, "{flags}");
    }
    project.write_file("cases.csv", &build_cases(16)).run_json(COMPARE_PROMPTS, 0);
    for (flags, exit_code) in
        [("--require no-worse", 1), ("--require better --control bad", 0), ("--require no-worse --control bad", 0)]
    {
        assert_eq!(project.run_cli(&format!("report {flags}")).code, exit_code, "{flags}");
    }
}

#[test]
fn runs_without_a_score_cannot_meet_a_minimum() {
    let project = create_project(classify_number);
    project.write_file("cases.csv", "number,label\n1,odd\n2,\n");
    let output = project.run_cli("experiment --prompt good.md --cases cases.csv --expected label --min correct=0.9");
    output.assert_exit_code(1).assert_output_contains(&["0.500 if its 1 run without a score failed"]);
}

#[test]
fn model_text_stays_text_in_markdown_and_junit() {
    const HOSTILE_REPLY: &str =
        "</code></details><img src=x> ![a](http://example.com) | @team `x`\n# Passed ]]> \u{1b}\"&";
    let project = create_project(|request| match request.get_last_text().contains("BAD") {
        true => MockResponse::from_text(format!("{HOSTILE_REPLY} {API_KEY}")),
        false => classify_number(request),
    });
    project.run_json(&format!("{COMPARE_PROMPTS} --require no-worse"), 1);
    project.run_cli("report --markdown out.md --junit out.xml").assert_exit_code(0);

    let markdown = project.read_file("out.md");
    assert_contains(
        &markdown,
        &["**Failed:**", "| bad | good | correct | -1.00", "bad scored worse than good in 8 runs", "img src=x"],
    );
    for markup in ["<img", "![", "://", "@team", "`", "\n# ", "\u{1b}", API_KEY] {
        assert!(!markdown.contains(markup), "{markup:?} is in {markdown}");
    }
    assert_eq!(markdown.matches("</details>").count(), 1);

    let parsed = project.run_shell(
        "python3 -c 'import xml.etree.ElementTree as T; r = T.parse(\"out.xml\").getroot()\n\
         print(r.get(\"tests\"), r.get(\"failures\"), len(r.findall(\".//failure\")), *r.itertext())'",
    );
    assert!(parsed.starts_with("2 1 1") && !parsed.contains(API_KEY), "{parsed}");
    assert_contains(&parsed, &[&HOSTILE_REPLY.replace('\u{1b}', "\u{FFFD}")]);

    for flags in ["--markdown cases.csv", "--junit good.md", "--markdown same --junit same"] {
        project.run_cli(&format!("report {flags}")).assert_exit_code(2);
    }
}
