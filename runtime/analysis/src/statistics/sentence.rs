//! Formats a verdict as text.

use super::{ALPHA, CaveatCode, Comparison, Verdict, spending::describe_ratio};
use crate::format_count;

impl Comparison {
    /// The verdict, its figures, the cost, and the message of each caveat.
    pub fn format_sentence(&self) -> String {
        let mut sentence = format!("{}: {}", self.format_claim(), self.describe_evidence());
        for caveat in &self.caveats {
            sentence.push(' ');
            sentence.push_str(&caveat.message);
        }
        sentence
    }

    /// Returns the part of [`Comparison::format_sentence`] between the claim and the caveats.
    pub fn describe_evidence(&self) -> String {
        let mut parts = Vec::new();
        if self.cases == 0 {
            parts.push("no case has a score for both.".into());
        } else {
            parts.push(format!("{}.", self.format_statistics()));
            parts.extend(self.format_correction());
            parts.extend(self.format_spending());
        }
        if self.single_case {
            parts.push("This holds for this one case alone.".into());
        }
        parts.extend(self.format_advice());
        if let Some(verdict) = self.if_unscored_failed {
            parts.push(format!("If the runs without a score had failed, the verdict would be {verdict}."));
        }
        parts.join(" ")
    }

    /// Returns the confidence interval, clamped to the possible range of differences.
    pub fn get_clamped_interval(&self) -> [f64; 2] {
        [self.low.max(-self.largest_difference), self.high.min(self.largest_difference)]
    }

    fn format_advice(&self) -> Option<String> {
        Some(match (self.repeats_needed, self.cases_needed) {
            _ if self.all_worst => "Every run of both has the worst score; check that the score works.".into(),
            _ if self.verdict != Verdict::Undecided || self.blocked_by.is_some() => return None,
            _ if self.withheld_verdict.is_some() || self.if_unscored_failed.is_some() => return None,
            _ if self.correction.as_ref().is_some_and(|correction| correction.labelled_cases < self.cases) => {
                "More labels may settle it.".into()
            }
            (Some(repeats), _) => format!("About {repeats} repeats in all may settle it."),
            (_, Some(cases)) => format!("About {} may settle it.", format_count(cases as u64, "more case")),
            _ if self.single_case => "No difference is in sight.".into(),
            _ if self.cases > 1 && self.margin.is_none() => {
                "No difference is in sight; give the score a `margin` to test for no worse.".into()
            }
            _ => return None,
        })
    }

    /// Returns the start of [`Comparison::format_sentence`]: the verdict without its statistics.
    pub fn format_claim(&self) -> String {
        let Self { twin, control, score, verdict, .. } = self;
        match (verdict, &self.blocked_by) {
            _ if self.cases == 0 => format!("{twin} cannot be compared with {control} on {score}"),
            (_, Some(guard)) => {
                format!("{twin} is worse than {control} on the guard {guard}, so it cannot win on {score}")
            }
            (Verdict::Undecided, _) => {
                let direction = if self.difference * self.better.to_sign() < 0.0 { "worse" } else { "better" };
                format!("It is undecided whether {twin} is {direction} than {control} on {score}")
            }
            (Verdict::Better | Verdict::NoWorse, _) if self.cheaper => {
                format!("{twin} is cheaper and {verdict} than {control} on {score}")
            }
            _ => format!("{twin} is {verdict} than {control} on {score}"),
        }
    }

    /// Returns enough decimals to tell the interval's ends apart.
    fn count_decimals(&self) -> usize {
        (1.0 - (self.high - self.low).log10().floor()).clamp(2.0, 9.0) as usize
    }

    fn format_statistics(&self) -> String {
        let decimals = self.count_decimals();
        let [low, high] = self.get_clamped_interval();
        let [difference, low, high] = [self.difference, low, high].map(|value| format!("{value:+.decimals$}"));
        let test = match (self.verdict, self.margin) {
            (Verdict::NoWorse, Some(margin)) => format!("margin {margin}"),
            _ if self.adjusted_p < 0.001 => "p < 0.001".into(),
            // Rounded to three decimals, this p-value would appear significant.
            _ if self.adjusted_p > ALPHA && self.adjusted_p < ALPHA + 0.0005 => format!("p > {ALPHA}"),
            _ => format!("p = {:.3}", self.adjusted_p),
        };
        format!("{difference} over {} (95% interval {low} to {high}, {test})", format_count(self.cases as u64, "case"))
    }

    fn format_correction(&self) -> Option<String> {
        let correction = self.correction.as_ref()?;
        let decimals = self.count_decimals();
        Some(format!(
            "That is corrected by the labels of {}; the scores alone give {:+.decimals$}.",
            format_count(correction.labelled_cases as u64, "case"),
            correction.uncorrected_difference
        ))
    }

    fn format_spending(&self) -> Option<String> {
        // That caveat states the spending in a form that does not mislead.
        if self.caveats.iter().any(|caveat| caveat.code == CaveatCode::CostOfIncompleteRuns) {
            return None;
        }
        let (verb, ratio) = match self.cost_ratio {
            Some(ratio) => ("It cost", ratio),
            None => ("In tokens it used", self.token_ratio?),
        };
        Some(format!("{verb} {}.", describe_ratio(ratio)))
    }
}
