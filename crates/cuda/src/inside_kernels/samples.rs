//! Samples the program counters of one context.

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lanescope_addresses::{Count, FlatProfile, Place};
use lanescope_cupti::callback::Handle;
use lanescope_cupti::pc_sampling::{self as api, Attribute, Data, Params, PcSampling, ReasonCount, Record};
use lanescope_cupti::{Cupti, Error, Status};
use lanescope_model::Inspection;
use lanescope_model::rows::NoticeKind;
use lanescope_model::wire::{self, GpuSite};
use lanescope_session::{Emitter, Topics, now};

use super::code::Lookup;
use super::lock;

/// What CUPTI still holds at the end, past this many instructions, is counted as unknown.
const BUFFER_RECORDS: usize = 10_000;
/// For the default period. It is host memory, and CUPTI's own choice is 512 MiB.
const HARDWARE_BYTES: u64 = 32 << 20;
const MAX_HARDWARE_BYTES: u64 = 512 << 20;
const WORKER_SLEEP_MS: u64 = 10;
/// Samples are summed until sending them costs no more than this, but a kill must not lose much.
const INSTRUCTIONS_A_SECOND: f64 = 10_000.0;
const MAX_UNSENT: Duration = Duration::from_secs(2);
/// So that a CUPTI which always has more cannot hold a thread for ever.
const MAX_READS: usize = 1000;

const OVERFLOW: &str = "the GPU's buffer overflowed; choose a longer --pc-period";
const STALL_PREFIX: &[u8] = b"smsp__pcsamp_warps_issue_stalled_";
const ISSUED: &CStr = c"selected";

/// Memory that CUPTI writes to. It is never freed, as CUPTI may be left running.
#[derive(Clone, Copy)]
struct Buffer(*mut Data);

// SAFETY: the memory belongs to no one thread.
unsafe impl Send for Buffer {}

/// Those of samplers that have stopped, each with the number of reasons that it has room for.
static SPARE: Mutex<Vec<(usize, Buffer)>> = Mutex::new(Vec::new());

impl Buffer {
    fn new(reasons: usize) -> Self {
        if let Some((_, spare)) = lock(&SPARE).pop_if(|(room, _)| *room == reasons) {
            // SAFETY: CUPTI is done with it.
            unsafe { *spare.0 = empty((*spare.0).records) };
            return spare;
        }
        let counts = vec![ReasonCount::default(); BUFFER_RECORDS * reasons].leak().as_mut_ptr();
        let record = |number| Record {
            size: size_of::<Record>(),
            cubin_crc: 0,
            offset: 0,
            function_index_and_padding: 0,
            function_name: null(),
            reason_count: 0,
            reasons: counts.wrapping_add(number * reasons),
            correlation_id: 0,
        };
        let records = Vec::from_iter((0..BUFFER_RECORDS).map(record)).leak().as_mut_ptr();
        Self(Box::into_raw(Box::new(empty(records))))
    }
}

fn empty(records: *mut Record) -> Data {
    Data {
        size: size_of::<Data>(),
        capacity: BUFFER_RECORDS,
        total_samples: 0,
        dropped_samples: 0,
        record_count: 0,
        remaining_records: 0,
        range_id: 0,
        records,
        non_user_samples: 0,
        hardware_buffer_full: 0,
    }
}

pub(super) struct Sampler {
    cupti: &'static Cupti,
    api: &'static PcSampling,
    context: Handle,
    device: u32,
    /// CUPTI fills the first by itself, and the second when it is asked.
    configured: Buffer,
    asked: Buffer,
    /// CUPTI's index and the name of each reason that counts. The others are subsets of these, or totals.
    reasons: Vec<(u32, CString)>,
    reason_capacity: usize,
    profile: FlatProfile,
    /// When each function was last seen.
    last_seen: Vec<u64>,
    last_sent: Instant,
    /// The samples that CUPTI has announced, less those that it has accounted for.
    unaccounted: i64,
    has_failed: bool,
}

impl Sampler {
    /// # Safety
    /// `context` is alive.
    pub(super) unsafe fn start(
        (cupti, api): (&'static Cupti, &'static PcSampling),
        (context, device): (Handle, u32),
        period_log2: u8,
        is_exact: bool,
    ) -> Result<Self, Error> {
        // SAFETY: each pointer is valid for what its call writes, and those that CUPTI may keep are never freed.
        unsafe {
            cupti.check("cuptiPCSamplingEnable", (api.enable)(&mut Params::new(context, ())))?;
            let undo = |_: &Error| _ = (api.disable)(&mut Params::new(context, ()));
            let (indexes, names) = stall_reasons(cupti, api, context).inspect_err(undo)?;
            let (configured, asked) = (Buffer::new(indexes.len()), Buffer::new(indexes.len()));
            let mode = if is_exact {
                api::COLLECTION_MODE_KERNEL_SERIALIZED
            } else {
                api::COLLECTION_MODE_CONTINUOUS
            };
            let hardware_bytes =
                HARDWARE_BYTES << Inspection::DEFAULT_PERIOD_LOG2.saturating_sub(period_log2);
            let mut attributes = [
                (api::STALL_REASON, indexes.len() as u64, indexes.as_ptr() as u64),
                (api::SAMPLING_DATA_BUFFER, configured.0 as u64, 0),
                (api::COLLECTION_MODE, mode, 0),
                (api::SAMPLING_PERIOD, period_log2.into(), 0),
                (api::HARDWARE_BUFFER_SIZE, hardware_bytes.min(MAX_HARDWARE_BYTES), 0),
                (api::WORKER_THREAD_PERIODIC_SLEEP_SPAN, WORKER_SLEEP_MS, 0),
            ]
            .map(|(kind, first, second)| Attribute {
                kind,
                status: 0,
                value: [first, second, 0],
            });
            let list = api::Attributes { count: attributes.len(), attributes: attributes.as_mut_ptr() };
            let status = (api.configure)(&mut Params::new(context, list));
            std::iter::once(status)
                .chain(attributes.iter().map(|attribute| Status(attribute.status)))
                .try_for_each(|status| cupti.check("cuptiPCSamplingSetConfigurationAttribute", status))
                .inspect_err(undo)?;

            let counted = |(&index, name): (&u32, CString)| {
                let name = name
                    .as_bytes()
                    .strip_prefix(STALL_PREFIX)
                    .filter(|name| !name.ends_with(b"_not_issued"))?;
                Some((index, CString::new(name).ok()?))
            };
            let reasons = Vec::from_iter(indexes.iter().zip(names).filter_map(counted));
            Ok(Self {
                cupti,
                api,
                context,
                device,
                configured,
                asked,
                profile: FlatProfile::new(reasons.len()),
                reasons,
                reason_capacity: indexes.len(),
                last_seen: Vec::new(),
                last_sent: Instant::now(),
                unaccounted: 0,
                has_failed: false,
            })
        }
    }

    /// Takes what CUPTI has. `keeps` says whether a launch is chosen; 0 stands for samples of no known launch.
    pub(super) fn read(&mut self, lookup: &mut Lookup, keeps: &dyn Fn(u32) -> bool) {
        for _ in 0..MAX_READS {
            // SAFETY: the buffers are never freed. CUPTI writes to `asked` only within this call, and to
            // `configured` at any time, which is why its counts are read as volatile.
            let (status, data, has_backlog) = unsafe {
                *self.asked.0 = empty((*self.asked.0).records);
                let status = (self.api.get_data)(&mut Params::new(self.context, self.asked.0));
                let backlog = [
                    &raw const (*self.configured.0).record_count,
                    &raw const (*self.configured.0).remaining_records,
                ];
                (status, &*self.asked.0, backlog.iter().any(|count| count.read_volatile() > 0))
            };
            if data.hardware_buffer_full != 0 {
                return self.fail(OVERFLOW, lookup.emitter);
            }
            if let Err(error) = self.cupti.check("cuptiPCSamplingGetData", status) {
                return self.fail(&error.to_string(), lookup.emitter);
            }
            self.take(data, lookup, keeps);
            if data.remaining_records == 0 && !(data.record_count > 0 && has_backlog) {
                return;
            }
        }
    }

    pub(super) fn stop(mut self, lookup: &mut Lookup, keeps: &dyn Fn(u32) -> bool) {
        self.read(lookup, keeps);
        // SAFETY: the context is alive.
        let status = unsafe { (self.api.disable)(&mut Params::new(self.context, ())) };
        match self.cupti.check("cuptiPCSamplingDisable", status) {
            Ok(()) => {
                // SAFETY: CUPTI has put the rest in this buffer, and is done with it.
                let rest = unsafe { &*self.configured.0 };
                (rest.hardware_buffer_full != 0).then(|| self.fail(OVERFLOW, lookup.emitter));
                self.take(rest, lookup, keeps);
                lock(&SPARE).extend([self.configured, self.asked].map(|it| (self.reason_capacity, it)));
            }
            Err(error) => self.fail(&error.to_string(), lookup.emitter),
        }
        self.send(lookup.emitter);
        self.send_unknown(self.unaccounted.max(0) as u64, lookup.emitter);
    }

    pub(super) fn is_due(&self) -> bool {
        let pause = Duration::from_secs_f64(self.profile.size() as f64 / INSTRUCTIONS_A_SECOND);
        self.last_sent.elapsed() >= pause.min(MAX_UNSENT)
    }

    pub(super) fn send(&mut self, emitter: &mut Emitter) {
        self.last_sent = Instant::now();
        for Count { place, reason, samples, .. } in self.profile.take().0 {
            let site =
                GpuSite { device: self.device, function: place.object, offset: place.offset, correlation: 0 };
            self.emit(site, reason as usize, samples, self.last_seen[place.object as usize], emitter);
        }
    }

    fn take(&mut self, data: &Data, lookup: &mut Lookup, keeps: &dyn Fn(u32) -> bool) {
        let at = now();
        // SAFETY: the records are ours, and CUPTI has filled in this many.
        let records =
            unsafe { std::slice::from_raw_parts(data.records, data.record_count.min(BUFFER_RECORDS)) };
        self.unaccounted += data.total_samples as i64 - (data.dropped_samples + data.non_user_samples) as i64;
        lookup.recent.clear();
        for record in records {
            let (correlation, offset) = (record.correlation_id, record.offset);
            // SAFETY: as above, and the name is null or a C string.
            let (counts, function) = unsafe {
                (
                    std::slice::from_raw_parts(record.reasons, record.reason_count.min(self.reason_capacity)),
                    keeps(correlation)
                        .then(|| lookup.number(record.cubin_crc as u32, record.function_name))
                        .flatten(),
                )
            };
            for &ReasonCount { index, samples } in counts {
                let Some(reason) = self.reasons.iter().position(|known| known.0 == index) else { continue };
                self.unaccounted -= i64::from(samples);
                let Some(function) = function.filter(|_| samples > 0) else { continue };
                if correlation == 0 {
                    self.last_seen.resize(self.last_seen.len().max(function as usize + 1), 0);
                    self.last_seen[function as usize] = at;
                    self.profile.add(Some(Place { object: function, offset }), reason as u32, 0, samples);
                } else {
                    let site =
                        GpuSite { device: self.device, function, offset, correlation: correlation.into() };
                    self.emit(site, reason, samples.into(), at, lookup.emitter);
                }
            }
        }
        if !lookup.chooser.narrows_kernels() {
            self.send_unknown(data.non_user_samples, lookup.emitter);
        }
        if data.dropped_samples > 0 {
            let message = "PC samples were dropped by the GPU; choose a longer --pc-period";
            lookup.emitter.notice(NoticeKind::Loss, message, data.dropped_samples);
        }
    }

    fn emit(&self, site: GpuSite, reason: usize, count: u64, at: u64, emitter: &mut Emitter) {
        emitter.prepare();
        let name = &*self.reasons[reason].1;
        let stall = emitter.intern(if name == ISSUED { c"" } else { name });
        emitter.emit(Topics::INSTRUCTIONS, wire::PcSamples { stall, site, count, at });
    }

    fn send_unknown(&self, count: u64, emitter: &mut Emitter) {
        if count > 0 {
            let site =
                GpuSite { device: self.device, function: GpuSite::UNKNOWN_FUNCTION, ..GpuSite::default() };
            emitter
                .emit(Topics::INSTRUCTIONS, wire::PcSamples { site, count, at: now(), ..Default::default() });
        }
    }

    fn fail(&mut self, cause: &str, emitter: &mut Emitter) {
        if !std::mem::replace(&mut self.has_failed, true) {
            emitter.notice(NoticeKind::SamplesLost, &format!("PC samples were lost: {cause}"), 1);
        }
    }
}

/// Their indexes, which are never freed, and their names.
///
/// # Safety
/// Sampling is enabled on `context`.
unsafe fn stall_reasons(
    cupti: &Cupti,
    api: &PcSampling,
    context: Handle,
) -> Result<(&'static [u32], Vec<CString>), Error> {
    let mut count = 0;
    // SAFETY: the pointer is valid.
    let status = unsafe { (api.count_reasons)(&mut Params::new(context, &raw mut count)) };
    cupti.check("cuptiPCSamplingGetNumStallReasons", status)?;
    let (indexes, mut texts) = (vec![0; count].leak(), vec![[0u8; api::STALL_REASON_STRING_SIZE]; count]);
    let mut names = vec![null_mut(); count];
    names.iter_mut().zip(&mut texts).for_each(|(name, text)| *name = text.as_mut_ptr().cast());
    let reasons = api::Reasons { count, indexes: indexes.as_mut_ptr(), names: names.as_mut_ptr() };
    // SAFETY: there is room for `count` indexes and names.
    let status = unsafe { (api.get_reasons)(&mut Params::new(context, reasons)) };
    cupti.check("cuptiPCSamplingGetStallReasons", status)?;
    Ok((
        indexes,
        texts.iter().map(|text| CStr::from_bytes_until_nul(text).unwrap_or_default().into()).collect(),
    ))
}
