//! Figures by iteration, as step lines in a box of 100 by 100.

use std::collections::BTreeMap;

use ralph_core::run::{Judgement, Money, RunState, Usage};

use crate::timeline::RunAttempt;

pub struct Plot {
    pub title: &'static str,
    /// The last value, and the one at the top of the box.
    pub last: String,
    pub top: String,
    pub bottom: String,
    pub iterations: u32,
    /// SVG paths. Both are empty if there is nothing to draw.
    pub line: String,
    pub area: String,
}

/// The value after each iteration that has one.
type Series = BTreeMap<u32, f64>;

pub fn all(state: &RunState, attempts: &[RunAttempt]) -> Vec<Plot> {
    let spent = |figure: fn(Usage) -> Option<f64>| -> Series {
        let calls = attempts.iter().map(|one| &one.attempt);
        let totals =
            calls.filter(|attempt| attempt.lane.is_none()).scan(Usage::ZERO, |total, attempt| {
                *total = *total + attempt.usage;
                Some((attempt.iteration, *total))
            });
        totals.filter_map(|(iteration, total)| Some((iteration, figure(total)?))).collect()
    };
    let found = |figure: fn(&Judgement) -> Option<f64>| -> Series {
        let own = attempts.iter().filter(|one| one.run == *state.id());
        let judged = own.map(|own| (own.attempt.iteration, &own.attempt.judgement));
        let all = state.baseline().map(|baseline| (0, baseline)).into_iter().chain(judged);
        let kept = all.filter(|(_, judgement)| !judgement.rejected);
        kept.filter_map(|(iteration, judgement)| Some((iteration, figure(judgement)?))).collect()
    };
    let iterations = attempts.last().map_or(0, |last| last.attempt.iteration).max(1);
    let cost = spent(|usage| Some(usage.cost.amount()?.as_usd()));
    let tokens = spent(|usage| Some(usage.tokens?.total() as f64));
    let tests = found(|judgement| Some(judgement.tests()? as f64));
    let done = found(|judgement| Some(judgement.plan.as_ref()?.done as f64));
    let items = state.plan().map_or(0.0, |plan| plan.total as f64);
    let metric = found(|judgement| judgement.gates.iter().find_map(|gate| gate.metric));
    let mut plots = vec![
        if cost.is_empty() && !tokens.is_empty() {
            Plot::new("Tokens used", &tokens, 0.0, iterations, compact)
        } else {
            Plot::new("Spend", &cost, 0.0, iterations, |cost| Money::usd(cost).to_string())
        },
        Plot::new("Tests run", &tests, 0.0, iterations, compact),
        Plot::new("Plan items done", &done, items, iterations, compact),
    ];
    if !metric.is_empty() {
        plots.insert(0, Plot::new("Metric", &metric, 0.0, iterations, |value| value.to_string()));
    }
    plots
}

impl Plot {
    fn new(
        title: &'static str,
        series: &Series,
        least_top: f64,
        iterations: u32,
        label: fn(f64) -> String,
    ) -> Self {
        let top = series.values().copied().fold(least_top, f64::max);
        // Each iteration has a step of its own, and so has the start.
        let x = |iteration: u32| 100.0 * f64::from(iteration) / (f64::from(iterations) + 1.0);
        let bottom = series.values().copied().fold(0.0, f64::min);
        let y =
            |value: f64| if top > bottom { 100.0 * (top - value) / (top - bottom) } else { 100.0 };
        let (mut line, mut area) = (String::new(), String::new());
        if let Some((first, value)) = series.first_key_value() {
            let steps = series.iter().map(|(at, value)| format!("H{:.2}V{:.2}", x(*at), y(*value)));
            line = format!("M{:.2} {:.2}{}H100", x(*first), y(*value), String::from_iter(steps));
            area = format!("{line}V100H{:.2}Z", x(*first));
        }
        let last = series.values().last().copied().map(label).unwrap_or_default();
        Self { title, last, top: label(top), bottom: bottom.to_string(), iterations, line, area }
    }
}

/// Such as `950`, `51.2k` and `3.4M`.
pub fn compact(number: f64) -> String {
    match number {
        1e6.. => format!("{:.1}M", number / 1e6),
        1e4.. => format!("{:.1}k", number / 1e3),
        _ => format!("{number:.0}"),
    }
}
