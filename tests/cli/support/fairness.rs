//! Promise 8: a verdict depends only on the twins, and a run that was not measured has no score.

use forkcast_config::TwinConfig;
use forkcast_journal::{RunId, StoredJob};

use super::Value;

/// `result` is the JSON result of the finished `job`, whose model must return equal replies to equal requests.
pub fn assert_verdicts_depend_only_on_twins(job: &StoredJob, result: &Value) {
    let spec = &job.spec;
    let runs = result["runs"].as_array().unwrap();
    let without_name = |twin: &TwinConfig| TwinConfig { name: Default::default(), control: None, ..twin.clone() };
    for (&id, run) in job.state.runs.keys().zip(runs) {
        let end = job.read_run_end(id).unwrap().unwrap();
        assert_eq!(end.void, end.fault.is_some(), "{id:?} ended without a typed cause");
        assert!(!end.void || run["scores"] == serde_json::json!({}), "a fault was scored: {run}");
        for score in &spec.twins.scores {
            let [lowest, highest] = score.range;
            let value = run["scores"][&*score.name].as_f64();
            assert!(value.is_none_or(|value| (lowest..=highest).contains(&value)), "out of range: {run}");
        }
        let twin_index = spec.get_coordinates(id).twin;
        let earlier_twins = &spec.twins.twins[..twin_index];
        if let Some(index) = earlier_twins.iter().position(|twin| without_name(twin) == without_name(spec.get_twin(id)))
        {
            let RunId(other) =
                spec.get_run_id(forkcast_journal::RunCoordinates { twin: index, ..spec.get_coordinates(id) });
            assert_eq!(get_measurements(run), get_measurements(&runs[other as usize]), "identical twins differ");
        }
    }
    for row in result["comparison"].as_array().unwrap() {
        let find_twin = |role: &str| spec.twins.twins.iter().find(|twin| row[role] == *twin.name).map(without_name);
        if find_twin("twin") == find_twin("control") {
            assert!(row["verdict"] != "better" && row["verdict"] != "worse", "identical twins have a verdict: {row}");
            assert_ne!(row["cheaper"], true, "one of two identical twins is cheaper: {row}");
        }
    }
}

/// Returns every field of `run` that a comparison reads, except latency.
fn get_measurements(run: &Value) -> Vec<&Value> {
    let mut measurements = vec![&run["status"], &run["stop"], &run["scores"]];
    for role in ["pipeline", "critic", "bot"] {
        let usage = &run["usage"]["by_role"][role];
        measurements.extend([&usage["turns"], &usage["total_tokens"], &usage["cost_usd"]]);
    }
    measurements
}
