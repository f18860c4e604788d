//! Our structs and numbers against NVIDIA's own headers and library, for each version of CUDA.

use std::mem::offset_of;

use lanescope_cuda::roles::{Place, signature};
use lanescope_cupti::profiler::{self, Params};
use lanescope_cupti::{
    Cupti, Driver, Functions, Library, Status, Waiting, activity, callback, host, pc_sampling, pm_sampling,
    range_profiler, sanitizer, sass_metrics,
};
use lanescope_model::rows::Role;
use lanescope_testkit::{CUDA_VERSIONS, Cuda, fields, numbers};

const HEADERS: [&str; 1] = ["cupti.h"];

/// The structs that each version gives for a kernel, copy, peer copy, memset and graph.
fn record_types(version: &str) -> [(u32, String); 5] {
    use activity::*;
    let names = match version {
        "12.0" => ["Kernel9", "Memcpy5", "MemcpyPtoP4", "Memset4", "GraphTrace"],
        "12.9" => ["Kernel9", "Memcpy6", "MemcpyPtoP4", "Memset4", "GraphTrace2"],
        "13.0" => ["Kernel10", "Memcpy6", "MemcpyPtoP4", "Memset4", "GraphTrace2"],
        _ => ["Kernel13", "Memcpy7", "MemcpyPtoP5", "Memset5", "GraphTrace2"],
    };
    let kinds = [KIND_CONCURRENT_KERNEL, KIND_MEMCPY, KIND_MEMCPY2, KIND_MEMSET, KIND_GRAPH_TRACE];
    std::array::from_fn(|index| (kinds[index], format!("CUpti_Activity{}", names[index])))
}

fn for_each_version(check: impl Fn(&str, &Cuda)) {
    CUDA_VERSIONS
        .into_iter()
        .filter_map(|version| Some((version, Cuda::find(version)?)))
        .for_each(|(v, cuda)| check(v, &cuda));
}

fn open(cuda: &Cuda) -> Cupti {
    Cupti::bind(&Library::open(&cuda.file(&["lib/libcupti.so.12", "lib/libcupti.so.13"])).unwrap()).unwrap()
}

#[test]
#[rustfmt::skip]
fn each_field_that_we_read_is_where_the_headers_put_it() {
    for_each_version(|version, cuda| {
        let [kernel, copy, peer, memset, graph] = record_types(version).map(|(_, name)| name);
        let mut values = Vec::new();
        fields!(values, activity::Kernel, kernel, kind = "kind", registers_per_thread = "registersPerThread",
            start = "start", end = "end", device_id = "deviceId", stream_id = "streamId", grid = "gridX" * 3,
            block = "blockX" * 3, static_shared_memory = "staticSharedMemory", dynamic_shared_memory = "dynamicSharedMemory",
            local_memory_per_thread = "localMemoryPerThread", correlation_id = "correlationId", name = "name",
            graph_node_id = "graphNodeId", graph_id = "graphId", cluster = "clusterX" * 3);
        fields!(values, activity::Memcpy, copy, head.copy_kind = "copyKind", head.src_kind = "srcKind",
            head.dst_kind = "dstKind", head.bytes = "bytes", head.start = "start", head.end = "end", device_id = "deviceId",
            stream_id = "streamId", correlation_id = "correlationId", graph_node_id = "graphNodeId", graph_id = "graphId");
        fields!(values, activity::MemcpyPeer, peer, head.copy_kind = "copyKind", head.src_kind = "srcKind",
            head.dst_kind = "dstKind", head.bytes = "bytes", head.start = "start", head.end = "end", device_id = "deviceId",
            stream_id = "streamId", correlation_id = "correlationId", graph_node_id = "graphNodeId", graph_id = "graphId");
        fields!(values, activity::Memset, memset, bytes = "bytes", start = "start", end = "end", device_id = "deviceId",
            stream_id = "streamId", correlation_id = "correlationId", graph_node_id = "graphNodeId", graph_id = "graphId");
        fields!(values, activity::GraphTrace, graph, correlation_id = "correlationId", start = "start", end = "end",
            device_id = "deviceId", graph_id = "graphId", stream_id = "streamId");
        fields!(values, callback::CallbackData, "CUpti_CallbackData", callback_site = "callbackSite",
            function_name = "functionName", function_params = "functionParams", function_return_value = "functionReturnValue",
            symbol_name = "symbolName", context = "context", correlation_data = "correlationData", correlation_id = "correlationId");
        fields!(values, callback::ResourceData, "CUpti_ResourceData", context = "context", resource_descriptor = "resourceDescriptor");
        fields!(values, callback::GraphData, "CUpti_GraphData", node = "node", original_node = "originalNode");
        fields!(values, callback::AllocationProperties, "CUmemAllocationProp", location_type = "location.type", location_id = "location.id");
        fields!(values, callback::MemCreate, "cuMemCreate_params", handle = "handle", size = "size", prop = "prop");
        for call in ["cuMemAlloc_v2", "cuMemAllocAsync", "cuMemAllocAsync_ptsz", "cuMemAllocFromPoolAsync", "cuMemAllocManaged"] {
            fields!(values, callback::MemAlloc, format!("{call}_params"), result = "dptr", size = "bytesize");
        }
        for call in ["cuMemAllocHost_v2_params", "cuMemHostAlloc_params"] {
            fields!(values, callback::MemAlloc, call, result = "pp", size = "bytesize");
        }
        fields!(values, callback::MemAllocPitch, "cuMemAllocPitch_v2_params", result = "dptr", pitch = "pPitch", height = "Height");
        fields!(values, callback::MemSpan, "cuMemHostRegister_v2_params", address = "p", size = "bytesize");
        for (call, first) in [("cuMemFree_v2", "dptr"), ("cuMemFreeAsync", "dptr"), ("cuMemFreeHost", "p"),
            ("cuMemHostUnregister", "p"), ("cuMemRelease", "handle"), ("cuMemRetainAllocationHandle", "handle")] {
            values.push((format!("offsetof({call}_params, {first})"), 0));
        }
        fields!(values, callback::MemMap, "cuMemMap_params", ptr = "ptr", handle = "handle");
        fields!(values, callback::MemSpan, "cuMemUnmap_params", address = "ptr", size = "size");
        if version != "12.0" {
            fields!(values, callback::StateData, "CUpti_StateData", message = "notification.message");
        }
        cuda.assert_values(&HEADERS, &values);
    });
}

#[test]
#[rustfmt::skip]
fn samples_and_counts_of_lanes_are_laid_out_as_the_headers_say() {
    use pc_sampling as pc;
    use sass_metrics as sass;
    for_each_version(|version, cuda| {
        if version == "12.0" {
            return;
        }
        let mut values = [
            numbers!(pc, "CUPTI_PC_SAMPLING_": COLLECTION_MODE_CONTINUOUS COLLECTION_MODE_KERNEL_SERIALIZED),
            numbers!(pc, "CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_": SAMPLING_PERIOD STALL_REASON HARDWARE_BUFFER_SIZE
                COLLECTION_MODE SAMPLING_DATA_BUFFER WORKER_THREAD_PERIODIC_SLEEP_SPAN),
            numbers!(pc, "CUPTI_": STALL_REASON_STRING_SIZE),
        ].concat();
        fields!(values, callback::ModuleData, "CUpti_ModuleResourceData", id = "moduleId", cubin_size = "cubinSize", cubin = "pCubin");
        fields!(values, pc::CubinCrc, "CUpti_GetCubinCrcParams", cubin_size = "cubinSize", cubin = "cubin", crc = "cubinCrc");
        fields!(values, pc::Params<pc::Reasons>, "CUpti_PCSamplingGetStallReasonsParams", context = "ctx",
            rest.count = "numStallReasons", rest.indexes = "stallReasonIndex", rest.names = "stallReasons");
        fields!(values, pc::Params<pc::Attributes>, "CUpti_PCSamplingConfigurationInfoParams", rest.count = "numAttributes",
            rest.attributes = "pPCSamplingConfigurationInfo");
        fields!(values, pc::Attribute, "CUpti_PCSamplingConfigurationInfo", kind = "attributeType", value = "attributeData");
        fields!(values, pc::ReasonCount, "CUpti_PCSamplingStallReason", index = "pcSamplingStallReasonIndex", samples = "samples");
        fields!(values, pc::Record, "CUpti_PCSamplingPCData", cubin_crc = "cubinCrc", offset = "pcOffset", function_name = "functionName",
            reason_count = "stallReasonCount", reasons = "stallReason", correlation_id = "correlationId");
        fields!(values, pc::Data, "CUpti_PCSamplingData", capacity = "collectNumPcs", total_samples = "totalSamples",
            dropped_samples = "droppedSamples", record_count = "totalNumPcs", remaining_records = "remainingNumPcs", records = "pPcData",
            non_user_samples = "nonUsrKernelsTotalSamples", hardware_buffer_full = "hardwareBufferFull");
        fields!(values, Params<sass::Properties>, "CUpti_SassMetrics_GetProperties_Params", rest.chip_name = "pChipName",
            rest.metric_name = "pMetricName", rest.id = "metric.metricId");
        fields!(values, Params<sass::Flush>, "CUpti_SassMetricsFlushData_Params", rest.sizes.context = "ctx",
            rest.sizes.records = "numOfPatchedInstructionRecords", rest.sizes.instances = "numOfInstances", rest.records = "pMetricsData");
        fields!(values, Params<sass::Record>, "CUpti_SassMetrics_Data", rest.cubin_crc = "cubinCrc",
            rest.function_name = "functionName", rest.offset = "pcOffset", rest.values = "pInstanceValues");
        fields!(values, sass::Value, "CUpti_SassMetrics_InstanceValue", id = "metricId", value = "value");

        fn sass_size<T>() -> usize {
            offset_of!(Params<T>, rest) + size_of::<T>()
        }
        let sizes = [
            ("sizeof(CUpti_PCSamplingPCData)", size_of::<pc::Record>()),
            ("sizeof(CUpti_PCSamplingData)", size_of::<pc::Data>()),
            ("sizeof(CUpti_PCSamplingConfigurationInfo)", size_of::<pc::Attribute>()),
            ("sizeof(CUpti_SassMetrics_Data)", size_of::<Params<sass::Record>>()),
            ("sizeof(CUpti_SassMetrics_Config)", size_of::<sass::Config>()),
            ("CUpti_GetCubinCrcParamsSize", size_of::<pc::CubinCrc>()),
            ("CUpti_PCSamplingEnableParamsSize", size_of::<pc::Params<()>>()),
            ("CUpti_PCSamplingDisableParamsSize", size_of::<pc::Params<()>>()),
            ("CUpti_PCSamplingGetNumStallReasonsParamsSize", size_of::<pc::Params<usize>>()),
            ("CUpti_PCSamplingGetStallReasonsParamsSize", size_of::<pc::Params<pc::Reasons>>()),
            ("CUpti_PCSamplingConfigurationInfoParamsSize", size_of::<pc::Params<pc::Attributes>>()),
            ("CUpti_PCSamplingGetDataParamsSize", size_of::<pc::Params<usize>>()),
            ("CUpti_Profiler_Initialize_Params_STRUCT_SIZE", sass_size::<()>()),
            ("CUpti_Device_GetChipName_Params_STRUCT_SIZE", sass_size::<profiler::ChipName>()),
            ("CUpti_SassMetrics_GetProperties_Params_STRUCT_SIZE", sass_size::<sass::Properties>()),
            ("CUpti_SassMetricsSetConfig_Params_STRUCT_SIZE", sass_size::<sass::Configs>()),
            ("CUpti_SassMetricsUnsetConfig_Params_STRUCT_SIZE", sass_size::<u32>()),
            ("CUpti_SassMetricsEnable_Params_STRUCT_SIZE", sass_size::<sass::Enable>()),
            ("CUpti_SassMetricsDisable_Params_STRUCT_SIZE", sass_size::<sass::Disable>()),
            ("CUpti_SassMetricsGetDataProperties_Params_STRUCT_SIZE", sass_size::<sass::Sizes>()),
            ("CUpti_SassMetricsFlushData_Params_STRUCT_SIZE", sass_size::<sass::Sizes>()),
        ];
        values.extend(sizes.map(|(name, size)| (name.into(), size)));
        let headers = ["cupti.h", "cupti_pcsampling.h", "cupti_profiler_target.h", "cupti_sass_metrics.h", "cupti_target.h"];
        cuda.assert_values(&headers, &values);
        let library = Library::open(&open(cuda).path()).unwrap();
        assert_eq!([pc::PcSampling::bind(&library).err(), sass::SassMetrics::bind(&library).err()], [None, None]);
    });
}

/// A call's arguments: their size, and each field's place. Packed structs allow no references to fields.
macro_rules! arguments {
    ($values:ident, $prefix:literal: $($c:literal $rust:ty { $($($field:ident).+ = $c_field:literal),* })*) => {$(
        let c = concat!($prefix, $c, "_Params");
        $values.push((format!("{c}_STRUCT_SIZE"), offset_of!(Params<$rust>, rest) + size_of::<$rust>()));
        $($values.push((format!("offsetof({c}, {})", $c_field), offset_of!(Params<$rust>, rest.$($field).+)));)*
    )*};
}

#[test]
#[rustfmt::skip]
fn counters_are_laid_out_as_the_headers_say() {
    use callback::{Handle, LaunchShape};
    use profiler::Buffer;
    use {pm_sampling as pm, range_profiler as range};
    for_each_version(|version, cuda| {
        if version == "12.0" {
            return;
        }
        let mut values = [
            numbers!(host, "CUPTI_PROFILER_": TYPE_RANGE_PROFILER TYPE_PM_SAMPLING),
            numbers!(pm, "CUPTI_PM_SAMPLING_": TRIGGER_MODE_GPU_SYSCLK_INTERVAL TRIGGER_MODE_GPU_TIME_INTERVAL
                DECODE_STOP_REASON_COUNTER_DATA_FULL HARDWARE_BUFFER_APPEND_MODE_KEEP_OLDEST),
            numbers!(Functions, "CU_FUNC_ATTRIBUTE_": SHARED_SIZE_BYTES NUM_REGS),
        ].concat();
        values.extend([("CUPTI_AutoRange", range::AUTO_RANGE), ("CUPTI_KernelReplay", range::KERNEL_REPLAY),
            ("CUPTI_METRIC_TYPE__COUNT", host::METRIC_TYPE_COUNT), ("offsetof(cuLaunchKernelEx_params, f)", 8),
        ].map(|(name, value)| (name.into(), value as usize)));
        fields!(values, LaunchShape, "CUlaunchConfig", grid = "gridDimX" * 3, block = "blockDimX" * 3, shared_bytes = "sharedMemBytes");
        for call in ["cuLaunchKernel_params", "cuLaunchCooperativeKernel_params"] {
            let shape = [("gridDimX", offset_of!(LaunchShape, grid)), ("blockDimX", offset_of!(LaunchShape, block)), ("sharedMemBytes", offset_of!(LaunchShape, shared_bytes))];
            values.extend(shape.map(|(field, offset)| (format!("offsetof({call}, {field})"), 8 + offset)));
        }
        arguments!(values, "CUpti_Profiler_":
            "GetCounterAvailability" Buffer { owner = "ctx", size = "counterAvailabilityImageSize", bytes = "pCounterAvailabilityImage" }
            "Host_GetSupportedChips" host::List { count = "numChips", texts = "ppChipNames" }
            "Host_Initialize" host::Initialize { profiler = "profilerType", chip = "pChipName", availability = "pCounterAvailabilityImage", object = "pHostObject" }
            "Host_Deinitialize" Handle {}
            "Host_GetBaseMetrics" host::BaseNames { kind = "metricType", names = "ppMetricNames", count = "numMetrics" }
            "Host_GetSubMetrics" host::Suffixes { kind = "metricType", name = "pMetricName", list.count = "numOfSubmetrics", list.texts = "ppSubMetrics" }
            "Host_GetMetricProperties" host::Properties { name = "pMetricName", about = "pDescription", unit = "pDimUnit", kind = "metricType" }
            "Host_ConfigAddMetrics" host::Names { names = "ppMetricNames", count = "numMetrics" }
            "Host_GetConfigImageSize" host::ImageSize { size = "configImageSize" }
            "Host_GetConfigImage" Buffer { size = "configImageSize", bytes = "pConfigImage" }
            "Host_GetNumOfPasses" host::Passes { size = "configImageSize", image = "pConfigImage", count = "numOfPasses" }
            "Host_EvaluateToGpuValues" host::Evaluate { data = "pCounterDataImage", size = "counterDataImageSize", index = "rangeIndex",
                names = "ppMetricNames", count = "numMetrics", values = "pMetricValues" });
        arguments!(values, "CUpti_RangeProfiler_":
            "Enable" range::Enable { context = "ctx", object = "pRangeProfilerObject" }
            "Disable" Handle {} "Start" Handle {} "PopRange" Handle {}
            "GetCounterDataSize" range::DataSize { names.names = "pMetricNames", names.count = "numMetrics", ranges = "maxNumOfRanges",
                nodes = "maxNumRangeTreeNodes", size = "counterDataSize" }
            "CounterDataImage_Initialize" Buffer { size = "counterDataSize", bytes = "pCounterData" }
            "SetConfig" range::SetConfig { config_size = "configSize", config = "pConfig", data_size = "counterDataImageSize", data = "pCounterDataImage",
                range = "range", replay = "replayMode", ranges_per_pass = "maxRangesPerPass", levels = "numNestingLevels",
                least_level = "minNestingLevel", pass = "passIndex", target_level = "targetNestingLevel" }
            "Stop" range::Stop { has_all_passes = "isAllPassSubmitted" }
            "DecodeData" range::Decode { dropped = "numOfRangeDropped" }
            "GetCounterDataInfo" range::DataInfo { data = "pCounterDataImage", size = "counterDataImageSize", ranges = "numTotalRanges" });
        arguments!(values, "CUpti_PmSampling_":
            "GetCounterAvailability" Buffer { owner = "deviceIndex", size = "counterAvailabilityImageSize", bytes = "pCounterAvailabilityImage" }
            "Enable" pm::Enable { device = "deviceIndex", object = "pPmSamplingObject" }
            "Disable" Handle {} "Start" Handle {} "Stop" Handle {}
            "SetConfig" pm::SetConfig { config_size = "configSize", config = "pConfig", buffer_bytes = "hardwareBufferSize",
                interval = "samplingInterval", trigger = "triggerMode", append_mode = "hwBufferAppendMode" }
            "GetCounterDataSize" pm::DataSize { names.names = "pMetricNames", names.count = "numMetrics", samples = "maxSamples", size = "counterDataSize" }
            "CounterDataImage_Initialize" Buffer { size = "counterDataSize", bytes = "pCounterData" }
            "DecodeData" pm::Decode { data = "pCounterDataImage", size = "counterDataImageSize", stop_reason = "decodeStopReason", overflow = "overflow" }
            "GetCounterDataInfo" pm::DataInfo { data = "pCounterDataImage", size = "counterDataImageSize", completed = "numCompletedSamples" }
            "CounterData_GetSampleInfo" pm::SampleInfo { data = "pCounterDataImage", size = "counterDataImageSize", index = "sampleIndex",
                start = "startTimestamp", end = "endTimestamp" });
        // Later versions add fields at the end, and know an older caller by its size.
        if version == "13.5" {
            values.iter_mut().filter(|(name, _)| name.ends_with("_STRUCT_SIZE")).for_each(|(name, size)| (*name, *size) = (format!("{name} >= {size}"), 1));
        }
        cuda.assert_values(&["cupti.h", "cupti_pmsampling.h", "cupti_profiler_host.h", "cupti_range_profiler.h"], &values);
        let (cupti, library) = (open(cuda), Library::open(&open(cuda).path()).unwrap());
        assert_eq!([host::Host::new(&cupti).err(), pm::PmSampling::bind(&library).err(), range::RangeProfiler::bind(&library).err()], [None, None, None]);
    });
}

#[test]
fn each_number_is_the_headers() {
    for_each_version(|version, cuda| {
        let mut values = [
            numbers!(activity, "CUPTI_ACTIVITY_": KIND_MEMCPY KIND_MEMSET KIND_KERNEL KIND_CONCURRENT_KERNEL KIND_MEMCPY2
                KIND_GRAPH_TRACE ATTR_ZEROED_OUT_ACTIVITY_BUFFER FLAG_FLUSH_FORCED MEMCPY_KIND_HTOD MEMCPY_KIND_DTOH
                MEMCPY_KIND_HTOA MEMCPY_KIND_ATOH MEMCPY_KIND_ATOA MEMCPY_KIND_ATOD MEMCPY_KIND_DTOA MEMCPY_KIND_DTOD
                MEMCPY_KIND_HTOH MEMCPY_KIND_PTOP MEMORY_KIND_PAGEABLE MEMORY_KIND_PINNED MEMORY_KIND_DEVICE MEMORY_KIND_ARRAY
                MEMORY_KIND_MANAGED MEMORY_KIND_DEVICE_STATIC MEMORY_KIND_MANAGED_STATIC),
            numbers!(callback, "CUPTI_CB_": DOMAIN_DRIVER_API DOMAIN_RUNTIME_API DOMAIN_RESOURCE),
            numbers!(callback, "CUPTI_CBID_": RESOURCE_CONTEXT_CREATED RESOURCE_CONTEXT_DESTROY_STARTING
                RESOURCE_STREAM_DESTROY_STARTING RESOURCE_GRAPHNODE_CREATED RESOURCE_GRAPHNODE_DESTROY_STARTING
                RESOURCE_GRAPHNODE_CLONED RESOURCE_MODULE_LOADED RESOURCE_MODULE_UNLOAD_STARTING),
            numbers!(Waiting, "CU_STREAM_": CAPTURE_MODE_RELAXED),
            numbers!(callback, "CUPTI_": API_ENTER),
            numbers!(callback, "CU_MEM_": LOCATION_TYPE_DEVICE),
            numbers!(Driver, "CU_DEVICE_ATTRIBUTE_": CLOCK_RATE MULTIPROCESSOR_COUNT COMPUTE_CAPABILITY_MAJOR COMPUTE_CAPABILITY_MINOR),
        ]
        .concat();
        for (name, status) in [
            ("OUT_OF_MEMORY", Status::OUT_OF_MEMORY),
            ("NOT_INITIALIZED", Status::NOT_INITIALIZED),
            ("INSUFFICIENT_PRIVILEGES", Status::INSUFFICIENT_PRIVILEGES),
            ("MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED", Status::MULTIPLE_SUBSCRIBERS),
        ] {
            values.push((format!("CUPTI_ERROR_{name}"), status.0 as usize));
        }
        if version != "12.0" {
            values.extend(numbers!(activity, "CUPTI_ACTIVITY_": ATTR_PER_THREAD_ACTIVITY_BUFFER));
            values.extend(
                [
                    numbers!(callback, "CUPTI_CB_": DOMAIN_STATE),
                    numbers!(callback, "CUPTI_CBID_": STATE_FATAL_ERROR),
                ]
                .concat(),
            );
        }
        cuda.assert_values(&HEADERS, &values);
    });
}

#[test]
fn the_sizes_that_we_learn_from_the_library_are_the_headers() {
    for_each_version(|version, cuda| {
        // This version's library answers nothing without a driver.
        if version == "13.5" {
            return;
        }
        let cupti = open(cuda);
        let sizes = record_types(version)
            .map(|(kind, name)| (format!("sizeof({name})"), cupti.record_size(kind).unwrap()));
        cuda.assert_values(&HEADERS, &sizes);
    });
}

#[test]
fn every_driver_call_has_its_stream_and_event_where_we_look() {
    for_each_version(|_, cuda| {
        let header = std::fs::read_to_string(cuda.file(&["include/cupti_driver_cbid.h"])).unwrap();
        let names: Vec<_> = header
            .split_whitespace()
            .filter_map(|word| word.strip_prefix("CUPTI_DRIVER_TRACE_CBID_"))
            .collect();
        let mut values = Vec::new();
        for name in &names {
            for (place, field) in [(signature(name).stream, "hStream"), (signature(name).event, "hEvent")] {
                match place {
                    Place::Nowhere => {}
                    Place::At(offset) => {
                        values.push((format!("offsetof({name}_params, {field})"), offset.into()))
                    }
                    Place::InConfig(offset) => values.extend([
                        (format!("offsetof({name}_params, config)"), 0),
                        (format!("offsetof(CUlaunchConfig, {field})"), offset.into()),
                    ]),
                }
            }
        }
        assert!(values.len() > 20, "{names:?}");
        cuda.assert_values(&HEADERS, &values);

        // A way to launch that a new version adds would leave kernels without launches.
        let is_missed = |name: &&&str| name.starts_with("cuLaunch") && signature(name).role == Role::Other;
        let missed: Vec<_> =
            names.iter().filter(is_missed).filter(|name| !name.contains("HostFunc")).collect();
        assert!(missed.is_empty(), "{missed:?}");
    });
}

#[test]
#[rustfmt::skip]
fn the_sanitizer_api_is_as_its_headers_and_library_have_it() {
    let Some(cuda) = Cuda::find("compiler") else { return };
    let mut values = numbers!(sanitizer, "SANITIZER_": CB_DOMAIN_RESOURCE CB_DOMAIN_LAUNCH CB_DOMAIN_GRAPHS
        CBID_RESOURCE_CONTEXT_CREATION_FINISHED CBID_RESOURCE_CONTEXT_DESTROY_STARTING CBID_RESOURCE_MODULE_LOADED
        CBID_RESOURCE_MODULE_UNLOAD_STARTING CBID_LAUNCH_BEGIN CBID_LAUNCH_END CBID_GRAPHS_LAUNCH_BEGIN
        CBID_GRAPHS_NODE_LAUNCH_BEGIN
        INSTRUCTION_BLOCK_ENTER INSTRUCTION_BLOCK_EXIT INSTRUCTION_GLOBAL_MEMORY_ACCESS INSTRUCTION_SHARED_MEMORY_ACCESS
        INSTRUCTION_LOCAL_MEMORY_ACCESS INSTRUCTION_BARRIER INSTRUCTION_CALL INSTRUCTION_RET INSTRUCTION_MEMCPY_ASYNC
        INSTRUCTION_MATRIX_MEMORY_ACCESS);
    fields!(values, sanitizer::ContextData, "Sanitizer_ResourceContextData", context = "context", device = "device");
    fields!(values, sanitizer::ModuleData, "Sanitizer_ResourceModuleData", context = "context", module = "module",
        cubin_size = "cubinSize", cubin = "pCubin");
    fields!(values, sanitizer::LaunchData, "Sanitizer_LaunchData", context = "context", stream = "hStream", module = "module",
        function = "function", symbol = "functionName", grid = "gridDim_x" * 3, block = "blockDim_x" * 3, launch = "hLaunch",
        device = "device");
    fields!(values, sanitizer::NodeLaunchData, "Sanitizer_GraphNodeLaunchData", kind = "nodeType");
    // Ours lacks the last fields, so their sizes differ.
    let launch = std::mem::offset_of!(sanitizer::NodeLaunchData, launch);
    values.push(("offsetof(Sanitizer_GraphNodeLaunchData, launchData)".into(), launch));
    cuda.assert_values(&["sanitizer.h"], &values);

    let library = Library::open(&cuda.file(&["lib/libsanitizer-public.so"])).unwrap();
    let error = sanitizer::Sanitizer::bind(&library).unwrap().check("a call", Status(1)).unwrap_err();
    assert_eq!(error, "a call gave One or more of the parameters is invalid (1)");
}
