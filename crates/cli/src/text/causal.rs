//! What `causal` found.

use std::collections::BTreeSet;

use lanescope_analysis::base_name;
use lanescope_causal::{Gain, Point};

use super::names::{fit, short_function};
use super::style::{Column, Style};
use super::units::duration;
use crate::commands::causal::Outcome;

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

fn two_places(value: f64) -> String {
    // It turns a negative zero into a plain one.
    format!("{:.2}", (value * 100.0).round() / 100.0 + 0.0)
}

pub(crate) fn causal(outcome: &Outcome, style: &Style) -> String {
    let Outcome { functions, runs, trials, .. } = outcome;
    let (time, unit) = (
        duration(outcome.elapsed_ns),
        if outcome.progress.is_some() { "A unit of progress" } else { "A run" },
    );
    let baseline =
        outcome.baseline_ns.map(|ns| format!(" {unit} takes {}.", duration(ns))).unwrap_or_default();
    let mut page = format!("\n{trials} trials in {runs} runs and {time}.{baseline}\n");
    let name = |gain: &Gain, width: usize| match gain.target.file.as_ref().zip(gain.target.line) {
        Some((file, line)) => {
            let place = fit(&format!("{}:{line}", base_name(file)), width / 2);
            format!("{} ({place})", short_function(&gain.target.name, width.saturating_sub(place.len() + 3)))
        }
        None => short_function(&gain.target.name, width),
    };
    let columns: [Column<Gain>; 4] = [
        ("of CPU", &|it| Some(format!("{:.1}%", 100.0 * it.target.cpu_share))),
        ("gain", &|it| it.gain.map(two_places)),
        ("95% interval", &|it| Some(format!("{} to {}", two_places(it.low?), two_places(it.high?)))),
        ("trials", &|it| Some(it.trials.to_string())),
    ];
    page += &style.columns("By gain", &columns, usize::MAX, functions, name);
    page += &style
        .hanging("  ", "A gain of 0.40 means that taking half off its time takes 20% off the program's.");
    page += &curves(functions, style, name);
    if !outcome.converged {
        page += &format!("\n{}", style.hanging("Hint: ", "some intervals are wider than --precision; a longer --max-time or a quieter machine narrows them"));
    }
    outcome.warnings.iter().fold(page, |page, warning| page + "\n" + &style.hanging("Warning: ", warning))
}

fn curves(functions: &[Gain], style: &Style, name: impl Fn(&Gain, usize) -> String) -> String {
    let percent = |point: &Point| (100.0 * point.speedup).round() as u8;
    let points = || functions.iter().flat_map(|gain| &gain.curve);
    let (percents, most) =
        (BTreeSet::from_iter(points().map(percent)), points().map(|it| it.saved).fold(0.05, f64::max));
    let cell = |wanted: u8| {
        move |gain: &Gain| {
            let saved = gain.curve.iter().find(|point| percent(point) == wanted)?.saved;
            Some(format!(
                "{:.0}% {}",
                (100.0 * saved).round() + 0.0,
                BARS[(8.0 * saved / most).round() as usize]
            ))
        }
    };
    let cells = Vec::from_iter(percents.into_iter().map(|percent| (format!("{percent}%  "), cell(percent))));
    let columns = Vec::from_iter(cells.iter().map(|(heading, cell)| -> Column<Gain> { (heading, cell) }));
    style.columns("Time saved, when this much is taken off", &columns, usize::MAX, functions, name)
}
