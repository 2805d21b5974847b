use forkcast_graph::{Condition, Outcome, Status};

use crate::build_context;

#[track_caller]
fn assert_conditions(cases: &[(&str, bool)]) {
    let outcome = Outcome { preferred_label: Some("Fix".into()), ..Status::PartialSuccess.into() };
    let context = build_context(&[
        ("name", "Ada"),
        ("context.count", "10"),
        ("out", "3 passed\n"),
        ("off", "false"),
        ("town", "Bel\u{e9}m"),
        ("dish", "cafe\u{301}"),
    ]);
    for (condition, expected) in cases {
        assert_eq!(
            Condition::parse_expression(condition).unwrap().evaluate_expression(&outcome, &context),
            *expected,
            "{condition}"
        );
    }
}

#[test]
fn spec_11_9_equals_compares_strings() {
    assert_conditions(&[("name=Ada", true), ("name = \"Ada\"", true), ("name=ada", false), ("out=3 passed", true)]);
}

#[test]
fn spec_11_9_not_equals_negates_the_comparison() {
    assert_conditions(&[("name!=Bob", true), ("name!=Ada", false)]);
}

#[test]
fn spec_11_9_and_joins_clauses() {
    assert_conditions(&[("name=Ada && context.count=10 && off=false", true), ("name=Ada && off=true", false)]);
}

#[test]
fn spec_11_9_outcome_is_the_status() {
    assert_conditions(&[
        ("outcome=partial_success", true),
        ("outcome=partially_succeeded", true),
        ("outcome=success", false),
    ]);
}

#[test]
fn spec_11_9_preferred_label_is_the_label() {
    assert_conditions(&[("preferred_label=Fix", true), ("preferred_label=Done", false), ("outcome=fix", true)]);
}

#[test]
fn spec_11_9_context_keys_resolve_and_missing_ones_are_empty() {
    assert_conditions(&[("context.name=Ada", true), ("context.gone=\"\"", true), ("context.gone=x", false)]);
}

#[test]
fn spec_11_9_an_empty_condition_is_true() {
    assert_conditions(&[("", true), ("  ", true)]);
}

#[test]
fn evaluates_extended_operators() {
    assert_conditions(&[
        ("context.count > 9", true),
        ("context.count<10", false),
        ("context.count<=10", true),
        ("name >= 0", false),
    ]);
    assert_conditions(&[
        ("name=Ada || name=x && off", true),
        ("(name=Ada || name=x) && off", false),
        ("!off && !gone", true),
    ]);
    assert_conditions(&[
        ("out contains pass", true),
        (r"out matches ^\d+ (passed|ok)$", true),
        ("out matches '^x'", false),
    ]);
}

#[test]
fn built_in_keys_ignore_case_and_values_ignore_normalization() {
    assert_conditions(&[("Outcome=partial_success", true), ("town=Bele\u{301}m", true), ("dish=caf\u{e9}", true)]);
}

#[test]
fn invalid_syntax_is_rejected() {
    let deeply_nested = "(".repeat(1000);
    assert!(Condition::parse_expression(&["a matches x"; 17].join("||")).is_err());
    for invalid in
        ["a=1 AND b=2", "a=1 & b=2", "a ~= 1", "a=~1", "a > x", "a matches (", "a=1 &&", "a='x", "=1", &deeply_nested]
    {
        assert!(Condition::parse_expression(invalid).is_err(), "{invalid}");
    }
}
