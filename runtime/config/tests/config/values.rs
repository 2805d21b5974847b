use std::time::Duration;

use forkcast_config::{parse_cost, parse_duration, parse_param, parse_tokens, read_text};

use crate::{assert_error_contains, create_temp_dir_with_files};

#[test]
fn parses_durations_tokens_costs_and_params() {
    assert_eq!(parse_duration("90"), Ok(Duration::from_secs(90)));
    assert_eq!(parse_duration("1h 30m"), Ok(Duration::from_secs(5400)));
    assert_eq!(["50_000", "50K", "0.05m"].map(parse_tokens), [const { Ok(50_000) }; 3]);
    assert_eq!(parse_cost("$0.25"), Ok(0.25));
    assert_eq!(parse_param("q=a=b"), Ok(("q".into(), "a=b".into())));
    assert_eq!(parse_param("to=@@sam"), Ok(("to".into(), "@sam".into())));
    for invalid in ["", "-1", "nan", "inf", "1,5", "-1k"] {
        assert!(
            parse_duration(invalid).is_err() && parse_tokens(invalid).is_err() && parse_cost(invalid).is_err(),
            "{invalid}"
        );
    }
    assert!(parse_duration("1e18").is_err() && parse_param("=x").is_err());
}

#[test]
#[cfg(target_os = "linux")]
fn read_error_suggests_name_differing_in_case_or_normalization() {
    let directory = create_temp_dir_with_files(&[("Cafe\u{301} docs/a.md", "x")]);
    assert_error_contains(
        read_text(&directory.path().join("caf\u{e9} docs/a.md"), 10).unwrap_err(),
        "`Cafe\u{301} docs` is there",
    );
}

#[test]
fn encoding_follows_byte_order_mark_and_is_never_guessed() {
    let directory = create_temp_dir_with_files(&[]);
    let read = |bytes: &[u8]| {
        std::fs::write(directory.path().join("f"), bytes).unwrap();
        read_text(&directory.path().join("f"), 10)
    };
    assert_eq!(read("\u{feff}é\r\n".as_bytes()).unwrap(), "é\n");
    assert_eq!(read(b"\xff\xfe\xe9\0\r\0\n\0").unwrap(), "é\n");
    assert_error_contains(read(b"a\ncaf\xe9").unwrap_err(), "f:2: this is not UTF-8");
    assert_error_contains(read(b"a\0b\0").unwrap_err(), "not UTF-8");
    assert_error_contains(read(b"12345678901").unwrap_err(), "limit of 10 bytes");
}
