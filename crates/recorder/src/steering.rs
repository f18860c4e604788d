//! Decides, as the program runs, when it is recorded and when snapshots are taken.

use std::time::{Duration, Instant};

use lanescope_collate::Collator;
use lanescope_model::Capture;
use lanescope_model::rows::NoticeKind;
use regex_lite::Regex;

use crate::Plan;
use crate::control::{Request, Server, Status};
use crate::sink::Sink;
use crate::snapshots::Snapshots;

const LOOK_EVERY: Duration = Duration::from_millis(4);
/// After the last pause, for the GPU work that was launched before it.
const WORK_GRACE: Duration = Duration::from_secs(2);
const CANNOT_PAUSE: &str = "these samples or counts belong to no launch, so they cannot be paused; record with \
                            --pc-sampling=exact, or with --lanes --dispatches 1-";

#[derive(Clone, Debug, Default)]
pub struct Steering {
    pub starts_paused: bool,
    /// When the first pause ends.
    pub delay: Option<Duration>,
    /// From the first moment that is recorded to the end of the recording.
    pub duration: Option<Duration>,
    pub capture: Option<Capture>,
    pub flight: Option<Flight>,
}

#[derive(Clone, Debug)]
pub struct Flight {
    pub window: Duration,
    /// Patterns of labels, each with its limit.
    pub slow_ranges: Vec<(Regex, Duration)>,
    pub gpu_gap: Option<Duration>,
    /// Of those that nobody asked for.
    pub max_snapshots: u32,
}

pub(crate) struct Helm<'a> {
    plan: &'a Plan<'a>,
    pid: u32,
    can_pause: bool,
    server: Option<Server>,
    snapshots: Snapshots,
    began: Instant,
    last_look: Instant,
    delay: Option<Duration>,
    first_recorded: Option<Instant>,
    /// When the duration ran out.
    ended: Option<Instant>,
    triggered: u32,
}

impl<'a> Helm<'a> {
    pub(crate) fn new(plan: &'a Plan, pid: u32, can_pause: bool, collator: &mut Collator) -> Self {
        let server = Server::open(plan.recording).inspect_err(|error| {
            // It matters only to a user who means to steer.
            if plan.steering.starts_paused || plan.steering.flight.is_some() {
                collator.output.note(
                    NoticeKind::Warning,
                    &format!("`lanescope ctl` could not be served: {error}"),
                    1,
                );
            }
        });
        let (began, signal) = (Instant::now(), plan.settings.sampling.map(|sampling| sampling.cpu_signal));
        Self {
            plan,
            pid,
            can_pause,
            server: server.ok(),
            snapshots: Snapshots::new(plan.recording, signal, plan.tell),
            began,
            last_look: began,
            delay: plan.steering.delay,
            first_recorded: (!plan.steering.starts_paused).then_some(began),
            ended: None,
            triggered: 0,
        }
    }

    /// Whether something must happen on time, so that [`Self::steer`] is to be called often.
    pub(crate) fn keeps_time(&self) -> bool {
        self.delay.is_some() || self.plan.steering.duration.is_some() || self.plan.steering.flight.is_some()
    }

    /// Call it after each drain. False once the recording is over.
    pub(crate) fn steer(&mut self, collator: &mut Collator, sink: &mut Sink) -> bool {
        if self.last_look.elapsed() < LOOK_EVERY {
            return true;
        }
        self.last_look = Instant::now();
        if let Some(ended) = self.ended {
            return collator.awaits_work() && ended.elapsed() < WORK_GRACE;
        }
        if self.delay.take_if(|delay| self.began.elapsed() >= *delay).is_some() {
            set_paused(false, collator, sink);
        }
        self.serve(collator, sink);
        self.follow_triggers(collator, sink);
        self.snapshots.advance(false, collator, sink);
        if self.first_recorded.is_none() && self.is_recording(collator) {
            self.first_recorded = Some(Instant::now());
        }
        if self
            .first_recorded
            .zip(self.plan.steering.duration)
            .is_some_and(|(first, limit)| first.elapsed() >= limit)
        {
            set_paused(true, collator, sink);
            self.ended = Some(Instant::now());
        }
        true
    }

    pub(crate) fn finish(mut self, collator: &mut Collator, sink: &mut Sink) {
        self.server = None;
        self.snapshots.advance(true, collator, sink);
        if !collator.has_recorded() && self.plan.steering.starts_paused {
            let cause = match (&self.plan.steering.capture, self.plan.steering.delay) {
                (Some(capture), _) => {
                    format!("no chosen occurrence of a range that matches `{}` began", capture.label)
                }
                (_, Some(_)) => "the program ended before the delay did".into(),
                _ => "neither `lanescope ctl PATH start` nor the program ended the pause".into(),
            };
            collator.output.note(NoticeKind::Warning, &format!("nothing was recorded: {cause}"), 1);
        }
    }

    fn is_recording(&self, collator: &mut Collator) -> bool {
        collator.is_any_recorded().unwrap_or(!collator.channel().switch().is_paused())
    }

    fn serve(&mut self, collator: &mut Collator, sink: &mut Sink) {
        let Some((request, caller)) = self.server.as_ref().and_then(Server::next) else { return };
        match request {
            Request::Start | Request::Stop if !self.can_pause => {
                return caller.answer(Err(CANNOT_PAUSE.into()));
            }
            Request::Snapshot(_) if self.plan.runs.len() > 1 => {
                return caller.answer(Err(
                    "a program that is run several times has no snapshots; wait for its end".into(),
                ));
            }
            Request::Start | Request::Stop => {
                self.delay = None;
                set_paused(matches!(request, Request::Stop), collator, sink);
            }
            Request::Status | Request::Snapshot(_) => {}
        }
        let status = Status {
            recording: self.is_recording(collator),
            pid: self.pid,
            elapsed_ns: self.began.elapsed().as_nanos() as i64,
            keep_last_ns: self.plan.steering.flight.as_ref().map(|flight| flight.window.as_nanos() as i64),
            dropped_records: collator.channel().dropped(),
            snapshots: self.snapshots.count + u32::from(matches!(request, Request::Snapshot(_))),
            path: None,
        };
        match request {
            Request::Snapshot(path) => {
                self.snapshots.order("it was asked for".into(), path, Some((caller, status)), collator)
            }
            _ => caller.answer(Ok(status)),
        }
    }

    fn follow_triggers(&mut self, collator: &Collator, sink: &mut Sink) {
        let Some((flight, cause)) = self.plan.steering.flight.as_ref().zip(sink.triggers.take_cause()) else {
            return;
        };
        self.triggered = self.triggered.saturating_add(1);
        if self.triggered <= flight.max_snapshots {
            self.snapshots.order(cause, None, None, collator);
        } else if self.triggered - 1 == flight.max_snapshots {
            (self.plan.tell)(&format!(
                "warning: {cause}, but no more snapshots are taken unasked; --max-snapshots sets how many"
            ));
        }
    }
}

fn set_paused(is_paused: bool, collator: &mut Collator, sink: &mut Sink) {
    sink.drain(collator);
    collator.set_paused(is_paused);
}
