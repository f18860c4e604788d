//! CUPTI's callbacks for contexts, streams, modules and graph nodes.

use std::sync::{Mutex, PoisonError};

use lanescope_cupti::callback::{self, GraphData, Handle, ModuleData, ResourceData};
use lanescope_cupti::{Cupti, Device, Driver};
use lanescope_model::wire;
use lanescope_session::{Emitter, Thread, Topics};

use crate::calls;
use crate::counters::Counters;
use crate::inside_kernels::Inspector;

/// Needed whether or not a session runs, so that one which starts later finds things known.
pub(crate) const ALWAYS: [u32; 3] = [
    callback::RESOURCE_CONTEXT_CREATED,
    callback::RESOURCE_CONTEXT_DESTROY_STARTING,
    callback::RESOURCE_STREAM_DESTROY_STARTING,
];
pub(crate) const MODULES: [u32; 2] =
    [callback::RESOURCE_MODULE_LOADED, callback::RESOURCE_MODULE_UNLOAD_STARTING];
pub(crate) const GRAPH_NODES: [u32; 3] = [
    callback::RESOURCE_GRAPHNODE_CREATED,
    callback::RESOURCE_GRAPHNODE_CLONED,
    callback::RESOURCE_GRAPHNODE_DESTROY_STARTING,
];

/// The GPUs on which the process has made a context.
pub(crate) struct Devices {
    driver: Option<Driver>,
    seen: Mutex<Vec<Device>>,
}

impl Devices {
    pub(crate) fn new(driver: Option<Driver>) -> Self {
        Self { driver, seen: Mutex::default() }
    }

    pub(crate) fn count_visible(&self) -> Option<u32> {
        self.driver.as_ref()?.device_count().ok()
    }

    pub(crate) fn add_those_in_use(&self, emitter: &mut Emitter) {
        self.driver.iter().flat_map(Driver::devices_in_use).for_each(|ordinal| drop(self.add(ordinal)));
        self.describe_all(emitter);
    }

    pub(crate) fn describe_all(&self, emitter: &mut Emitter) {
        for device in self.seen.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            emitter.prepare();
            let [name, uuid, architecture] =
                [&device.name, &device.uuid, &device.architecture].map(|t| emitter.intern_str(t));
            let Device { ordinal, processors, memory_bytes, .. } = *device;
            emitter.emit(
                Topics::CONTEXT,
                wire::Device { ordinal, name, uuid, architecture, processors, memory_bytes },
            );
        }
    }

    pub(crate) fn add(&self, ordinal: u32) -> Option<Device> {
        let device = self.driver.as_ref()?.describe(ordinal);
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.iter().all(|known| known.ordinal != ordinal) {
            seen.push(device.clone());
        }
        Some(device)
    }
}

/// # Safety
/// `data` is what CUPTI passed with `id`.
pub(crate) unsafe fn on_resource(
    cupti: &Cupti,
    devices: &Devices,
    (inspector, counters): (Option<&'static Inspector>, Option<Counters>),
    id: u32,
    data: &ResourceData,
    thread: &mut Thread,
) {
    let node_id = |node: Handle| {
        let mut id = 0;
        // SAFETY: the node is null, or alive for the callback.
        let _ = unsafe { (cupti.get_graph_node_id)(node, &mut id) };
        id
    };
    // SAFETY: the graph callbacks, which alone call this, describe their resource with a `GraphData`.
    let nodes = || unsafe { data.resource_descriptor.cast::<GraphData>().as_ref() };
    // SAFETY: likewise for modules.
    let module = || unsafe { data.resource_descriptor.cast::<ModuleData>().as_ref() };
    match id {
        callback::RESOURCE_CONTEXT_CREATED => {
            let mut ordinal = 0;
            // SAFETY: the context has just been made.
            if unsafe { (cupti.get_device_id)(data.context, &mut ordinal) }.is_ok() {
                let clock_khz = devices.add(ordinal).and_then(|device| device.clock_khz);
                devices.describe_all(thread);
                // SAFETY: as above.
                inspector.inspect(|inspector| unsafe {
                    inspector.start(data.context, ordinal, clock_khz, thread)
                });
                counters
                    .inspect(|counters| counters.context_created(data.context, ordinal, clock_khz, thread));
            }
        }
        callback::RESOURCE_CONTEXT_DESTROY_STARTING => {
            calls::forget_streams();
            // SAFETY: the context is still alive.
            inspector.inspect(|inspector| unsafe { inspector.stop_context(data.context, thread) });
            counters.inspect(|counters| counters.stop(Some(data.context), thread));
            thread.emit(Topics::WORK, wire::ContextDestroyed { unused: 0, context: data.context as u64 });
        }
        callback::RESOURCE_STREAM_DESTROY_STARTING => calls::forget_streams(),
        callback::RESOURCE_MODULE_LOADED if let Some((inspector, module)) = inspector.zip(module()) => {
            // SAFETY: it is that callback's.
            unsafe { inspector.load(data.context, module, thread) }
        }
        callback::RESOURCE_MODULE_UNLOAD_STARTING
            if let Some((inspector, module)) = inspector.zip(module()) =>
        {
            // SAFETY: likewise.
            unsafe { inspector.unload(data.context, module, thread) }
        }
        callback::RESOURCE_GRAPHNODE_CREATED => {
            thread.call_scratch = nodes().map_or(0, |graph| node_id(graph.node))
        }
        callback::RESOURCE_GRAPHNODE_CLONED if let Some(graph) = nodes() => {
            let (node, original) = (node_id(graph.node), node_id(graph.original_node));
            thread.emit(Topics::WORK, wire::NodeCloned { unused: 0, node, original });
        }
        callback::RESOURCE_GRAPHNODE_DESTROY_STARTING if let Some(graph) = nodes() => {
            thread.emit(Topics::WORK, wire::NodeDestroyed { unused: 0, node: node_id(graph.node) });
        }
        _ => {}
    }
}
