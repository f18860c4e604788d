//! Makes the channel and the part for one run.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_channel::clock::{self, TickSource};
use lanescope_channel::{Channel, Config, Reader};
use lanescope_collate::{Collator, Matcher, Options};
use lanescope_model::rows::NoticeKind;
use lanescope_model::{Capture, Counting, Inspection, Settings, amd};
use lanescope_store::{CodeFolder, PartInfo, PartWriter};

use crate::gpu_code::GpuCode;
use crate::sink::Sink;
use crate::triggers::Triggers;
use crate::{Error, Plan, Run, counters, environment, unfollowed};

/// Reserving the whole channel first would delay the program by 50 ms, so it is done in steps as it starts.
const RESERVE_STEP: usize = 1 << 20;
/// Set to `monotonic` where the time-stamp counter is not to be trusted.
const CLOCK_VARIABLE: &str = "LANESCOPE_CLOCK";
/// Without it, AMD's SDK says that it cannot sample.
const AMD_SAMPLING_GATE: &str = "ROCPROFILER_PC_SAMPLING_BETA_ENABLED";

/// A channel, and the part that it is to fill.
pub(crate) struct Pass {
    number: u32,
    pub(crate) run: Run,
    pub(crate) channel: Arc<Channel>,
    pub(crate) address: String,
    pub(crate) command_line: String,
    pub(crate) collator: Collator,
    writer: PartWriter,
}

impl Pass {
    pub(crate) fn begin(
        plan: &Plan,
        number: u32,
        excerpt: bool,
        matcher: &mut Matcher,
    ) -> Result<Self, Error> {
        let run = plan.runs.get(number as usize).cloned().unwrap_or_default();
        let settings = Settings {
            inspection: run.inspection,
            obeys_program: plan.settings.obeys_program
                && plan.runs.iter().all(|run| run.can_pause(&plan.choice)),
            ..if number == 0 { plan.settings } else { Settings::default() }
        };
        let ticks = match std::env::var(CLOCK_VARIABLE).as_deref() {
            Ok("monotonic") => TickSource::MonotonicRaw,
            _ => TickSource::detect(),
        };
        let config = Config {
            settings: settings.to_word(),
            ..Config::with_bytes(within_file_limit(plan.buffer_bytes), ticks)
        };
        let (channel, address) = Channel::shared(config).map_err(Error::Channel)?;
        channel.reserve(0..RESERVE_STEP).map_err(Error::Channel)?;
        if plan.steering.starts_paused {
            channel.throw_switch(true);
        }
        let channel = Arc::new(channel);

        let words = std::iter::once(plan.program)
            .chain(plan.arguments)
            .map(|word| word.to_string_lossy().into_owned());
        let has_timeline = settings.has_gpu_timeline();
        let info = PartInfo {
            pass: number,
            supplement: number > 0,
            excerpt,
            serialized: settings.inspection.is_some_and(Inspection::serializes) && has_timeline,
            patched: settings.inspection.is_some_and(Inspection::patches),
            counters: counters::at_launches(plan.runs),
            metrics: plan.metrics.into(),
            task: plan.task.clone(),
            ..part_info(words.collect())
        };
        let command_line = info.command.join(" ");
        let window_ns = plan.steering.flight.as_ref().map(|flight| flight.window.as_nanos() as i64);
        let writer = PartWriter::begin_keeping(plan.recording, info, window_ns)?;
        let options = Options {
            part: writer.number(),
            forgets: window_ns.is_some(),
            awaits_work: true,
            demangle: lanescope_symbols::demangle,
            digest: Some(lanescope_store::digest),
            functions_in: crate::amd::functions_in,
            why_not_followed: unfollowed::why,
            ..Options::default()
        };
        let mut collator = Collator::new(Reader::new(channel.clone()), &options);
        collator.output.matcher = std::mem::take(matcher);
        for warning in plan.warnings.iter().filter(|_| number == 0) {
            collator.output.note(NoticeKind::Warning, warning, 1);
        }
        if !has_timeline && number == 0 {
            let message = "a thread trace leaves the GPU with no kernels, copies or calls; add --replay application for those";
            collator.output.note(NoticeKind::GpuNotTraced, message, 1);
        }
        Ok(Self { number, run, channel, address, command_line, collator, writer })
    }

    /// What the channel's settings have no room for. `None` unsets a variable.
    pub(crate) fn variables(&self, plan: &Plan) -> Vec<(&'static str, Option<String>)> {
        let Run { inspection, amd_sampler, counting } = &self.run;
        let mut variables = vec![
            (Counting::VARIABLE, counting.as_ref().map(Counting::to_variable)),
            (Capture::VARIABLE, plan.steering.capture.as_ref().map(Capture::to_variable)),
        ];
        let chosen = plan.choice.to_variables().filter(|_| inspection.is_some() || counting.is_some());
        variables.extend(chosen.map(|(name, value)| (name, Some(value))));
        if let Some(Inspection::PcSamples { .. }) = inspection {
            variables.push((amd::PcSampler::VARIABLE, Some(amd_sampler.to_variable())));
            variables.push((AMD_SAMPLING_GATE, Some("1".into())));
        }
        variables
    }

    pub(crate) fn into_sink(self, plan: &Plan) -> (Collator, Sink) {
        let Self { number, run, mut collator, writer, .. } = self;
        let code = GpuCode { folder: CodeFolder::of(plan.recording), run, keeps_source: plan.keeps_source };
        let polled = (plan.cpu_counters, plan.poll_counters_every.filter(|_| number == 0));
        let mut sink = Sink::new(writer, code, number > 0, polled, &mut collator.output);
        sink.triggers = plan.steering.flight.as_ref().map(Triggers::of).unwrap_or_default();
        sink.commit(&mut collator.output);
        (collator, sink)
    }
}

/// Of a part that begins now, on this host.
pub fn part_info(command: Vec<String>) -> PartInfo {
    PartInfo {
        lanescope_version: env!("CARGO_PKG_VERSION").into(),
        host: std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into(),
        command,
        environment: environment::kept(),
        start_ns: clock::host_ns(),
        ..PartInfo::default()
    }
}

/// Reserves the rest of the channel on another thread. If that fails, pages are taken as they are touched.
pub(crate) fn while_reserving<R>(channel: &Channel, work: impl FnOnce() -> R) -> R {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let has_more =
            |step: usize| channel.reserve(step * RESERVE_STEP..(step + 1) * RESERVE_STEP).unwrap_or(false);
        let is_wanted = || !is_over.load(Relaxed);
        let _ = std::thread::Builder::new()
            .spawn_scoped(scope, move || (1..).all(|step| is_wanted() && has_more(step)));
        let result = work();
        is_over.store(true, Relaxed);
        result
    })
}

/// `ulimit -f` applies to a memory file too, and a small buffer is better than none.
fn within_file_limit(bytes: usize) -> usize {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the pointer is valid.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    // An eighth is more than the channel's header needs.
    bytes.min((limit.rlim_cur / 8 * 7) as usize).max(16 * Config::CHUNK_BYTES)
}
