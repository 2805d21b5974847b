//! `export --sample` and `report --labels`.

use forkcast_journal::{JobDir, StoredJob};
use forkcast_report::LabelSample;

use super::*;

const JUDGE_SCORE: &str = "[scores.solved]\njudge = \"Is it solved?\"\n";

/// The twins reply with `get_output(is_new, number)`. The judge passes every reply that is `right` or `verbose`.
fn create_judged_project(case_count: usize, scores: &str, get_output: fn(bool, usize) -> &'static str) -> TestProject {
    let project = create_project(case_count, scores, move |request| match find_tagged_text(request, "work") {
        Some("garbled") => MockResponse::from_text("I cannot tell."),
        Some(work) => {
            let score = work.contains("right") || work.contains("verbose");
            MockResponse::from_text(json!({"reason": "JUDGE_REASON", "score": score}).to_string())
        }
        None => {
            let (is_new, number) = parse_prompt(request);
            MockResponse::from_text(get_output(is_new, number))
        }
    });
    project.run_json(COMPARE_PROMPTS, 0);
    project
}

fn get_equally_good_output(is_new: bool, number: usize) -> &'static str {
    match (number.is_multiple_of(2), is_new) {
        (true, _) => "right",
        (false, true) => "verbose and wrong",
        (false, false) => "wrong",
    }
}

#[test]
fn labels_remove_a_biased_judges_verdict_from_every_output() {
    let project = create_judged_project(30, JUDGE_SCORE, get_equally_good_output);
    let gate = "--require better --min solved=0.4 --markdown out.md --junit out.xml --html out.html";
    let row = &project.run_json(&format!("report {gate}"), 0)["comparison"][0];
    assert_eq!((row["verdict"].as_str(), list_caveat_codes(row)), (Some("better"), vec!["unchecked_judge"]));
    assert_contains(&project.read_file("out.md"), &["**Passed**", "no labels have checked"]);

    write_labels(&project, &export_rows(&project, 20), label_by_truth);
    let result = project.run_json(&format!("report --labels labels.csv {gate}"), 1);
    let row = &result["comparison"][0];
    assert_eq!(
        json!([row["verdict"], row["difference"], row["p"], row["caveats"]]),
        json!(["undecided", 0.0, 1.0, []])
    );
    assert_eq!(row["correction"], json!({"labelled_cases": 20, "uncorrected_difference": 0.5, "lambda": 0.0}));
    // Equal labels have no variance, and still leave room for the cases that were not sampled.
    let high = row["high"].as_f64().unwrap();
    assert!((0.15..0.25).contains(&high) && row["low"] == -high, "{row}");
    let mean = result["twins"][1]["scores"][0]["mean"].as_f64().unwrap();
    assert!(mean <= 0.75, "{mean}");
    let evidence = format!("+0.00 over 30 cases (95% interval -{high:.2} to +{high:.2}, p = 1.000)");
    for text in [result["verdicts"][0].to_string(), project.read_file("out.md"), project.read_file("out.xml")] {
        assert_contains(&text, &[&evidence, "labels of 20 cases; the scores alone give +0.50"]);
    }
    assert_contains(&project.read_file("out.md"), &["**Failed:**", &format!("| new | 30 | {mean:.2} (")]);
    assert_contains(&project.read_file("out.html"), &["labels of 20 cases"]);

    project.run_cli("report --fail-if-worse --control new").assert_exit_code(1);
    let labelled_gate = "report --fail-if-worse --control new --labels labels.csv";
    project.run_cli(labelled_gate).assert_exit_code(1).assert_output_contains(&["label more cases"]);
    project.run_shell("rm labels.csv");
    write_labels(&project, &export_rows(&project, 30), label_by_truth);
    project.run_cli(labelled_gate).assert_exit_code(0);
    assert_eq!(project.server.get_stats().requests, 120);
}

#[test]
fn a_true_gain_needs_enough_labels_without_gaps() {
    let project = create_judged_project(40, JUDGE_SCORE, |is_new, _| if is_new { "right" } else { "verbose" });
    let rows = export_rows(&project, 40);
    // Which of the 80 rows are labelled, then the verdict and the caveats.
    type RowFilter = fn(usize) -> bool;
    let table: [(RowFilter, &str, &[&str]); 5] = [
        (|_| true, "better", &[]),
        (|index| index < 41, "better", &[]),
        (|index| index < 60 && index != 7, "better", &["skipped_labels"]),
        (|index| index >= 50, "undecided", &["skipped_labels"]),
        (|index| index < 18, "undecided", &["few_labels"]),
    ];
    for (is_labelled, verdict, codes) in table {
        write_labels(
            &project,
            &rows,
            |index, output| if is_labelled(index) { label_by_truth(index, output) } else { "" },
        );
        let exit_code = i32::from(verdict != "better");
        let row = &project.run_json("report --labels labels.csv --require better", exit_code)["comparison"][0];
        assert_eq!(row["difference"], 1.0);
        assert_eq!((row["verdict"].as_str().unwrap(), &list_caveat_codes(row)[..]), (verdict, codes));
        // A regression cannot pass a gate through missing labels.
        project.run_cli("report --labels labels.csv --fail-if-worse --control new").assert_exit_code(1);
    }
    project
        .run_cli("report --labels labels.csv --min solved=0")
        .assert_exit_code(1)
        .assert_output_contains(&["only 9 cases"]);
}

#[test]
fn skipping_the_labels_of_losses_does_not_pass_fail_if_worse() {
    let project = create_judged_project(24, JUDGE_SCORE, |is_new, number| match is_new && number.is_multiple_of(2) {
        true => "verbose",
        false => "right",
    });
    write_labels(&project, &export_rows(&project, 24), |_, output| if output == "right" { "yes" } else { "" });
    let output = project.run_cli("report --labels labels.csv --fail-if-worse").assert_exit_code(1);
    output.assert_output_contains(&["the labels skip runs in which new may be worse"]);
}

#[test]
fn a_sample_has_whole_cases_and_reveals_no_twin_score_or_formula() {
    let scores = format!("repeats = 2\n[twins.third]\ntemperature = 1\n{JUDGE_SCORE}");
    let project = create_judged_project(12, &scores, |is_new, number| match (is_new, number) {
        (true, 0) => "garbled",
        (true, _) => "=cmd|' /C calc'!A0",
        (false, _) => "right",
    });
    let small_sample = export_rows(&project, 5);
    let rows = export_rows(&project, 99);
    assert_eq!(rows[0], ["sample_id", "label", "question", "case", "input", "expected", "output"]);
    assert!(rows.starts_with(&small_sample));
    let cases = Vec::from_iter(rows[1..].chunk_by(|first, second| first[3] == second[3]));
    let mut sizes = Vec::from_iter(cases.iter().map(|case| case.len()));
    sizes.sort_unstable();
    assert_eq!(sizes, [[4].as_slice(), &[6; 11]].concat());
    assert!(!cases.is_sorted_by_key(|case| case[0][3].parse::<u32>().unwrap()));
    let mut orders = Vec::from_iter(cases.iter().map(|case| Vec::from_iter(case.iter().map(|row| &row[6]))));
    orders.dedup();
    assert!(orders.len() > 3, "the twins have a fixed order");
    assert!(rows[1..].iter().all(|row| row[1].is_empty() && (row[6] == "right" || row[6].starts_with("'=cmd"))));
    let text = project.read_file("labels.csv");
    assert_contains(&text, &["Is it solved?", "number: 7"]);
    for hidden in ["old", "OLD", "new", "NEW", "third", "JUDGE_REASON"] {
        assert!(!text.contains(hidden), "{hidden}");
    }

    // The unit is the case, however many repeats and twins it has.
    write_labels(&project, &rows, label_by_truth);
    let comparison = &project.run_json("report --labels labels.csv", 0)["comparison"];
    let summarize_row =
        |row: &Value| json!([row["twin"], row["correction"]["labelled_cases"], row["verdict"], row["left_out"]]);
    assert_eq!(summarize_row(&comparison[0]), json!(["new", 11, "worse", 2]));
    assert_eq!(summarize_row(&comparison[1]), json!(["third", 12, "undecided", 0]));
}

#[test]
fn label_files_are_read_as_spreadsheets_save_them_or_refused() {
    let scores = format!("{JUDGE_SCORE}range = [0, 10]\n");
    let project = create_judged_project(1, &scores, |is_new, _| if is_new { "right" } else { "wrong" });
    let mut rows = export_rows(&project, 1).split_off(1);
    rows.sort_by(|first, second| first[6].cmp(&second[6]));
    let write_file =
        |text: &str| project.write_file("edited.csv", &text.replace("NEW", &rows[0][0]).replace("OLD", &rows[1][0]));
    for text in [
        "sample_id,label\nNEW,7.5\nOLD,0\n",
        "\u{feff}My labels;;\r\n\r\nNote;Label;Sample ID\r\n\"a;\r\nb\"; NO ;OLD\r\n;7,5;NEW\r\n;;\r\n",
        "label\tsample_id\n7.50\tNEW\nFALSE\tOLD\n7.5\tNEW\n",
    ] {
        assert_eq!(write_file(text).run_json("report --labels edited.csv", 0)["comparison"][0]["difference"], 7.5);
    }
    for (text, message) in [
        ("sample_id,label\nNEW,\nOLD,\n", "has no labels"),
        ("sample_id,label\n", "has no rows"),
        ("sample_id,grade\nNEW,1\n", "no column `label`"),
        ("sample_id,label\nNEW,11\n", "edited.csv:2: the label `11`"),
        ("sample_id,label\nNEW,4-May\n", "the label `4-May`"),
        ("sample_id,label\nNEW,NaN\n", "the label `NaN`"),
        ("sample_id,label\nNEW,1\nOLD,0\n", "every label is 0 or 1"),
        ("sample_id,label\nNEW,5\nNEW,6\n", "line 2 has another label"),
        ("sample_id,label\n,5\n", "no `sample_id`"),
        ("sample_id,label\ns0123456789abcdef,5\n", "another job"),
    ] {
        write_file(text).run_cli("report --labels edited.csv").assert_exit_code(2).assert_output_contains(&[message]);
    }

    // Labels belong to one question, and a new export keeps them.
    let text = write_file("sample_id,label\nNEW,8\n").read_file("edited.csv");
    project.run_cli("report --labels edited.csv --markdown edited.csv").assert_exit_code(2);
    project.run_json("export --sample 1 -o edited.csv", 0);
    assert_eq!(project.read_file("edited.csv.1.bak"), text);
    assert_contains(&project.read_file("edited.csv"), &[&format!("{},8,", rows[0][0])]);
    project.write_file("scores.toml", &scores.replace("solved?", "polite?")).run_json("report --twins scores.toml", 0);
    project
        .run_cli("report --labels edited.csv")
        .assert_exit_code(2)
        .assert_output_contains(&["another primary score"]);
}

#[test]
fn stored_labels_correct_every_report_once_there_are_enough() {
    let project = create_judged_project(16, JUDGE_SCORE, get_equally_good_output);
    let directory = project.run_json("report", 0)["logs_dir"].as_str().unwrap().to_owned();
    let job = StoredJob::open_job(JobDir::from_path(directory.clone().into())).unwrap();
    let sample = LabelSample::from_job(&job).unwrap();
    let rows = export_rows(&project, 10);
    for row in &rows[1..] {
        sample.store_label(&job, &row[0], label_by_truth(0, &row[6])).unwrap();
    }
    assert_eq!(project.run_json("show", 0)["comparison"][0]["verdict"], "undecided");
    sample.store_label(&job, &rows[20][0], "").unwrap();
    assert_eq!(list_caveat_codes(&project.run_json("report", 0)["comparison"][0]), ["unchecked_judge"]);
    project.run_json("rm last", 0);
    assert!(!std::path::Path::new(&directory).exists());
}
