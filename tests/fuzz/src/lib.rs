//! The fuzz targets. Each accepts arbitrary bytes, and panics only on a bug in forkcast.

mod transcripts;

use forkcast_graph::{
    Condition, Context, Extensions, Graph, NodeKind, Route, Status, expand_command, load_pipeline, render_diagnostics,
    render_svg,
};
use forkcast_journal::{JobDir, JournalError, StoredJob};
pub use transcripts::{fuzz_otlp, fuzz_transcript};

const STATUSES: [Status; 5] = [Status::Success, Status::PartialSuccess, Status::Retry, Status::Fail, Status::Skipped];

/// Parses, builds, lints, routes and draws a pipeline.
pub fn fuzz_dot(input: &[u8]) {
    let Some(graph) = load_checked_graph(&String::from_utf8_lossy(input)) else { return };
    let svg_text = render_svg(&graph);
    let mut shape_tags = svg_text.split('<').filter(|tag| tag.starts_with("path") || tag.starts_with("rect"));
    assert!(!shape_tags.any(|tag| tag.contains("NaN") || tag.contains("inf")), "{svg_text}");
    for node in graph.iter_node_ids() {
        for status in STATUSES {
            if let Route::Edge(edge) = graph.select_route(node, &status.into(), &Context::new()) {
                assert_eq!(graph[edge].from, node);
            }
        }
        graph.build_verdict_instructions(node, true);
        graph.list_choices(node);
        if let NodeKind::Tool { command } = &graph[node].kind {
            let (script, _) = expand_command(command, &|name| (name.len() % 2 == 0).then(|| "\u{e000}".into()));
            assert!(command.contains('\u{e000}') || !script.contains('\u{e000}'), "a value is in the script");
        }
    }
}

fn load_checked_graph(source: &str) -> Option<Graph> {
    let loaded =
        load_pipeline(source, &mut |path| Ok::<_, std::convert::Infallible>(path.into()), &Extensions::default());
    assert_eq!(loaded.graph.is_none(), loaded.diagnostics.iter().any(|diagnostic| diagnostic.is_error()));
    render_diagnostics(&loaded.diagnostics[..loaded.diagnostics.len().min(3)], "fuzz.dot", source, false);
    loaded.graph
}

/// Parses and evaluates a condition. The first line of `input` is the condition, and the rest is the value of every key
/// in it.
pub fn fuzz_condition(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (source, value) = text.split_once('\n').unwrap_or((&text, ""));
    let Ok(condition) = Condition::parse_expression(source) else { return };
    let keys = source.split(|c: char| !c.is_alphanumeric() && !"_.-".contains(c));
    let context: Context = keys.map(|key| (key.into(), value.into())).collect();
    let reparsed = Condition::parse_expression(condition.as_str()).expect("a condition's own text parses");
    for outcome in STATUSES.map(Into::into) {
        assert_eq!(condition.evaluate_expression(&outcome, &context), reparsed.evaluate_expression(&outcome, &context));
    }
}

/// Applies `input` as a model stylesheet, and checks that a node's own model takes precedence.
pub fn fuzz_stylesheet(input: &[u8]) {
    let sheet = String::from_utf8_lossy(input).replace('\\', "\\\\").replace('"', "\\\"");
    let nodes = r#"a [prompt=p, class="code,fast"]; own [prompt=p, model="own/model"]; start -> a -> own -> exit"#;
    if let Some(graph) = load_checked_graph(&format!("digraph {{ model_stylesheet=\"{sheet}\"; {nodes} }}")) {
        let model = graph[graph.find_node("own").expect("node `own` is declared")].settings.model.clone();
        assert!(model.is_some_and(|model| model.ends_with("own/model")), "a node's own model wins");
    }
}

/// Scores a text against itself, and against a fixed flowchart.
pub fn fuzz_mermaid(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let score = forkcast_analysis::score_diagram(&text, "flowchart LR\na[Order] --> b{Paid?}")
        .expect("the reference flowchart must parse");
    assert!((0.0..=1.0).contains(&score.value) && score.measures.iter().all(|(_, value)| *value >= 0.0));
    if let Ok(score) = forkcast_analysis::score_diagram(&text, &text) {
        assert_eq!(score.value, 1.0);
    }
}

/// Opens `input` as a journal, and reads every record that its state references.
pub fn fuzz_journal(input: &[u8]) {
    let temp_directory = tempfile::tempdir().expect("cannot create a temporary directory");
    let dir = JobDir::from_path(temp_directory.path().into());
    std::fs::write(dir.get_journal_path(), recompute_checksums(input)).expect("cannot write the journal");
    let _result = read_job(dir);
}

fn read_job(dir: JobDir) -> Result<usize, JournalError> {
    let job = StoredJob::open_job(dir)?;
    job.read_open_questions()?;
    let mut record_count = job.read_records(None)?.len();
    for &run in job.state.runs.keys() {
        record_count += job.read_records(Some(run))?.len();
        job.spec.format_run_name(run);
        job.read_fork(run)?;
        job.read_run_scores(run)?;
        job.read_last_tree(run)?;
    }
    Ok(record_count)
}

/// Recomputes each line's CRC, so that a mutated line passes validation. A line whose prefix was mutated stays corrupt.
fn recompute_checksums(input: &[u8]) -> Vec<u8> {
    const CRC_PREFIX_BYTES: usize = r#"{"crc":"00000000","#.len();
    let mut journal = input.to_vec();
    for line in journal.split_mut(|&byte| byte == b'\n').filter(|line| line.len() > CRC_PREFIX_BYTES) {
        let checksum = format!("{:08x}", crc32fast::hash(&line[CRC_PREFIX_BYTES..]));
        line[8..16].copy_from_slice(checksum.as_bytes());
    }
    journal
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mutated_line_passes_validation_after_its_checksum_is_recomputed() {
        let line = br#"{"crc":"00000000","at":1,"event":{"job_started":{"name":"changed"}}}"#;
        let open = |journal: &[u8]| {
            let temp_directory = tempfile::tempdir().unwrap();
            let dir = JobDir::from_path(temp_directory.path().into());
            std::fs::write(dir.get_journal_path(), [journal, b"\n"].concat()).unwrap();
            StoredJob::open_job(dir).map(|job| job.spec.name).ok()
        };
        assert_eq!([open(line), open(&recompute_checksums(line))], [None, Some("changed".into())]);
    }
}
