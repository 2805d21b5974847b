//! Tests on the public data sets in the directory that `FORKCAST_DATA` names.

use std::{fs, path::PathBuf};

use forkcast_analysis::{ExperimentDesign, Observation, ScoreDesign, TwinDesign, analyse_runs, score_diagram};

fn get_data_directory() -> PathBuf {
    std::env::var_os("FORKCAST_DATA").expect("set FORKCAST_DATA to the data directory").into()
}

#[test]
#[ignore = "needs FORKCAST_DATA"]
fn reference_diagrams_score_one_and_invalid_outputs_score_zero() {
    let paths = fs::read_dir(get_data_directory().join("diagrams"))
        .unwrap()
        .map(|entry| entry.unwrap().path().display().to_string());
    let stems: Vec<String> = paths.filter_map(|path| path.strip_suffix(".JSON").map(String::from)).collect();
    assert_eq!(stems.len(), 30);
    for stem in stems {
        let [input, reference] =
            [".JSON", "_ground_truth.MMD"].map(|end| fs::read_to_string(format!("{stem}{end}")).unwrap());
        for (output, expected) in [(reference.as_str(), 1.0), ("flowchart LR", 0.0), (&input, 0.0)] {
            let score = score_diagram(output, &reference).unwrap_or_else(|error| panic!("{stem}: {error}"));
            assert_eq!(score.value, expected, "{stem}");
            assert!(score.measures.iter().all(|(name, value)| !name.ends_with("f1") || *value == expected), "{stem}");
        }
    }
}

#[test]
#[ignore = "needs FORKCAST_DATA"]
fn tau_bench_rewards_reproduce_published_pass_k() {
    let text = fs::read_to_string(get_data_directory().join("conversations/tau-bench/rewards.tsv")).unwrap();
    let rows = text.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>());
    let runs = rows.map(|row| {
        let (repeat, scores) = (row[1].parse().unwrap(), vec![("reward", row[2].parse().unwrap())]);
        Observation { twin: "agent", case: row[0], repeat, scores, ..Observation::default() }
    });
    let twins = vec![TwinDesign { name: "agent".into(), control: None }];
    let score = ScoreDesign {
        name: "reward".into(),
        range: [0.0, 1.0],
        better: Default::default(),
        margin: None,
        guard: false,
        rewards_early_end: false,
        source: Default::default(),
        has_labels: false,
    };
    let design = ExperimentDesign { twins, scores: vec![score], ..ExperimentDesign::default() };
    let analysis = analyse_runs(&design, &runs.collect::<Vec<_>>());
    let score = &analysis.twins[0].scores[0];
    assert_eq!(
        format!("{:.3?} {:.3?}", score.pass_k, score.standard_error),
        "[0.420, 0.273, 0.220, 0.200] Some(0.052)"
    );
}
