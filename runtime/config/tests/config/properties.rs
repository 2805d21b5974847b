use std::path::Path;

use forkcast_config::{TwinsFile, read_cases};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use crate::create_temp_dir_with_files;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn csv_round_trips_with_any_delimiter_and_title(
        rows in vec(vec("[a-zé]([a-z,;\t\"\n ]{0,8}[a-z])?", 2), 1..6),
        delimiter in select(vec![b',', b';', b'\t']),
        header in select(vec![["question", "topic"], ["Question", "Expected"]]),
        title in select(vec!["", "\u{feff}", "My cases\n", "Cases\r\n\r\n", "# Saved: today\n"]),
    ) {
        let mut table = csv::WriterBuilder::new().delimiter(delimiter).from_writer(title.as_bytes().to_vec());
        table.write_record(header).unwrap();
        for row in &rows { table.write_record(row).unwrap(); }
        let directory = create_temp_dir_with_files(&[("cases.csv", &String::from_utf8(table.into_inner().unwrap()).unwrap())]);
        let read = read_cases(&directory.path().join("cases.csv")).unwrap();
        let cells = read.iter().map(|case| case.params.values().chain(&case.expected).map(|text| text.to_string()).collect());
        prop_assert_eq!(cells.collect::<Vec<Vec<_>>>(), rows);
    }

    #[test]
    fn any_twins_file_parses_or_fails_with_a_line_number(lines in vec((
        select(vec!["twins.a", "twins.a.params.é", "twins.a.http.url", "twins.a.tools", "scores.s.range", "scores.s.diagram", "triggers", "budget.time", "control"]),
        select(vec!["1", "-1", "nan", "'é'", "''", "true", "[]", "[1, 'a']", "{}", "[{}]", "1979-05-27", "'", "'@'"]),
    ), 0..4)) {
        let text: String = lines.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
        match TwinsFile::parse_text(&format!("twins.b = {{}}\n{text}"), Path::new(".")) {
            Ok(file) => prop_assert_eq!(serde_json::from_value::<TwinsFile>(serde_json::json!(file)).unwrap(), file),
            Err(error) => prop_assert!(error.line.is_some_and(|line| line > 1), "{}", error),
        }
    }
}
