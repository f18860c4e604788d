//! Converts ticks to nanoseconds on the host's clock.

use lanescope_channel::clock::{self, TickSource};
use lanescope_model::rows::ClockSnapshot;
use lanescope_model::wire::Clock;

/// With this split, a conversion is the high half of one multiplication.
const SLOPE_BITS: u32 = 56;
const ELAPSED_SHIFT: u32 = 64 - SLOPE_BITS;
/// Days; and far from where the shifted ticks would overflow.
const LONGEST_LINE: u64 = 1 << 50;

/// A straight piece of the conversion, from `ticks` onwards.
#[derive(Clone, Copy)]
struct Line {
    ticks: u64,
    ns: i64,
    /// Nanoseconds a tick, in fixed point.
    slope: i64,
}

impl Line {
    #[inline(always)]
    fn at(&self, ticks: u64) -> i64 {
        let elapsed = i128::from((ticks.wrapping_sub(self.ticks) << ELAPSED_SHIFT) as i64);
        self.ns.wrapping_add(((elapsed * i128::from(self.slope)) >> 64) as i64)
    }
}

/// A continuous, rising function whose past never changes, so that a time converts to the same value
/// however late its record comes. The rate is measured again each time the run's length has doubled:
/// that bounds both the drift (tens of nanoseconds a doubling) and the number of pieces.
pub(crate) struct Timebase {
    source: TickSource,
    origin: (u64, i64),
    current: Line,
    earlier: Vec<Line>,
    boottime_offset: i64,
}

impl Timebase {
    pub(crate) fn new(source: TickSource) -> Self {
        let mut timebase = Self::starting_at(source, source.with_host_ns());
        clock::nap(500_000);
        timebase.advance();
        timebase
    }

    fn starting_at(source: TickSource, origin: (u64, i64)) -> Self {
        let current = Line { ticks: origin.0, ns: origin.1, slope: 0 };
        Self { source, origin, current, earlier: Vec::new(), boottime_offset: 0 }
    }

    /// Reads the clocks, and returns the ticks.
    pub(crate) fn advance(&mut self) -> u64 {
        let (ticks, ns) = self.source.with_host_ns();
        self.boottime_offset = clock::boottime_ns() - ns;
        self.observe(ticks, ns);
        ticks
    }

    fn observe(&mut self, ticks: u64, ns: i64) {
        let elapsed = ticks.saturating_sub(self.origin.0);
        let before = self.current.ticks - self.origin.0;
        if elapsed <= before + before.min(LONGEST_LINE) {
            return;
        }
        let slope = ((i128::from(ns - self.origin.1) << SLOPE_BITS) / i128::from(elapsed)) as i64;
        if self.earlier.is_empty() {
            self.current.slope = slope;
        }
        self.earlier.push(self.current);
        self.current = Line { ticks, ns: self.current.at(ticks), slope };
    }

    #[inline(always)]
    pub(crate) fn ns(&self, ticks: u64) -> i64 {
        if ticks >= self.current.ticks { self.current.at(ticks) } else { self.earlier_ns(ticks) }
    }

    fn earlier_ns(&self, ticks: u64) -> i64 {
        let line = self.earlier.iter().rfind(|line| line.ticks <= ticks).or(self.earlier.first());
        line.unwrap_or(&self.current).at(ticks)
    }

    pub(crate) fn ns_of(&self, clock: Clock, time: u64) -> i64 {
        match clock {
            Clock::Ticks => self.ns(time),
            Clock::Boottime => (time as i64).wrapping_sub(self.boottime_offset),
        }
    }

    pub(crate) fn snapshot(&self) -> ClockSnapshot {
        let (ticks, start_ns) = self.source.with_host_ns();
        ClockSnapshot {
            start_ns,
            ticks: ticks as i64,
            monotonic_ns: clock::monotonic_ns(),
            boottime_ns: clock::boottime_ns(),
            realtime_ns: clock::realtime_ns(),
            ..ClockSnapshot::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_of_noisy_readings_drifts_under_two_microseconds_and_never_rewrites_the_past() {
        let true_ns = |ticks: u64| 5_000 + (u128::from(ticks) * 10 / 21) as i64;
        let mut timebase = Timebase::starting_at(TickSource::Counter, (0, true_ns(0) + 30));
        let mut converted = Vec::new();
        let mut ticks = 1_000_000;
        while true_ns(ticks) < 7 * 86_400 * 1_000_000_000 {
            timebase.observe(ticks, true_ns(ticks) + (ticks % 61) as i64 - 30);
            converted.push((ticks - 1, timebase.ns(ticks - 1)));
            ticks += ticks / 50;
        }
        assert!(timebase.earlier.len() < 40);
        for (ticks, ns) in converted {
            assert_eq!(timebase.ns(ticks), ns);
            assert!((ns - true_ns(ticks)).abs() < 2_000, "{} ns off", ns - true_ns(ticks));
        }
    }

    #[test]
    fn boottime_lands_on_the_hosts_clock() {
        let timebase = Timebase::new(TickSource::MonotonicRaw);
        let boottime = 1_000_000 + timebase.boottime_offset;
        assert_eq!(timebase.ns_of(Clock::Boottime, boottime as u64), 1_000_000);
        assert_eq!(timebase.ns_of(Clock::Ticks, 1_000_000), 1_000_000);
    }
}
