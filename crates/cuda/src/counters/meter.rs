//! Reads counters around one launch at a time, in one context.

use std::ptr::null_mut;

use lanescope_cupti::callback::Handle;
use lanescope_cupti::host::{Config, Host, TYPE_RANGE_PROFILER};
use lanescope_cupti::profiler::Buffer;
use lanescope_cupti::range_profiler::{self as api, RangeProfiler};
use lanescope_cupti::{Cupti, Error};

/// Only one is wanted. Room for more lets us see that another kernel came into the measurement.
const RANGES: usize = 4;

pub(super) struct Meter {
    cupti: &'static Cupti,
    api: &'static RangeProfiler,
    context: Handle,
    /// Null until the first reading.
    object: Handle,
    /// One for each group of counters.
    configs: Vec<Config<'static>>,
    /// The memory that readings are decoded into.
    data: Vec<u8>,
    /// The group that `object` and `data` serve. An object gives no values for any but its first.
    made_for: Option<usize>,
}

// SAFETY: CUPTI's object belongs to no one thread.
unsafe impl Send for Meter {}

impl Meter {
    /// # Safety
    /// `context` is alive, and on that GPU.
    pub(super) unsafe fn new(
        (host, api): (&'static Host, &'static RangeProfiler),
        (context, device): (Handle, u32),
        groups: &[Vec<String>],
    ) -> Result<Self, Error> {
        let (cupti, chip) = (host.cupti, host.profiler.chip(host.cupti, device)?);
        // SAFETY: as the caller promises, and the names last as long as their configuration.
        unsafe {
            let availability =
                cupti.availability(host.profiler.get_availability, context).unwrap_or_default();
            let configure =
                |names: &Vec<String>| host.chip(chip, TYPE_RANGE_PROFILER, &availability)?.configure(names);
            let configs: Vec<_> = groups.iter().map(configure).collect::<Result<_, _>>()?;
            Ok(Self { cupti, api, context, object: null_mut(), configs, data: Vec::new(), made_for: None })
        }
    }

    pub(super) fn config(&self, group: usize) -> &Config<'static> {
        &self.configs[group]
    }

    fn enable(&mut self, group: usize) -> Result<(), Error> {
        self.disable();
        let (cupti, api, wanted) =
            (self.cupti, self.api, api::Enable { context: self.context, object: null_mut() });
        // SAFETY: a meter is dropped before its context, and the names outlast the object.
        unsafe {
            self.object = cupti.call("cuptiRangeProfilerEnable", api.enable, wanted)?.object;
            let names = self.configs[group].names_for(self.object);
            let unknown = api::DataSize { names, ranges: RANGES, nodes: RANGES as u32, size: 0 };
            let size = cupti.call("cuptiRangeProfilerGetCounterDataSize", api.get_data_size, unknown)?.size;
            self.data = vec![0; size];
        }
        self.made_for = Some(group);
        Ok(())
    }

    fn disable(&mut self) {
        let object = std::mem::replace(&mut self.object, null_mut());
        self.made_for = None;
        if !object.is_null() {
            // SAFETY: the object is alive, and is not used again.
            let _ = unsafe { self.cupti.call("cuptiRangeProfilerDisable", self.api.disable, object) };
        }
    }

    pub(super) fn start(&mut self, group: usize) -> Result<(), Error> {
        if self.made_for != Some(group) {
            self.enable(group)?;
        }
        let (cupti, api, object, config, data) =
            (self.cupti, self.api, self.object, &self.configs[group], &mut self.data);
        // SAFETY: the object is alive, and it is given both images anew before it uses them.
        unsafe {
            cupti.call(
                "cuptiRangeProfilerCounterDataImageInitialize",
                api.initialize_data,
                Buffer::new(object, data),
            )?;
            let settings = api::SetConfig {
                object,
                config_size: config.image.len(),
                config: config.image.as_ptr(),
                data_size: data.len(),
                data: data.as_mut_ptr(),
                // A group of one pass is not replayed. In a user's range, counters that patch the code have no value.
                range: api::AUTO_RANGE,
                replay: api::KERNEL_REPLAY,
                ranges_per_pass: RANGES,
                levels: 1,
                least_level: 1,
                padding: 0,
                pass: 0,
                target_level: 1,
            };
            cupti.call("cuptiRangeProfilerSetConfig", api.set_config, settings)?;
            cupti.call("cuptiRangeProfilerStart", api.start, object)?;
        }
        Ok(())
    }

    /// `None` unless exactly one kernel was measured.
    pub(super) fn stop(&mut self, group: usize) -> Result<Option<Vec<f64>>, Error> {
        let (cupti, api, object) = (self.cupti, self.api, self.object);
        // SAFETY: the object is alive, and decodes into the image that `start` gave it.
        unsafe {
            cupti.call(
                "cuptiRangeProfilerStop",
                api.stop,
                api::Stop { object, pass: 0, target_level: 0, has_all_passes: 0 },
            )?;
            let dropped = cupti
                .call("cuptiRangeProfilerDecodeData", api.decode, api::Decode { object, dropped: 0 })?
                .dropped;
            let (config, data) = (&self.configs[group], &self.data);
            let unknown = api::DataInfo { data: data.as_ptr(), size: data.len(), ranges: 0 };
            let ranges =
                cupti.call("cuptiRangeProfilerGetCounterDataInfo", api.get_data_info, unknown)?.ranges;
            (ranges == 1 && dropped == 0).then(|| config.evaluate(data, 0)).transpose()
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.disable();
    }
}
