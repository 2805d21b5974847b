//! The text of verdict sentences.

use forkcast_analysis::Comparison;

use crate::trial::{TrialBuilder, build_pairs};

#[test]
fn verdict_sentence_includes_statistics_and_caveats() {
    let unscored = [build_pairs(1, 9, 2), vec![[f64::NAN, 1.0]]].concat();
    for (trial, sentence) in [
        (
            TrialBuilder::from_cases(&build_pairs(9, 1, 2)).with_costs(&[[3.0, 1.0]; 12]),
            "new is better than old on s: +0.67 over 12 cases (95% interval +0.25 to +1.00, p = 0.021). \
             It cost 3.0 times as much.",
        ),
        (
            TrialBuilder::from_cases(&unscored),
            "new is worse than old on s: -0.67 over 12 cases (95% interval -1.00 to -0.25, p = 0.021). \
             No score was given to 1 of 13 runs of new and 0 of old, leaving out 1 pair.",
        ),
        (
            TrialBuilder::from_cases(&build_pairs(1, 1, 98)).with_margin(0.05).with_costs(&[[1.0, 4.0]; 100]),
            "new is cheaper and no worse than old on s: +0.000 over 100 cases (95% interval -0.028 to +0.028, \
             margin 0.05). It cost 75% less.",
        ),
        (
            TrialBuilder::from_cases(&build_pairs(8, 4, 18)),
            "It is undecided whether new is better than old on s: +0.13 over 30 cases (95% interval -0.10 to +0.37, \
             p = 0.388). About 145 more cases may settle it.",
        ),
        (
            TrialBuilder::from_cases(&build_pairs(1, 1, 98)),
            "It is undecided whether new is better than old on s: +0.000 over 100 cases (95% interval -0.028 to \
             +0.028, p = 1.000). No difference is in sight; give the score a `margin` to test for no worse.",
        ),
        (
            TrialBuilder::from_cases(&build_pairs(9, 1, 2)).with_guard(&build_pairs(0, 12, 0)),
            "new is worse than old on the guard g, so it cannot win on s: +0.67 over 12 cases (95% interval +0.25 to \
             +1.00, p = 0.021).",
        ),
        (
            TrialBuilder::from_repeats(&build_pairs(1, 0, 0)),
            "It is undecided whether new is better than old on s: +1.00 over 1 case (95% interval -1.00 to +1.00, \
             p = 1.000). This holds for this one case alone. About 4 repeats in all may settle it.",
        ),
        (
            TrialBuilder::from_repeats(&build_pairs(3, 1, 1)),
            "It is undecided whether new is better than old on s: +0.40 over 1 case (95% interval -0.33 to +1.00, \
             p = 0.524). This holds for this one case alone. About 25 repeats in all may settle it.",
        ),
        (
            TrialBuilder::from_cases(&[[0.0, 0.0]; 80]).with_margin(0.05),
            "It is undecided whether new is better than old on s: +0.000 over 80 cases (95% interval -0.045 to \
             +0.045, p = 1.000). Every run of both has the worst score; check that the score works.",
        ),
        (
            TrialBuilder::from_cases(&[build_pairs(8, 0, 0), vec![[f64::NAN, 1.0]; 32]].concat()),
            "It is undecided whether new is better than old on s: +1.00 over 8 cases (95% interval +0.26 to +1.00, \
             p = 0.008). If the runs without a score had failed, the verdict would be worse. No score was given to 32 \
             of 40 runs of new and 0 of old, leaving out 32 pairs, which could reverse the verdict; fix the cause in \
             those runs' notes.",
        ),
        (
            TrialBuilder::from_cases(&build_pairs(0, 5, 13)),
            "It is undecided whether new is worse than old on s: -0.28 over 18 cases (95% interval -0.51 to +0.01, \
             p = 0.062). About 4 more cases may settle it.",
        ),
        (TrialBuilder::from_cases(&[]), "new cannot be compared with old on s: no case has a score for both."),
    ] {
        assert_eq!(trial.compute_comparison().format_sentence(), sentence);
    }
}

#[test]
fn sentence_uses_tokens_without_a_price_and_does_not_round_p_to_significance() {
    let row = Comparison {
        token_ratio: Some(1.4),
        adjusted_p: 0.0504,
        ..TrialBuilder::from_cases(&build_pairs(8, 4, 18)).compute_comparison()
    };
    assert!(row.format_sentence().contains("p > 0.05). In tokens it used 40% more."), "{}", row.format_sentence());
}
