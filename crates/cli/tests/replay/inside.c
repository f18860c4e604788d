/* Plays what CUPTI gave for `divergent` on an H100: its PC samples, continuous or serialized, and its counts of lanes.
 * The launches around them are made up, with the kernels' real times.
 *
 * Usage: play REPS [kill]. It reads divergent.cubin and the unpacked captures from the current folder.
 * STAND_IN may name a fault, or another way for the samples to come:
 *   polled     while the program runs, and a few records at a time; in the capture they came at the end
 *   overflow   the GPU's buffer fills
 *   dropped    the GPU drops 1000 samples
 *   forbidden  the user may not profile
 *   reloading  between the repetitions, the module is replaced by one of two builds in turn
 *   capturing  before them, a launch is captured, another fails, and a module is unloaded during the capture
 *   threads    another thread launches `chase` at the same time
 *   started    the ranges are started and stopped, not pushed and popped
 *   backward   in each range, autograd's thread launches `chase` too, and so does some other thread
 *   nccl       `fma_stream` has the name of a kernel that waits for other GPUs
 */
#define play play_calls
#include "stand_in.c"
#undef play

#include <cupti_pcsampling.h>
#include <cupti_profiler_target.h>
#include <cupti_sass_metrics.h>
#include <cupti_target.h>

#include "context.h"

enum { CRC = 0x515fa27e, MAX_REASONS = 64, PAGE = 50 };
static pthread_t program;
static pthread_mutex_t data_lock = PTHREAD_MUTEX_INITIALIZER;
/* The first is the real one. The second differs in a byte of padding. */
static char cubins[2][1 << 16];
static size_t cubin_bytes;
static int build;

static struct { const char *name; uint64_t ns; int blocks, unread; } kernels[] = {
    {"init", 165407, 262144}, {"chase", 1950717, 1024}, {"fma_stream", 392646, 262144}};

static const char *symbol_of(int kernel) { return kernel == 2 && fault("nccl") ? "ncclDevKernel" : kernels[kernel].name; }

static int kernel_named(const char *name) {
    int i = 0;
    while (strcmp(kernels[i].name, name)) i++;
    return i;
}

CUptiResult cuptiGetCubinCrc(CUpti_GetCubinCrcParams *p) {
    MUST(p->size == CUpti_GetCubinCrcParamsSize && p->cubinSize == cubin_bytes);
    return p->cubinCrc = CRC + !!memcmp(p->cubin, cubins[0], cubin_bytes), CUPTI_SUCCESS;
}

/* ---- PC sampling ---- */

static CUpti_PCSamplingData *configured;
static int is_serialized, reason_count;
static struct { uint32_t index; char name[CUPTI_STALL_REASON_STRING_SIZE]; } reasons[MAX_REASONS];
/* The capture, and the lines of it that are ready to be read. */
static char *sample_lines[MAX];
static _Atomic int next_line, ready_lines, reads;

static void read_samples(const char *path) {
    FILE *file = fopen(path, "r");
    char *line = NULL;
    reason_count = 0;
    for (size_t size = 0, count = 0; getline(&line, &size, file) > 0;)
        if (sscanf(line, "reason %u %127s", &reasons[reason_count].index, reasons[reason_count].name) == 2) reason_count++;
        else sample_lines[count++] = strdup(line);
}

/* Makes the capture's next batch ready. */
static void release_samples(void) {
    pthread_mutex_lock(&data_lock);
    do ready_lines++;
    while (sample_lines[ready_lines] && sample_lines[ready_lines][0] != '#');
    pthread_mutex_unlock(&data_lock);
}

static void fill(CUpti_PCSamplingData *data, size_t most) {
    MUST(data->size == sizeof *data && data->collectNumPcs >= PAGE);
    pthread_mutex_lock(&data_lock);
    data->totalNumPcs = data->totalSamples = data->droppedSamples = data->nonUsrKernelsTotalSamples = 0;
    for (; next_line < ready_lines && data->totalNumPcs < most; next_line++) {
        char *line = sample_lines[next_line], name[64];
        if (line[0] == '#') {
            MUST(sscanf(strstr(line, "total="), "total=%lu dropped=0 non_user=%lu", &data->totalSamples, &data->nonUsrKernelsTotalSamples) == 2);
            if (fault("dropped")) data->totalSamples += data->droppedSamples = 1000;
            continue;
        }
        CUpti_PCSamplingPCData *pc = &data->pPcData[data->totalNumPcs++];
        int used;
        MUST(pc->size == sizeof *pc);
        MUST(sscanf(line, "raw crc=%*x fn=%63s fn_index=%u pc=%lx corr=%u%n", name, &pc->functionIndex, &pc->pcOffset, &pc->correlationId, &used) == 4);
        pc->cubinCrc = CRC + build, pc->functionName = (char *)kernels[kernel_named(name)].name;
        CUpti_PCSamplingStallReason *reason = pc->stallReason;
        while (line += used, sscanf(line, " %u:%u%n", &reason->pcSamplingStallReasonIndex, &reason->samples, &used) == 2) reason++;
        pc->stallReasonCount = reason - pc->stallReason;
    }
    data->remainingNumPcs = ready_lines - next_line;
    pthread_mutex_unlock(&data_lock);
}

CUptiResult cuptiPCSamplingEnable(CUpti_PCSamplingEnableParams *p) {
    MUST(p->size == CUpti_PCSamplingEnableParamsSize && p->ctx == CONTEXT && pthread_equal(pthread_self(), program));
    read_samples("divergent_continuous");
    return fault("forbidden") ? CUPTI_ERROR_INSUFFICIENT_PRIVILEGES : CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetNumStallReasons(CUpti_PCSamplingGetNumStallReasonsParams *p) { return *p->numStallReasons = reason_count, CUPTI_SUCCESS; }

CUptiResult cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams *p) {
    MUST(p->numStallReasons == reason_count);
    for (int i = 0; i < reason_count; i++) p->stallReasonIndex[i] = reasons[i].index, strcpy(p->stallReasons[i], reasons[i].name);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingSetConfigurationAttribute(CUpti_PCSamplingConfigurationInfoParams *p) {
    uint32_t period = 0;
#define IS(name) (info->attributeType == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_##name)
    for (CUpti_PCSamplingConfigurationInfo *info = p->pPCSamplingConfigurationInfo; info < p->pPCSamplingConfigurationInfo + p->numAttributes; info++) {
        if (IS(SAMPLING_PERIOD)) period = info->attributeData.samplingPeriodData.samplingPeriod;
        if (IS(STALL_REASON)) MUST(info->attributeData.stallReasonData.stallReasonCount == reason_count && info->attributeData.stallReasonData.pStallReasonIndex[1] == reasons[1].index);
        if (IS(SAMPLING_DATA_BUFFER)) configured = info->attributeData.samplingDataBufferData.samplingDataBuffer;
        if (IS(COLLECTION_MODE)) is_serialized = info->attributeData.collectionModeData.collectionMode == CUPTI_PC_SAMPLING_COLLECTION_MODE_KERNEL_SERIALIZED;
    }
    MUST(period == 14 && configured);
    if (is_serialized) read_samples("divergent_serialized");
    return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams *p) {
    CUpti_PCSamplingData *data = p->pcSamplingData;
    MUST(configured && data != configured);
    if (fault("overflow")) return data->hardwareBufferFull = 1, CUPTI_ERROR_OUT_OF_MEMORY;
    reads++;
    return fill(data, PAGE), CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingDisable(CUpti_PCSamplingDisableParams *p) {
    MUST(configured && pthread_equal(pthread_self(), program));
    if (!ready_lines) release_samples();
    fill(configured, configured->collectNumPcs);
    return configured = NULL, CUPTI_SUCCESS;
}

/* ---- Counts of lanes ---- */

static const char *METRICS[] = {"smsp__sass_inst_executed", "smsp__sass_thread_inst_executed", "smsp__sass_thread_inst_executed_pred_on"};
static int is_configured, is_counting;

static uint64_t metric_id(const char *name) {
    int i = 0;
    while (strcmp(METRICS[i], name)) MUST(++i < 3);
    return 700 - i;
}

/* The capture has one launch of each kernel. With no `records`, this only counts them. */
static size_t write_counts(CUpti_SassMetrics_Data *records) {
    FILE *file = fopen("divergent_lanes", "r");
    char name[64], metric[64];
    size_t count = 0;
    for (unsigned long offset, value; fscanf(file, " crc=%*x fn=%63s fn_index=0 pc=%lx %63[^=]=%lu", name, &offset, metric, &value) == 4;) {
        int kernel = kernel_named(name);
        if (!kernels[kernel].unread || !kinds[CUPTI_ACTIVITY_KIND_KERNEL] || kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL]) continue;
        if (records) {
            CUpti_SassMetrics_Data *record = &records[count];
            MUST(record->structSize == sizeof *record);
            record->cubinCrc = CRC + build, record->functionName = symbol_of(kernel), record->pcOffset = offset;
            *record->pInstanceValues = (CUpti_SassMetrics_InstanceValue){metric_id(metric), value * kernels[kernel].unread};
        }
        count++;
    }
    return fclose(file), count;
}

CUptiResult cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params *p) { return fault("forbidden") ? CUPTI_ERROR_INSUFFICIENT_PRIVILEGES : CUPTI_SUCCESS; }
CUptiResult cuptiProfilerGetCounterAvailability(CUpti_Profiler_GetCounterAvailability_Params *p) { abort(); }
CUptiResult cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params *p) { return p->pChipName = "GH100", CUPTI_SUCCESS; }
CUptiResult cuptiSassMetricsGetProperties(CUpti_SassMetrics_GetProperties_Params *p) { return MUST(!strcmp(p->pChipName, "GH100")), p->metric.metricId = metric_id(p->pMetricName), CUPTI_SUCCESS; }
CUptiResult cuptiSassMetricsSetConfig(CUpti_SassMetricsSetConfig_Params *p) { return MUST(!is_configured++ && p->numOfMetricConfig == 3 && p->pConfigs[2].metricId == 698 && !p->deviceIndex), CUPTI_SUCCESS; }
CUptiResult cuptiSassMetricsUnsetConfig(CUpti_SassMetricsUnsetConfig_Params *p) { return MUST(is_configured-- && !is_counting), CUPTI_SUCCESS; }
CUptiResult cuptiSassMetricsEnable(CUpti_SassMetricsEnable_Params *p) { return MUST(is_configured && !configured && p->ctx == CONTEXT && p->enableLazyPatching), is_counting = 1, CUPTI_SUCCESS; }
CUptiResult cuptiSassMetricsDisable(CUpti_SassMetricsDisable_Params *p) { return p->numOfDroppedRecords = write_counts(NULL), is_counting = 0, CUPTI_SUCCESS; }
CUptiResult cuptiSassMetricsGetDataProperties(CUpti_SassMetricsGetDataProperties_Params *p) { return p->numOfPatchedInstructionRecords = write_counts(NULL), p->numOfInstances = 1, CUPTI_SUCCESS; }

CUptiResult cuptiSassMetricsFlushData(CUpti_SassMetricsFlushData_Params *p) {
    MUST(p->structSize == CUpti_SassMetricsFlushData_Params_STRUCT_SIZE);
    MUST(!is_running && capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED);
    MUST(is_counting && p->numOfPatchedInstructionRecords == write_counts(NULL));
    write_counts(p->pMetricsData);
    return kernels[0].unread = kernels[1].unread = kernels[2].unread = 0, CUPTI_SUCCESS;
}

/* ---- The program ---- */

static void module(CUpti_CallbackId id) {
    /* The bytes last only for the callback. */
    char *copy = memcpy(malloc(cubin_bytes), cubins[build], cubin_bytes);
    CUpti_ModuleResourceData data = {.moduleId = 9, .cubinSize = cubin_bytes, .pCubin = copy};
    notify(CUPTI_CB_DOMAIN_RESOURCE, id, &(CUpti_ResourceData){.context = CONTEXT, .resourceDescriptor = &data});
    explicit_bzero(copy, cubin_bytes);
    free(copy);
}

static void launch(int kernel, uint32_t correlation) {
    uint8_t *buffer;
    size_t size, max_records;
    uint64_t scratch = 0;
    CUresult status = CUDA_SUCCESS;
    CUpti_CallbackData data = {.functionName = "cuLaunchKernel", .functionParams = &(cuLaunchKernel_params){0}, .context = CONTEXT,
                               .symbolName = symbol_of(kernel), .correlationData = &scratch, .correlationId = correlation};
    notify(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &data);
    open_launches++;
    request(&buffer, &size, &max_records);
    CUpti_ActivityKernel10 record = {.kind = kinds[CUPTI_ACTIVITY_KIND_KERNEL] ? CUPTI_ACTIVITY_KIND_KERNEL : CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                     .start = timestamp(), .streamId = 7, .correlationId = correlation, .name = kernels[kernel].name, .registersPerThread = 16,
                                     .gridX = kernels[kernel].blocks, .gridY = 1, .gridZ = 1, .blockX = 256, .blockY = 1, .blockZ = 1};
    record.end = record.start + kernels[kernel].ns;
    while (timestamp() < record.end) usleep(100);
    kernels[kernel].unread++, is_running = 1;
    if (is_serialized) release_samples();
    /* Its kind comes last, so that no scan sees half a record. */
    memcpy(buffer + 8, (char *)&record + 8, sizeof record - 8);
    __atomic_store_n((uint64_t *)buffer, *(uint64_t *)&record, __ATOMIC_RELEASE);
    complete(NULL, 0, buffer, size, sizeof record);
    open_launches--;
    data.callbackSite = CUPTI_API_EXIT, data.functionReturnValue = &status;
    notify(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &data);
}

/* A call that runs nothing. With a `node`, it was captured. */
static void call(CUpti_CallbackId id, CUresult status, CUgraphNode node) {
    CUpti_CallbackData data = {.functionName = function_names[id], .functionParams = &(cuLaunchKernel_params){0}, .context = CONTEXT,
                               .symbolName = "chase", .correlationData = &(uint64_t){0}, .correlationId = 8};
    notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    if (node) notify(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, &(CUpti_ResourceData){.resourceDescriptor = &(CUpti_GraphData){.node = node}});
    data.callbackSite = CUPTI_API_EXIT, data.functionReturnValue = &status;
    notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
}

static void capture(void) {
    call(CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2, CUDA_SUCCESS, NULL), is_capturing = 1;
    call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUDA_SUCCESS, (CUgraphNode)5);
    module(CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING), module(CUPTI_CBID_RESOURCE_MODULE_LOADED);
    is_capturing = 0, call(CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture, CUDA_SUCCESS, NULL);
    call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUDA_ERROR_INVALID_VALUE, NULL);
    module(CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING), module(CUPTI_CBID_RESOURCE_MODULE_LOADED);
}

static void *launch_beside(void *reps) {
    for (int rep = 0; rep < atoi(reps); rep++) launch(1, 1000 + rep);
    return NULL;
}

static void *launch_as(void *name) {
    static int launches;
    prctl(PR_SET_NAME, name);
    return launch(1, 2000 + launches++), NULL;
}

static void launch_from(char *name) {
    pthread_t thread;
    pthread_create(&thread, NULL, launch_as, name), pthread_join(thread, NULL);
}

/* A session of the program's own asks for them before it plays. */
__attribute__((constructor)) static void name_calls(void) {
    function_names[CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel] = "cuLaunchKernel";
    function_names[CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2] = "cuStreamBeginCapture_v2";
    function_names[CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture] = "cuStreamEndCapture";
}

int play(int argc, char **argv) {
    program = pthread_self();
    cubin_bytes = fread(cubins[0], 1, sizeof cubins[0], fopen("divergent.cubin", "r"));
    memcpy(cubins[1], cubins[0], cubin_bytes), cubins[1][15] = 1;
    attributes[0] = 132, attributes[1] = 9, attributes[3] = 1980000, strcpy(gpu_name, "NVIDIA H100 80GB HBM3");
    streams[stream_count++].id = 7;
    allow_flushes(1 << 30, 0);
    int (*inject)(void) = dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection");
    MUST(inject() == 1);
    notify(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED, &(CUpti_ResourceData){.context = CONTEXT});
    module(CUPTI_CBID_RESOURCE_MODULE_LOADED);
    launch(0, 7);
    pthread_t beside;
    if (fault("capturing")) capture();
    if (fault("threads")) pthread_create(&beside, NULL, launch_beside, argv[1]);
    for (int rep = 0, reps = atoi(argv[1]); rep < reps; rep++) {
        if (rep && fault("reloading")) {
            module(CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING);
            pthread_mutex_lock(&data_lock);
            MUST(next_line == ready_lines);
            build = rep % 2, next_line = ready_lines = 0;
            pthread_mutex_unlock(&data_lock);
            module(CUPTI_CBID_RESOURCE_MODULE_LOADED);
        }
        const char *label = rep ? "step" : "warm-up";
        nvtxRangeId_t range = fault("started") ? nvtxRangeStartA(label) : (nvtxRangeId_t)nvtxRangePushA(label);
        launch(1, 9 + 2 * rep);
        launch(2, 10 + 2 * rep);
        if (fault("backward")) launch_from("pt_autograd_0"), launch_from("loader");
        if (fault("started")) nvtxRangeEnd(range), launch(1, 3000 + rep);
        else nvtxRangePop();
        if (fault("backward")) launch_from("pt_autograd_0");
        if (fault("reloading") && configured) release_samples();
    }
    if (fault("threads")) pthread_join(beside, NULL);
    if (fault("polled")) release_samples();
    if (argc > 2) {
        /* Once its samples have been read, later reads show that they have been sent. */
        for (int seen = reads; next_line < ready_lines || reads < seen + 4; seen = next_line < ready_lines ? reads : seen) usleep(1000);
        raise(SIGKILL);
    }
    return puts("played"), 0;
}
