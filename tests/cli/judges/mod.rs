//! Checking a judge against labels, correcting its verdict, and the pairwise judge.

mod labels;
mod pairwise;
mod simulations;
mod truth;

use crate::support::*;

const COMPARE_PROMPTS: &str = "experiment --prompt old.md --prompt new.md --cases cases.csv --twins scores.toml";

/// Creates a project with the prompts `OLD $number` and `NEW $number`, and cases numbered from 0.
fn create_project(
    case_count: usize,
    scores: &str,
    script: impl Fn(&ReceivedRequest) -> MockResponse + Send + Sync + 'static,
) -> TestProject {
    let project = TestProject::new(script);
    let rows: String = (0..case_count).map(|number| format!("{number}\n")).collect();
    project.write_file("old.md", "OLD $number").write_file("new.md", "NEW $number");
    project.write_file("cases.csv", &format!("number\n{rows}")).write_file("scores.toml", scores);
    project
}

/// Returns the text that the last message of `request` has inside `tag`, if it has that tag.
fn find_tagged_text<'a>(request: &'a ReceivedRequest, tag: &str) -> Option<&'a str> {
    let (_, rest) = request.get_last_text().split_once(&format!("<{tag}>\n"))?;
    Some(rest.split_once(&format!("\n</{tag}>"))?.0)
}

/// Returns whether `request` is from `new.md`, and its case's number.
fn parse_prompt(request: &ReceivedRequest) -> (bool, usize) {
    let (name, number) = request.get_last_text().split_once(' ').unwrap();
    (name == "NEW", number.parse().unwrap())
}

fn list_caveat_codes(row: &Value) -> Vec<&str> {
    row["caveats"].as_array().unwrap().iter().map(|caveat| caveat["code"].as_str().unwrap()).collect()
}

/// Runs `export --sample` into `labels.csv`, and returns the header and the rows.
fn export_rows(project: &TestProject, case_count: usize) -> Vec<Vec<String>> {
    project.run_json(&format!("export --sample {case_count} -o labels.csv"), 0);
    let reader = csv::ReaderBuilder::new().has_headers(false).from_path(project.get_path("labels.csv")).unwrap();
    reader.into_records().map(|row| row.unwrap().iter().map(String::from).collect()).collect()
}

/// Writes `labels.csv` with `get_label(index, output)` for each of the exported `rows` below the header.
fn write_labels(project: &TestProject, rows: &[Vec<String>], get_label: impl Fn(usize, &str) -> &'static str) {
    let mut writer = csv::Writer::from_path(project.get_path("labels.csv")).unwrap();
    writer.write_record(&rows[0]).unwrap();
    for (index, row) in rows[1..].iter().enumerate() {
        let mut row = row.clone();
        row[1] = get_label(index, &row[6]).into();
        writer.write_record(row).unwrap();
    }
    writer.flush().unwrap();
}

fn label_by_truth(_: usize, output: &str) -> &'static str {
    if output.contains("right") { "yes" } else { "no" }
}
