//! PC samples. Each is of one wave, and has its dispatch and its mask.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use lanescope_model::amd::{Method, PcSampler};
use lanescope_model::rows::NoticeKind;
use lanescope_model::wire::{self, GpuSite};
use lanescope_rocprofiler::agents::Gpu;
use lanescope_rocprofiler::pc_sampling::{self as api, Header, HostTrap, Offer, PcSampling, Stochastic};
use lanescope_rocprofiler::{Error, Handle, Sdk, Status};
use lanescope_session::{Chooser, Emitter, MAX_WAIT, Topics, lock_within, now};

use crate::callback::{read, with_emitter};
use crate::calls;
use crate::code::{Code, Kernel};
use crate::source::{Service, Tracer, tracer};

/// The SDK takes 34 times this much for a buffer.
const BUFFER_BYTES: usize = 256 << 10;
/// Each is about two thousand or one thousand samples a second of a processor.
const DEFAULT_CYCLES: u64 = 1 << 20;
const DEFAULT_MICROSECONDS: u64 = 1000;
/// SDK 1.0 never frees its own copy of a sample, which would grow a busy program by tens of megabytes a second.
const MAX_SAMPLE_BYTES: u64 = 1 << 30;
const STOPPED: &str = "PC sampling was stopped after 1 GiB of samples, which AMD's SDK keeps in the program's memory; \
    sample less often to cover the whole run";
/// Far more than the queues hold.
const REMEMBERED_DISPATCHES: usize = 1 << 18;

pub(crate) struct Samples {
    sdk: &'static Sdk,
    api: PcSampling,
    /// Its own, so that it can be stopped alone.
    pub(crate) context: Handle,
    delivered_bytes: AtomicU64,
    has_stopped: AtomicBool,
    gpus: Vec<Sampled>,
    /// With the latest dispatches that it chose. `None` if it takes all.
    filter: Option<Mutex<(Chooser, BTreeSet<u64>)>>,
}

/// A sample does not name its GPU, so each has a buffer.
struct Sampled {
    device: u32,
    buffer: Handle,
    period_cycles: u64,
    is_announced: AtomicBool,
    dropped: AtomicU64,
}

impl Samples {
    /// Where some GPUs can be sampled, `on_refusal` is told why the others cannot.
    pub(crate) fn new(
        sdk: &'static Sdk,
        gpus: &[&Gpu],
        wanted: PcSampler,
        chooser: Chooser,
        mut on_refusal: impl FnMut(&str),
    ) -> Result<Self, String> {
        let filter = chooser.narrows_kernels().then(|| Mutex::new((chooser, BTreeSet::new())));
        let (api, context, (delivered_bytes, has_stopped)) =
            (sdk.service(PcSampling::bind)?, sdk.new_context()?, Default::default());
        calls::request_ids(sdk, context)?;
        let mut samples = Self { sdk, api, context, delivered_bytes, has_stopped, gpus: Vec::new(), filter };
        let refusals =
            Vec::from_iter(gpus.iter().filter_map(|gpu| {
                Some(format!("on GPU {}, {}", gpu.ordinal, samples.add(gpu, wanted).err()?))
            }));
        if samples.gpus.is_empty() {
            return Err(refusals.into_iter().next().unwrap_or_default());
        }
        refusals.iter().for_each(|cause| on_refusal(cause));
        Ok(samples)
    }

    fn add(&mut self, gpu: &Gpu, wanted: PcSampler) -> Result<(), String> {
        let (sdk, api, context, mut buffer) = (self.sdk, &self.api, self.context, 0);
        let ask = || pick(&api.offered(sdk, gpu.agent).map_err(with_remedy)?, wanted, &gpu.architecture);
        let mut setting = ask()?;
        let device = gpu.ordinal as usize as *mut c_void;
        // SAFETY: the pointer is valid, the callback is never unloaded, and the rest are plain numbers.
        unsafe {
            let status = (api.create_buffer)(
                context,
                BUFFER_BYTES,
                BUFFER_BYTES / 2,
                api::BUFFER_POLICY_LOSSLESS,
                on_samples,
                device,
                &mut buffer,
            );
            sdk.check("create_buffer", status)?;
            let configure = |(offer, interval): (Offer, u64)| {
                (api.configure)(context, gpu.agent, offer.method, offer.unit, interval, buffer, 0)
            };
            let mut status = configure(setting);
            // Another process has just set the GPU's one setting, and now only that is offered.
            if status == Status::ERROR_NOT_AVAILABLE {
                setting = ask()?;
                status = configure(setting);
            }
            sdk.check("configure_pc_sampling_service", status).map_err(with_remedy)?;
        }
        let (offer, interval) = setting;
        let (asked, unit, cycles) = match offer.unit {
            api::PC_SAMPLING_UNIT_TIME => (wanted.microseconds, "microseconds", gpu.clock_mhz.into()),
            _ => (wanted.cycles, "cycles", 1),
        };
        if let Some(asked) = asked.filter(|&asked| asked != interval) {
            let message = format!(
                "GPU {} does not offer a sample every {asked} {unit}, so it took one every {interval}",
                gpu.ordinal
            );
            with_emitter(|emitter| emitter.notice(NoticeKind::Warning, &message, 1));
        }
        let (period_cycles, (is_announced, dropped)) = (interval.saturating_mul(cycles), Default::default());
        self.gpus.push(Sampled { device: gpu.ordinal, buffer, period_cycles, is_announced, dropped });
        Ok(())
    }

    /// Call it as each kernel is enqueued. Says whether its samples are kept.
    pub(crate) fn choose(&self, device: u32, kernel: &Kernel, dispatch: u64, emitter: &mut Emitter) -> bool {
        let Some(gpu) = self.gpus.iter().find(|gpu| gpu.device == device) else { return false };
        if !gpu.is_announced.swap(true, Relaxed) {
            // With no clock, nothing is expected of the count: how many waves give a sample has not been measured.
            let (period_cycles, filtered) = (gpu.period_cycles, self.filter.is_some());
            emitter.emit(
                Topics::INSTRUCTIONS,
                wire::PcSampler { device, period_cycles, clock_khz: None, filtered },
            );
        }
        let Some(mut filter) = self.filter.as_ref().and_then(|filter| lock_within(filter, MAX_WAIT)) else {
            return true;
        };
        let (chooser, chosen) = &mut *filter;
        let is_chosen = chooser.takes_kernel(&kernel.symbol) && chooser.takes_launch(&kernel.symbol, emitter);
        if is_chosen && chosen.insert(dispatch) && chosen.len() > REMEMBERED_DISPATCHES {
            chosen.pop_first();
        }
        is_chosen
    }

    pub(crate) fn stop_if_too_many(&self, emitter: &mut Emitter) {
        if self.delivered_bytes.load(Relaxed) > MAX_SAMPLE_BYTES && !self.has_stopped.swap(true, Relaxed) {
            // SAFETY: it takes a plain number.
            let stopped = self.sdk.check("stop_context", unsafe { (self.api.stop_context)(self.context) });
            let message = stopped.map_or_else(
                |error| format!("PC sampling could not be stopped: {error}"),
                |()| STOPPED.into(),
            );
            emitter.notice(NoticeKind::Warning, &message, 1);
        }
    }

    /// Has the SDK deliver all that the GPUs have taken.
    pub(crate) fn drain(&self, emitter: &mut Emitter) {
        for gpu in &self.gpus {
            // SAFETY: it takes a plain number.
            if let Err(error) = self.sdk.check("flush_buffer", unsafe { (self.api.flush_buffer)(gpu.buffer) })
            {
                emitter.notice(NoticeKind::SamplesLost, &format!("PC samples may be missing: {error}"), 1);
            }
        }
        emitter.prepare();
        emitter.emit(Topics::WORK, wire::Drained { unused: 0 });
    }

    /// # Safety
    /// The headers are the SDK's, during its callback.
    unsafe fn send(&self, device: u32, headers: &[*const Header], code: &Code, emitter: &mut Emitter) {
        let (mut invalid, mut sent_code) = (0, 0);
        // SAFETY: as the caller promises. The kind says what the payload is.
        for header in headers.iter().filter_map(|header| unsafe { header.as_ref() }) {
            emitter.prepare();
            // SAFETY: each payload begins with its size.
            self.delivered_bytes
                .fetch_add(unsafe { header.payload.cast::<u64>().as_ref() }.map_or(0, |size| *size), Relaxed);
            // SAFETY: as above.
            let sample = unsafe {
                match (header.category, header.kind) {
                    (api::BUFFER_CATEGORY_PC_SAMPLING, api::PC_SAMPLING_RECORD_HOST_TRAP_V0_SAMPLE) => {
                        read(header.payload, emitter).map(trapped)
                    }
                    (api::BUFFER_CATEGORY_PC_SAMPLING, api::PC_SAMPLING_RECORD_STOCHASTIC_V0_SAMPLE) => {
                        read(header.payload, emitter).map(|sample| stochastic(sample, emitter))
                    }
                    (api::BUFFER_CATEGORY_PC_SAMPLING, api::PC_SAMPLING_RECORD_INVALID_SAMPLE) => {
                        invalid += 1;
                        None
                    }
                    (category, kind) => {
                        emitter.notice(
                            NoticeKind::Loss,
                            &format!("records of AMD's were of the unknown kind {category}.{kind}"),
                            1,
                        );
                        None
                    }
                }
            };
            let Some(sample) = sample.filter(|sample| self.keeps(sample.dispatch)) else { continue };
            if std::mem::replace(&mut sent_code, sample.code) != sample.code {
                code.send(sample.code, emitter);
            }
            emitter.emit(Topics::INSTRUCTIONS, wire::WaveSample { device, ..sample });
        }
        if invalid > 0 && self.filter.is_none() {
            let site = GpuSite { device, function: GpuSite::UNKNOWN_FUNCTION, ..GpuSite::default() };
            emitter.emit(
                Topics::INSTRUCTIONS,
                wire::PcSamples { site, count: invalid, at: now(), ..Default::default() },
            );
        }
    }

    fn keeps(&self, dispatch: u64) -> bool {
        self.filter
            .as_ref()
            .and_then(|filter| lock_within(filter, MAX_WAIT))
            .is_none_or(|filter| filter.1.contains(&dispatch))
    }
}

fn trapped(sample: &HostTrap) -> wire::WaveSample {
    wire::WaveSample {
        code: sample.pc.code_object_id,
        address: sample.pc.code_object_offset,
        correlation: sample.correlation_id.external,
        dispatch: sample.dispatch_id,
        at: sample.timestamp,
        mask: sample.exec_mask,
        ..Default::default()
    }
}

fn stochastic(sample: &Stochastic, emitter: &mut Emitter) -> wire::WaveSample {
    wire::WaveSample {
        texts: (emitter.intern(sample.stall().unwrap_or_default()), emitter.intern(sample.category())),
        code: sample.pc.code_object_id,
        address: sample.pc.code_object_offset,
        correlation: sample.correlation_id.external,
        dispatch: sample.dispatch_id,
        at: sample.timestamp,
        mask: sample.exec_mask,
        waves: Some(sample.wave_count.into()),
        device: 0,
    }
}

unsafe extern "C" fn on_samples(
    _: Handle,
    _: Handle,
    headers: *const *const Header,
    count: usize,
    device: *mut c_void,
    dropped: u64,
) {
    let Some(tracer @ Tracer { service: Service::Samples(samples), .. }) = tracer() else { return };
    // A forked child has a copy of what its parent will send.
    let Some(gpu) =
        samples.gpus.iter().find(|gpu| gpu.device as usize == device as usize && !tracer.is_forked())
    else {
        return;
    };
    with_emitter(|emitter| {
        let newly = dropped.saturating_sub(gpu.dropped.fetch_max(dropped, Relaxed));
        if newly > 0 {
            emitter.notice(
                NoticeKind::Loss,
                "PC samples were dropped by AMD's SDK; sample less often",
                newly,
            );
        }
        if !headers.is_null() {
            // SAFETY: the SDK passes that many.
            unsafe {
                samples.send(gpu.device, std::slice::from_raw_parts(headers, count), &tracer.code, emitter)
            };
        }
    });
}

/// The method, and the interval that is nearest to the one wanted.
fn pick(offers: &[Offer], wanted: PcSampler, architecture: &str) -> Result<(Offer, u64), String> {
    let methods = [
        (
            Method::Stochastic,
            (api::PC_SAMPLING_METHOD_STOCHASTIC, api::PC_SAMPLING_UNIT_CYCLES),
            wanted.cycles.unwrap_or(DEFAULT_CYCLES),
        ),
        (
            Method::HostTrap,
            (api::PC_SAMPLING_METHOD_HOST_TRAP, api::PC_SAMPLING_UNIT_TIME),
            wanted.microseconds.unwrap_or(DEFAULT_MICROSECONDS),
        ),
    ];
    let offered = |(_, how, interval): (_, _, u64)| {
        let offer = *offers.iter().find(|offer| (offer.method, offer.unit) == how)?;
        let interval = interval.min(offer.max_interval).max(offer.min_interval).max(1);
        let takes_powers = offer.flags & api::PC_SAMPLING_CONFIGURATION_FLAGS_INTERVAL_POW2 != 0;
        Some((offer, if takes_powers { 1 << interval.ilog2() } else { interval }))
    };
    let mut allowed =
        methods.into_iter().filter(|(method, ..)| wanted.method.is_none_or(|wanted| wanted == *method));
    allowed.find_map(offered).ok_or_else(|| match offers {
        [] => format!("the {architecture} offers no sampling; it needs an MI200 or later"),
        _ => {
            "that method is not offered, or another process is using the other; leave out --pc-method".into()
        }
    })
}

fn with_remedy(error: Error) -> String {
    let remedy = match error.status {
        Status::ERROR_NOT_IMPLEMENTED => {
            "; keep ROCPROFILER_PC_SAMPLING_BETA_ENABLED=1 in the program's environment"
        }
        Status::ERROR_INCOMPATIBLE_KERNEL => "; update the amdgpu driver to that of ROCm 7",
        Status::ERROR_NOT_AVAILABLE => "; it needs an MI200 or later, with no debugger attached",
        _ => "",
    };
    format!("{error}{remedy}")
}
