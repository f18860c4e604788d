//! Our thread that gets the times of GPU work out of CUPTI and into the channel.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use lanescope_cupti::Cupti;
use lanescope_cupti::activity::FLAG_FLUSH_FORCED;
use lanescope_model::rows::NoticeKind;
use lanescope_model::wire::{Pending, Settled};
use lanescope_session::{Emitter, MAX_WAIT, Topics, nap, now, pause, spawn_internal};

use crate::buffers::{self, Note};
use crate::decode::Activity;
use crate::scan::{Lent, Sizes, Surprise};
use crate::turnstile;

/// With the scan, this keeps work that ended 100 ms before a kill.
const FLUSH_EVERY: Duration = Duration::from_millis(50);
/// How late the GPU's records may begin, once the recorder has ended a pause.
const LOOK_AT_PAUSE_EVERY: Duration = Duration::from_millis(5);
/// How long an exiting program waits for work that is still running.
pub(crate) const EXIT_GRACE: Duration = Duration::from_secs(1);
/// Behind a kernel that never ends, CUPTI keeps every later record of that thread. Past these, we give up
/// those records' times rather than let the program grow.
const MAX_HELD_BYTES: usize = 256 << 20;
const MAX_HELD_BUFFERS: usize = 4096;
/// Set to 0, it makes us use only what CUPTI documents.
const SCAN_VARIABLE: &str = "LANESCOPE_CUPTI_SCAN";

/// Steered with atomics alone, since `_exit` may be called from a signal handler.
struct Control {
    active: AtomicBool,
    closing: AtomicBool,
    /// At the last flush.
    has_seen_all_end: AtomicBool,
    asked: AtomicU64,
    served: AtomicU64,
}

static CONTROL: Control = Control {
    active: AtomicBool::new(false),
    closing: AtomicBool::new(false),
    has_seen_all_end: AtomicBool::new(false),
    asked: AtomicU64::new(0),
    served: AtomicU64::new(0),
};

pub(crate) struct Flusher(std::thread::Thread);

impl Flusher {
    pub(crate) fn spawn(cupti: &'static Cupti) -> std::io::Result<Self> {
        let (scans, began) = (std::env::var_os(SCAN_VARIABLE).is_none_or(|value| value != "0"), now());
        let thread = spawn_internal("lanescope-cuda", move || {
            let (emitter, sizes, lent) =
                (Emitter::default(), Sizes::new(cupti), ManuallyDrop::new(Vec::new()));
            let mut reader = Reader { cupti, emitter, sizes, lent, scans, began, timeless: 0 };
            if catch_unwind(AssertUnwindSafe(|| reader.run())).is_err() {
                let message = "GPU work stopped being traced after a fault in lanescope; please report it";
                Emitter::default().notice(NoticeKind::GpuNotTraced, message, 1);
            }
            pause::stop_polling();
            buffers::stop_lending();
            CONTROL.served.store(u64::MAX, Release);
        })?;
        buffers::set_reader(thread.thread().clone());
        Ok(Self(thread.thread().clone()))
    }

    pub(crate) fn set_active(&self, active: bool) {
        CONTROL.active.store(active, Relaxed);
        self.0.unpark();
    }

    pub(crate) fn flush(&self) {
        let (ticket, began) = (CONTROL.asked.fetch_add(1, Release) + 1, Instant::now());
        self.0.unpark();
        while CONTROL.served.load(Acquire) < ticket && began.elapsed() < MAX_WAIT {
            nap(100_000);
        }
    }

    pub(crate) fn wait_for_work(&self, limit: Duration) {
        let began = Instant::now();
        self.flush();
        while !self.has_seen_all_end() && began.elapsed() < limit && !CONTROL.closing.load(Relaxed) {
            nap(10_000_000);
        }
    }

    pub(crate) fn close(&self) {
        CONTROL.closing.store(true, Relaxed);
        self.flush();
    }

    pub(crate) fn has_seen_all_end(&self) -> bool {
        CONTROL.has_seen_all_end.load(Relaxed)
    }
}

struct Reader {
    cupti: &'static Cupti,
    emitter: Emitter,
    sizes: Sizes,
    /// Never dropped, even by a panic: CUPTI may still write to them.
    lent: ManuallyDrop<Vec<Lent>>,
    scans: bool,
    began: u64,
    /// Records that CUPTI gave back with no times.
    timeless: u64,
}

impl Reader {
    fn run(&mut self) {
        let mut last_flush = Instant::now();
        loop {
            let asked = CONTROL.asked.load(Acquire);
            if CONTROL.closing.load(Relaxed) {
                return self.close();
            }
            // The program's threads may end the pause at any moment, and leave the hooks to us.
            let was_paused = pause::is_paused();
            pause::poll(&mut self.emitter);
            self.read_notes();
            let is_idle = !CONTROL.active.load(Relaxed) && self.lent.is_empty();
            if asked > CONTROL.served.load(Relaxed) || !is_idle && last_flush.elapsed() >= FLUSH_EVERY {
                last_flush = Instant::now();
                let is_running = self.flush();
                CONTROL.has_seen_all_end.store(is_running == Some(false), Relaxed);
                self.count_losses();
                is_running.inspect(|_| CONTROL.served.store(asked, Release));
            }
            // The flush's own wake-ups must not hide a request made meanwhile, so look again first.
            if CONTROL.asked.load(Relaxed) == asked {
                std::thread::park_timeout(match (was_paused || pause::is_paused(), is_idle) {
                    (true, _) => LOOK_AT_PAUSE_EVERY,
                    (_, true) => Duration::from_secs(1),
                    _ => FLUSH_EVERY.saturating_sub(last_flush.elapsed()),
                });
            }
        }
    }

    /// Takes all that has ended, writes a flush mark, and says whether work may still be running. `None` if the
    /// program's calls left it no turn.
    fn flush(&mut self) -> Option<bool> {
        let began = now();
        self.flush_cupti(0)?;
        let held_bytes: usize = self.lent.iter().map(Lent::used_bytes).sum();
        if held_bytes > MAX_HELD_BYTES || self.lent.len() > MAX_HELD_BUFFERS {
            self.flush_cupti(FLAG_FLUSH_FORCED);
        }
        let (pending, before) = match self.scan() {
            Some(pending) => (pending, began),
            None => (Vec::new(), self.lent.iter().map(|lent| lent.at).fold(began, u64::min)),
        };
        self.emitter.prepare();
        pending.iter().for_each(|&span| self.emitter.emit(Topics::WORK, span));
        self.emitter.emit(
            Topics::WORK,
            Settled { pending_count: pending.len() as u32, before, observed: self.scans },
        );
        Some(if self.scans { !pending.is_empty() } else { !self.lent.is_empty() })
    }

    fn flush_cupti(&mut self, flags: u32) -> Option<()> {
        // SAFETY: it may be called from any thread. If it fails, the buffers stay lent and are tried again.
        let _ = turnstile::DRIVER.when_empty(|| unsafe { (self.cupti.flush_all)(flags) })?;
        self.read_notes();
        Some(())
    }

    /// `None` if scanning is off.
    fn scan(&mut self) -> Option<Vec<Pending>> {
        if !self.scans {
            return None;
        }
        // CUPTI's conversion of GPU times can be off by microseconds. This margin is about a second.
        let run = self.began.saturating_sub(1 << 31)..=now() + (1 << 31);
        // SAFETY: a scan hands on only finished records.
        let mut take = |activity: Activity| unsafe { activity.emit(&mut self.emitter) };
        let scanned: Result<Vec<_>, _> =
            self.lent.iter_mut().map(|lent| lent.scan(&mut self.sizes, &run, &mut take)).collect();
        scanned
            .map_err(|surprise| self.stop_scanning(surprise))
            .ok()
            .map(|spans| spans.into_iter().flatten().collect())
    }

    fn stop_scanning(&mut self, Surprise(what): Surprise) {
        self.scans = false;
        let message = format!(
            "this CUPTI's buffers cannot be read early (found {what}), so after a kill more launches will be \
             unconfirmed; set {SCAN_VARIABLE}=0 never to try"
        );
        self.emitter.notice(NoticeKind::Warning, &message, 1);
    }

    fn read_notes(&mut self) {
        for note in buffers::take_notes() {
            match note {
                Note::Lent { buffer, at } => self.lent.push(Lent::new(buffer, at)),
                Note::Returned { address, valid_bytes } => {
                    // Another tool's buffer, lent before our callbacks took over, is not ours to touch.
                    if let Some(index) = self.lent.iter().position(|lent| lent.buffer.address() == address) {
                        let lent = self.lent.remove(index);
                        self.deliver(&lent, valid_bytes);
                        let used_bytes = valid_bytes.max(lent.used_bytes());
                        lent.buffer.recycle(used_bytes);
                    }
                }
            }
        }
    }

    fn deliver(&mut self, lent: &Lent, valid_bytes: usize) {
        // SAFETY: CUPTI has finished with the whole buffer.
        let take = |activity: Activity| unsafe { activity.emit(&mut self.emitter) };
        match lent.deliver(valid_bytes, &mut self.sizes, take) {
            Ok(delivered) => {
                self.timeless += delivered.timeless;
                if !delivered.agrees {
                    self.stop_scanning(Surprise(
                        "times that changed afterwards, so some recorded times are wrong",
                    ));
                }
            }
            Err(Surprise(what)) => {
                self.emitter.notice(NoticeKind::Loss, &format!("CUPTI buffers were cut short at {what}"), 1);
            }
        }
    }

    fn count_losses(&mut self) {
        let mut dropped = 0;
        // SAFETY: a null context asks about the global queue. The call resets the count.
        let _ = unsafe { (self.cupti.get_dropped_records)(null_mut(), 0, &mut dropped) };
        for (count, message) in [
            (dropped as u64, "records were dropped by CUPTI for want of memory"),
            (std::mem::take(&mut self.timeless), "GPU operations came from CUPTI without their times"),
        ] {
            if count > 0 {
                self.emitter.notice(NoticeKind::Loss, message, count);
            }
        }
    }

    fn close(&mut self) {
        let began = Instant::now();
        let mut is_running = self.flush() != Some(false);
        while is_running && began.elapsed() < EXIT_GRACE {
            nap(1_000_000);
            is_running = self.flush() != Some(false);
        }
        CONTROL.has_seen_all_end.store(!is_running, Relaxed);
        self.count_losses();
        // This times the work that has ended behind a running kernel. What still runs is reported as
        // unfinished, so no flush mark follows, and it is not counted as lost.
        self.flush_cupti(FLAG_FLUSH_FORCED);
    }
}
