/* A made-up program on a stand-in for the GPU's counters. Names and passes are those of the real CUPTI, which REAL_CUPTI
 * names. Readings around launches are made up. Streamed ones, with their kernels, are what an H100 gave for `divergent 20`.
 *
 * Usage: play REPS [kill], or play stream. It prints how many launches were measured, and how many of those were replayed.
 * STAND_IN may name a fault, or more for the program to do:
 *   forbidden  the user may not profile
 *   graphs     a launch is captured, and its graph is launched
 *   threads    another thread launches `chase` at the same time
 *   nested     each launch makes another call inside it
 *   growing    each run of the program has one more repetition
 *   shapes     `chase` is launched with 70 grids
 *   overflow   100 streamed samples are lost
 */
#define play play_calls
#include "stand_in.c"
#undef play

#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>

#include "context.h"

#define SIZED(type, p) MUST((p)->structSize == type##_STRUCT_SIZE && !(p)->pPriv)

__attribute__((constructor)) static void describe_gpu(void) {
    attributes[0] = 132, attributes[1] = 9, attributes[3] = 1980000, strcpy(gpu_name, "NVIDIA H100 80GB HBM3");
}

/* ---- The host's part ---- */

static void *real(const char *name) { return dlsym(dlopen(getenv("REAL_CUPTI"), RTLD_NOW | RTLD_DEEPBIND), name); }

#define FORWARD(name) \
    CUptiResult cuptiProfilerHost##name(CUpti_Profiler_Host_##name##_Params *p) { \
        return ((typeof(&cuptiProfilerHost##name))real("cuptiProfilerHost" #name))(p); \
    }
FORWARD(GetSupportedChips) FORWARD(Initialize) FORWARD(Deinitialize) FORWARD(GetBaseMetrics) FORWARD(GetSubMetrics)
FORWARD(GetMetricProperties) FORWARD(ConfigAddMetrics) FORWARD(GetConfigImageSize) FORWARD(GetConfigImage) FORWARD(GetNumOfPasses)

static size_t passes_of(const uint8_t *config, size_t size) {
    CUpti_Profiler_Host_GetNumOfPasses_Params p = {sizeof p, .configImageSize = size, .pConfigImage = (uint8_t *)config};
    return MUST(!cuptiProfilerHostGetNumOfPasses(&p)), p.numOfPasses;
}

CUptiResult cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params *p) { return fault("forbidden") ? CUPTI_ERROR_INSUFFICIENT_PRIVILEGES : CUPTI_SUCCESS; }
CUptiResult cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params *p) { return p->pChipName = "GH100", CUPTI_SUCCESS; }
CUptiResult cuptiProfilerGetCounterAvailability(CUpti_Profiler_GetCounterAvailability_Params *p) { return CUPTI_ERROR_NOT_SUPPORTED; }
CUptiResult cuptiPmSamplingGetCounterAvailability(CUpti_PmSampling_GetCounterAvailability_Params *p) { return CUPTI_ERROR_NOT_SUPPORTED; }

/* ---- Readings ---- */

typedef struct { const char *name; unsigned blocks, registers, shared_bytes; double ns, bytes_each_way, ffma, bf16_flops, tensor_percent; } Kernel;
static const Kernel KERNELS[] = {
    {"chase", 1024, 14, 0, 2e6, 1e9},
    {"fma_stream", 262144, 16, 0, 2e5, 1 << 28, 1ul << 32},
    {"gemm", 2048, 168, 200 << 10, 1.4e6, 4e8, 0, 1ul << 40, 91},
    {"ncclDevKernel_AllReduce", 16, 96, 0, 1e4},
};
enum { CHASE, FMA_STREAM, GEMM, NCCL };

typedef struct { uint64_t start, end; double values[4]; } Sample;
static const char *STREAMED[] = {"dram__bytes_read.sum", "dram__bytes_write.sum", "sm__cycles_active.avg", "sm__inst_executed_realtime.sum"};
/* What our images hold. */
typedef struct { const Kernel *kernel; size_t count; Sample samples[200]; char laid_out_for[200]; } Image;
/* An image is for the counters whose size its object was first asked. Here the first stands for them all. */
static char first_sized[200];

static double reading(const Image *image, size_t index, const char *name) {
    const Kernel *kernel = image->kernel;
    if (!strcmp(name, "dram__bytes.sum.peak_sustained_elapsed.per_second")) return 3.352e12;
    for (int i = 0; !kernel; i++)
        if (MUST(i < 4), !strcmp(name, STREAMED[i])) return image->samples[index].values[i];
    if (strstr(name, "peak_sustained_elapsed.per_second")) return 33.45e12;
    if (strstr(name, "ctas_launched")) return kernel->blocks;
    if (strstr(name, "time_duration")) return kernel->ns;
    if (strstr(name, "dram__bytes")) return kernel->bytes_each_way;
    if (strstr(name, "op_ffma")) return kernel->ffma;
    if (strstr(name, "src_bf16")) return kernel->bf16_flops;
    if (strstr(name, "pipe_tensor")) return kernel->tensor_percent;
    return strstr(name, "pct_of_peak") ? 12 : 0;
}

CUptiResult cuptiProfilerHostEvaluateToGpuValues(CUpti_Profiler_Host_EvaluateToGpuValues_Params *p) {
    const Image *image = (void *)p->pCounterDataImage;
    SIZED(CUpti_Profiler_Host_EvaluateToGpuValues_Params, p), MUST(p->rangeIndex < image->count);
    MUST(!image->kernel || !strcmp(image->laid_out_for, p->ppMetricNames[0]));
    for (size_t i = 0; i < p->numMetrics; i++) p->pMetricValues[i] = reading(image, p->rangeIndex, p->ppMetricNames[i]);
    return CUPTI_SUCCESS;
}

/* ---- Around launches ---- */

static CUpti_RangeProfiler_SetConfig_Params config;
static volatile int is_enabled, is_started, launches_inside, measured, replayed;
static const Kernel *inside;

#define RANGE(name, body) \
    CUptiResult cuptiRangeProfiler##name(CUpti_RangeProfiler_##name##_Params *p) { \
        SIZED(CUpti_RangeProfiler_##name##_Params, p), MUST(!is_capturing); \
        return body, CUPTI_SUCCESS; \
    }
RANGE(Enable, (MUST(p->ctx == CONTEXT && !is_enabled++), *first_sized = 0, p->pRangeProfilerObject = (void *)7))
RANGE(Disable, MUST(is_enabled-- && !is_started))
RANGE(GetCounterDataSize, (MUST(p->numMetrics && p->maxNumRangeTreeNodes >= p->maxNumOfRanges), *first_sized || strcpy(first_sized, p->pMetricNames[0]), p->counterDataSize = sizeof(Image)))
RANGE(SetConfig, (MUST(is_enabled && !is_started && p->numNestingLevels == 1 && p->targetNestingLevel == 1 && p->range == CUPTI_AutoRange && p->replayMode == CUPTI_KernelReplay), config = *p))
RANGE(Start, (MUST(!is_started++ && !is_running && !kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL]), launches_inside = 0))
RANGE(Stop, (MUST(is_started--), p->isAllPassSubmitted = 1))
#define DECODED ((Image *)config.pCounterDataImage)
RANGE(DecodeData, (MUST(!DECODED->count), DECODED->kernel = inside, DECODED->count = launches_inside))
RANGE(GetCounterDataInfo, p->numTotalRanges = ((Image *)p->pCounterDataImage)->count)

CUptiResult cuptiRangeProfilerCounterDataImageInitialize(CUpti_RangeProfiler_CounterDataImage_Initialize_Params *p) {
    Image *image = (void *)p->pCounterData;
    return MUST(p->counterDataSize == sizeof(Image)), *image = (Image){0}, strcpy(image->laid_out_for, first_sized), CUPTI_SUCCESS;
}

/* As for a kernel that the runtime loaded. */
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function) { return CUDA_ERROR_INVALID_HANDLE; }
CUresult cuKernelGetAttribute(int *value, CUfunction_attribute which, CUkernel kernel, CUdevice device) {
    return *value = which == CU_FUNC_ATTRIBUTE_NUM_REGS ? ((Kernel *)kernel)->registers : 0, CUDA_SUCCESS;
}

/* ---- Streamed ---- */

static Sample samples[MAX];
static int sample_count, next_sample;
static volatile int is_streaming;

#define STREAM(name, body) \
    CUptiResult cuptiPmSampling##name(CUpti_PmSampling_##name##_Params *p) { \
        SIZED(CUpti_PmSampling_##name##_Params, p); \
        return body, CUPTI_SUCCESS; \
    }
STREAM(Enable, (MUST(!is_enabled++), p->pPmSamplingObject = (void *)8))
STREAM(Disable, MUST(is_enabled-- && !is_streaming))
STREAM(SetConfig, MUST(p->samplingInterval == 100000 && p->triggerMode == CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL && passes_of(p->pConfig, p->configSize) == 1))
STREAM(GetCounterDataSize, p->counterDataSize = sizeof(Image))
STREAM(Start, MUST(!is_streaming++))
STREAM(Stop, MUST(is_streaming--))
STREAM(GetCounterDataInfo, p->numCompletedSamples = p->numPopulatedSamples = ((Image *)p->pCounterDataImage)->count)

CUptiResult cuptiPmSamplingCounterDataImageInitialize(CUpti_PmSampling_CounterDataImage_Initialize_Params *p) { return *(Image *)p->pCounterData = (Image){0}, CUPTI_SUCCESS; }

CUptiResult cuptiPmSamplingCounterDataGetSampleInfo(CUpti_PmSampling_CounterData_GetSampleInfo_Params *p) {
    const Sample *sample = &((Image *)p->pCounterDataImage)->samples[p->sampleIndex];
    return p->startTimestamp = sample->start + shift, p->endTimestamp = sample->end + shift, CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingDecodeData(CUpti_PmSampling_DecodeData_Params *p) {
    Image *image = (void *)p->pCounterDataImage;
    SIZED(CUpti_PmSampling_DecodeData_Params, p), MUST(!image->count);
    while (shift && image->count < 200 && next_sample < sample_count && samples[next_sample].end + shift < timestamp()) {
        if (fault("overflow") && next_sample == 300) next_sample += 100, p->overflow = 1;
        else image->samples[image->count++] = samples[next_sample++];
    }
    p->decodeStopReason = image->count == 200 ? CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL : CUPTI_PM_SAMPLING_DECODE_STOP_REASON_END_OF_RECORDS;
    return CUPTI_SUCCESS;
}

/* ---- The program ---- */

static void deliver(const char *name, uint32_t correlation, uint64_t start, uint64_t end) {
    uint8_t *buffer;
    size_t size, max_records;
    request(&buffer, &size, &max_records);
    CUpti_ActivityKernel10 record = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .start = start, .end = end, .streamId = 7, .correlationId = correlation, .name = name,
                                     .gridX = 1024, .gridY = 1, .gridZ = 1};
    /* Its kind comes last, so that no scan sees half a record. */
    memcpy(buffer + 8, (char *)&record + 8, sizeof record - 8);
    __atomic_store_n((uint64_t *)buffer, *(uint64_t *)&record, __ATOMIC_RELEASE);
    complete(NULL, 0, buffer, size, sizeof record);
}

/* A kernel with no `start` runs now. */
static void call(CUpti_CallbackId id, const void *arguments, const Kernel *kernel, uint64_t start, uint64_t end) {
    static _Atomic uint32_t correlation;
    CUpti_CallbackData data = {.functionName = function_names[id], .functionParams = arguments, .context = CONTEXT,
                               .symbolName = kernel ? kernel->name : NULL, .correlationData = &(uint64_t){0}, .correlationId = ++correlation};
    notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    if (id == CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2 || id == CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture) is_capturing = !is_capturing;
    else if (is_capturing) notify(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, &(CUpti_ResourceData){.resourceDescriptor = &(CUpti_GraphData){.node = (CUgraphNode)5}});
    else {
        if (fault("nested")) {
            CUpti_CallbackData inner = data;
            inner.correlationData = &(uint64_t){0}, inner.functionReturnValue = &(CUresult){CUDA_SUCCESS};
            notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &inner);
            inner.callbackSite = CUPTI_API_EXIT;
            notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &inner);
        }
        usleep(200);
        is_running = 1;
        if (is_started) {
            MUST(kernel && kernel != &KERNELS[NCCL] && !launches_inside++);
            inside = kernel, measured++, replayed += passes_of(config.pConfig, config.configSize) > 1;
        }
        if (kernel && kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL]) deliver(kernel->name, data.correlationId, start ?: timestamp() - 1000, end ?: timestamp());
    }
    data.callbackSite = CUPTI_API_EXIT, data.functionReturnValue = &(CUresult){CUDA_SUCCESS};
    notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
}

static void launch(const Kernel *kernel, unsigned blocks, uint64_t start, uint64_t end) {
    CUlaunchConfig shape = {blocks, 1, 1, 256, 1, 1, kernel->shared_bytes};
    if (kernel->shared_bytes) call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx, &(cuLaunchKernelEx_params){&shape, (CUfunction)kernel}, kernel, start, end);
    else call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &(cuLaunchKernel_params){(CUfunction)kernel, blocks, 1, 1, 256, 1, 1}, kernel, start, end);
}

static void run(int kernel) { launch(&KERNELS[kernel], KERNELS[kernel].blocks, 0, 0); }

static void *run_beside(void *unused) {
    for (int rep = 0; rep < 200; rep++) run(CHASE);
    return NULL;
}

/* The capture has a line for each kernel, and then one for each sample. */
static void play_stream(void) {
    static struct { Kernel kernel; char name[32]; uint64_t start, end; } ran[64];
    FILE *capture = fopen("divergent_stream", "r");
    int count = 0;
    while (fscanf(capture, " kernel %lu %lu %31s", &ran[count].start, &ran[count].end, ran[count].name) == 3) count++;
    for (Sample *s = samples; fscanf(capture, " sample %lu %lu %lf %lf %lf %lf", &s->start, &s->end, s->values, s->values + 1, s->values + 2, s->values + 3) == 6; s++)
        sample_count++;
    shift = timestamp() - samples[0].end;
    for (int i = 0; i < count; i++) {
        while (timestamp() < ran[i].end + shift) usleep(100);
        ran[i].kernel.name = ran[i].name;
        nvtxRangePushA(i ? "step" : "set-up");
        launch(&ran[i].kernel, 1, ran[i].start + shift, ran[i].end + shift);
        nvtxRangePop();
    }
    while (timestamp() < samples[sample_count - 1].end + shift) usleep(100);
}

int play(int argc, char **argv) {
#define NAME(call) function_names[CUPTI_DRIVER_TRACE_CBID_##call] = #call
    NAME(cuLaunchKernel), NAME(cuLaunchKernelEx), NAME(cuGraphLaunch), NAME(cuStreamBeginCapture_v2), NAME(cuStreamEndCapture);
    streams[stream_count++].id = 7;
    allow_flushes(1 << 30, 0);
    int (*inject)(void) = dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection");
    MUST(inject() == 1);
    notify(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED, &(CUpti_ResourceData){.context = CONTEXT});
    if (!strcmp(argv[1], "stream")) play_stream();

    int reps = atoi(argv[1]);
    pthread_t beside;
    if (fault("growing")) {
        FILE *runs = fopen("runs", "a");
        reps += (fputc('.', runs), ftell(runs)), fclose(runs);
    }
    if (fault("graphs")) {
        call(CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2, NULL, NULL, 0, 0);
        run(GEMM);
        call(CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture, NULL, NULL, 0, 0);
        for (int i = 0; i < 2; i++) call(CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, &(cuGraphLaunch_params){0}, NULL, 0, 0);
    }
    if (fault("threads")) pthread_create(&beside, NULL, run_beside, NULL);
    for (int blocks = 1; fault("shapes") && blocks <= 70; blocks++) launch(&KERNELS[CHASE], blocks, 0, 0);
    for (int rep = 0; rep < reps; rep++) {
        nvtxRangePushA(rep ? "step" : "warm-up");
        run(CHASE), run(FMA_STREAM), run(GEMM), run(GEMM), run(NCCL);
        nvtxRangePop();
    }
    if (fault("threads")) pthread_join(beside, NULL);
    if (argc > 2) raise(SIGKILL);
    return printf("measured=%d replayed=%d\n", measured, replayed), 0;
}
