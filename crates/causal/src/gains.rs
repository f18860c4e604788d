//! From trials to gains, with their intervals.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Target;

/// Neighbouring trials share a baseline, so their errors are not quite independent.
const SHARED_BASELINES: f64 = 1.15;
/// For what no number of trials averages out, such as threads that slow each other through a shared cache.
const OWN_ERROR: f64 = 0.02;
const LEAST_TRIALS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speedup {
    pub target: usize,
    /// Of its time that is taken off.
    pub percent: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct Trial {
    /// `None` for a baseline.
    pub speedup: Option<Speedup>,
    /// Without the delays.
    pub ns: i64,
    /// The visits to the progress range, or 1 for a whole run.
    pub units: u64,
    pub samples: u64,
}

#[derive(Debug, Serialize)]
pub struct Gain {
    #[serde(flatten)]
    pub target: Target,
    /// The share of the time that is saved, for each share of the target's time that is taken off. Null if no trial
    /// found it running.
    pub gain: Option<f64>,
    /// Its 95% interval.
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub trials: usize,
    pub curve: Vec<Point>,
}

#[derive(Debug, Serialize)]
pub struct Point {
    pub speedup: f64,
    /// The mean share of the time that was saved.
    pub saved: f64,
}

impl Trial {
    fn ns_a_unit(&self) -> f64 {
        self.ns as f64 / self.units as f64
    }
}

impl Gain {
    pub fn is_within(&self, precision: f64) -> bool {
        self.low.zip(self.high).is_some_and(|(low, high)| high - low <= 2.0 * precision)
    }
}

/// `trials` are in the order in which they ran, and the gains are in that of `targets`.
pub fn gains(targets: &[Target], trials: &[Trial]) -> Vec<Gain> {
    let mut savings = vec![Vec::new(); targets.len()];
    for (at, trial) in trials.iter().enumerate() {
        // A machine's speed drifts, so each is set against the baselines on either side of it.
        let is_baseline = |it: &&Trial| it.speedup.is_none();
        let sides = [trials[..at].iter().rfind(is_baseline), trials[at..].iter().find(is_baseline)];
        let baseline = mean(sides.into_iter().flatten().map(Trial::ns_a_unit));
        if let Some(Speedup { target, percent }) = trial.speedup.filter(|_| baseline.is_normal()) {
            savings[target].push((percent, 1.0 - trial.ns_a_unit() / baseline));
        }
    }
    let was_hit =
        |target| trials.iter().any(|it| it.samples > 0 && it.speedup.is_some_and(|it| it.target == target));
    savings
        .iter_mut()
        .enumerate()
        .filter(|(target, _)| !was_hit(*target))
        .for_each(|(_, savings)| savings.clear());
    let lines = Vec::from_iter(savings.iter().map(|savings| Line::through(savings)));
    // The noise is mostly the machine's, so all the trials say how large it is.
    let (misfit, freedom) =
        lines.iter().flatten().fold((0.0, 0.0), |sums, it| (sums.0 + it.misfit, sums.1 + it.freedom));
    let describe = |((target, savings), line): ((&Target, Vec<_>), Option<Line>)| {
        let interval = line.filter(|_| savings.len() >= LEAST_TRIALS).map(|line| {
            let variance = (line.misfit / line.freedom).max(misfit / freedom) / line.weight;
            let margin = students_bound(freedom) * SHARED_BASELINES * variance.sqrt() + OWN_ERROR;
            (line.slope - margin, line.slope + margin)
        });
        let ((low, high), gain) = (interval.unzip(), line.map(|line| line.slope));
        Gain { target: target.clone(), gain, low, high, trials: savings.len(), curve: curve(&savings) }
    };
    targets.iter().zip(savings).zip(lines).map(describe).collect()
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// Through the origin, by least squares.
#[derive(Clone, Copy)]
struct Line {
    slope: f64,
    /// The sums of the squares of the speed-ups, and of the errors.
    weight: f64,
    misfit: f64,
    freedom: f64,
}

impl Line {
    fn through(savings: &[(u8, f64)]) -> Option<Self> {
        let points = || savings.iter().map(|&(percent, saved)| (f64::from(percent) / 100.0, saved));
        let weight = Some(points().map(|(x, _)| x * x).sum::<f64>()).filter(|&weight| weight > 0.0)?;
        let slope = points().map(|(x, y)| x * y).sum::<f64>() / weight;
        let misfit = points().map(|(x, y)| (y - slope * x).powi(2)).sum();
        Some(Self { slope, weight, misfit, freedom: savings.len() as f64 - 1.0 })
    }
}

fn curve(savings: &[(u8, f64)]) -> Vec<Point> {
    let mut by_percent = BTreeMap::<_, Vec<_>>::new();
    savings.iter().for_each(|&(percent, saved)| by_percent.entry(percent).or_default().push(saved));
    let point = |(percent, saved): (u8, Vec<f64>)| Point {
        speedup: f64::from(percent) / 100.0,
        saved: mean(saved.into_iter()),
    };
    by_percent.into_iter().map(point).collect()
}

/// For 95%. From two degrees of freedom on it is within 1%.
fn students_bound(freedom: f64) -> f64 {
    1.96 + 2.372 / freedom + 2.823 / freedom.powi(2) + 3.6 / freedom.powi(3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_is_that_of_the_tables() {
        for (freedom, bound) in [(2.0, 4.303), (3.0, 3.182), (5.0, 2.571), (30.0, 2.042)] {
            assert!((students_bound(freedom) / bound - 1.0).abs() < 0.01, "{freedom}");
        }
    }

    #[test]
    fn intervals_cover_the_truth_on_a_machine_that_is_noisy_and_drifts() {
        let (target, mut seed) = (Target { name: "f".into(), file: None, line: None, cpu_share: 1.0 }, 1u64);
        let mut noise = || {
            let mut uniform = || {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                (seed >> 40) as f64 / f64::from(1 << 24) - 0.5
            };
            0.1 * (uniform() + uniform() + uniform())
        };
        let (mut covered, mut widths) = (0, 0.0);
        for _ in 0..400 {
            let percents = [0, 90, 0, 50, 0, 70, 0, 30, 0, 90, 0, 50, 0];
            let trial = |(at, percent): (usize, u8)| {
                let share = (1.0 - 0.004 * f64::from(percent)) * (1.0 + 0.02 * at as f64) * (1.0 + noise());
                let speedup = (percent > 0).then_some(Speedup { target: 0, percent });
                Trial { speedup, ns: (1e9 * share) as i64, units: 1, samples: 1 }
            };
            let found = gains(
                std::slice::from_ref(&target),
                &Vec::from_iter(percents.into_iter().enumerate().map(trial)),
            );
            let (low, high) = found[0].low.zip(found[0].high).unwrap();
            (covered, widths) = (covered + i32::from((low..high).contains(&0.4)), widths + high - low);
        }
        assert!(covered >= 380 && widths / 400.0 < 0.22, "{covered} of 400, {widths}");
    }
}
