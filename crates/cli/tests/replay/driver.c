/* A stand-in for the driver that programs can call, as examples/gpu.h does.
 *
 * With -DCOUNTERS or -DSAMPLES each launch is `chase`, of counters.c or inside.c. Otherwise kernels run in turn on one
 * stream, for as many microseconds as their argument says, or for ever if that is 0. Their records are made at the
 * launch, if they are wanted then, and completed in place, as CUPTI's are. */
#define cuInit cuInit_for_playback
#define cuptiActivityFlushAll cuptiActivityFlushAll_for_playback
#if defined COUNTERS
#include "counters.c"
#elif defined SAMPLES
#include "inside.c"
#else
#include "stand_in.c"
static const CUcontext CONTEXT = (CUcontext)0x1000;
static __thread CUcontext current;
#endif
#undef cuInit
#undef cuptiActivityFlushAll

static int has_context;

__attribute__((constructor)) static void name_things(void) {
#define NAME(call) function_names[CUPTI_DRIVER_TRACE_CBID_##call] = #call
    NAME(cuLaunchKernel), NAME(cuCtxSynchronize), NAME(cuProfilerStart), NAME(cuProfilerStop);
    attributes[0] = 132, attributes[1] = 9, attributes[3] = 1980000, strcpy(gpu_name, "NVIDIA H100 80GB HBM3");
    streams[stream_count++].id = 7;
}

CUresult cuInit(unsigned flags) {
    const char *library = getenv("CUDA_INJECTION64_PATH");
    static int has_injected;
    if (library && !has_injected++) MUST(((int (*)(void))dlsym(dlopen(library, RTLD_NOW), "InitializeInjection"))() == 1);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) { return *is_active = has_context, CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) { return *function = (CUfunction)name, CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
#ifdef SAMPLES
    program = pthread_self();
#endif
    if (!has_context++) notify(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED, &(CUpti_ResourceData){.context = CONTEXT});
    return *context = CONTEXT, CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *loaded, const void *image) {
#ifdef SAMPLES
    cubin_bytes = fread(cubins[0], 1, sizeof cubins[0], fopen("divergent.cubin", "r"));
    module(CUPTI_CBID_RESOURCE_MODULE_LOADED);
#endif
    return CUDA_SUCCESS;
}

#define LAUNCH \
    CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty, unsigned tz, \
                            unsigned shared_bytes, CUstream stream, void **arguments, void **extra)

#if defined COUNTERS
LAUNCH { return launch(&KERNELS[CHASE], blocks, 0, 0), CUDA_SUCCESS; }
CUptiResult cuptiActivityFlushAll(uint32_t flags) { return CUPTI_SUCCESS; }
#elif defined SAMPLES
LAUNCH {
    static uint32_t correlation;
    return launch(1, ++correlation), CUDA_SUCCESS;
}
CUptiResult cuptiActivityFlushAll(uint32_t flags) { return MUST_NOT_MEET_A_LAUNCH(), CUPTI_SUCCESS; }
#else
enum { PENDING = 1u << 31, BUFFERS = 4096 };
static struct { CUpti_ActivityKernel10 *records; size_t size, count, done; uint64_t (*times)[2]; } filling[BUFFERS];
static size_t oldest, newest;
static uint64_t busy_until;

/* The tests record on this clock. */
static uint64_t now(void) {
    struct timespec time;
    return clock_gettime(CLOCK_MONOTONIC_RAW, &time), time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void enqueue(const CUpti_CallbackData *call) {
    const cuLaunchKernel_params *shape = call->functionParams;
    uint64_t ns = *(unsigned *)shape->kernelParams[0] * 1000ull, start = busy_until > now() ? busy_until : now();
    busy_until = start + (ns ?: 1ull << 50);
    if (!kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL]) return;
    typeof(*filling) *last = &filling[(newest + BUFFERS - 1) % BUFFERS];
    if (oldest == newest || (last->count + 2) * sizeof *last->records > last->size) {
        last = &filling[newest++ % BUFFERS], last->count = last->done = 0;
        request((uint8_t **)&last->records, &last->size, &(size_t){0});
        last->times = malloc(last->size);
    }
    CUpti_ActivityKernel10 *record = &last->records[last->count];
    last->times[last->count][0] = start, last->times[last->count++][1] = busy_until;
    *record = (CUpti_ActivityKernel10){.streamId = 7, .correlationId = call->correlationId, .name = "spin", .gridX = shape->gridDimX, .blockX = shape->blockDimX};
    __atomic_store_n((uint32_t *)record, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL | PENDING, __ATOMIC_RELEASE);
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    pthread_mutex_lock(&lock);
    for (; oldest < newest; oldest++) {
        typeof(*filling) *first = &filling[oldest % BUFFERS];
        for (; first->done < first->count && first->times[first->done][1] <= now(); first->done++) {
            CUpti_ActivityKernel10 *record = &first->records[first->done];
            uint64_t *times = first->times[first->done];
            /* The two clocks differ only where the test does not look at times. */
            record->start = times[0] + (timestamp() - now() + 1000000000 > 2000000000 ? timestamp() - now() : 0);
            record->end = record->start + times[1] - times[0], record->kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
        }
        if (first->done < first->count) break;
        free(first->times), complete(NULL, 0, (uint8_t *)first->records, first->size, first->count * sizeof *first->records);
    }
    return pthread_mutex_unlock(&lock), CUPTI_SUCCESS;
}

static CUresult traced(CUpti_CallbackId id, const void *arguments) {
    static _Atomic uint32_t correlation;
    CUpti_CallbackData call = {.functionName = function_names[id], .functionParams = arguments, .context = CONTEXT, .symbolName = "spin",
                               .correlationData = &(uint64_t){0}, .correlationId = ++correlation};
    notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &call);
    if (id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel) pthread_mutex_lock(&lock), enqueue(&call), pthread_mutex_unlock(&lock);
    while (id == CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize && now() <= busy_until) usleep(100);
    call.callbackSite = CUPTI_API_EXIT, call.functionReturnValue = &(CUresult){CUDA_SUCCESS};
    return notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &call), CUDA_SUCCESS;
}

LAUNCH { return traced(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &(cuLaunchKernel_params){function, blocks, y, z, threads, .kernelParams = arguments}); }
CUresult cuCtxSynchronize(void) { return traced(CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize, NULL); }
CUresult cuProfilerStart(void) { return traced(CUPTI_DRIVER_TRACE_CBID_cuProfilerStart, NULL); }
CUresult cuProfilerStop(void) { return traced(CUPTI_DRIVER_TRACE_CBID_cuProfilerStop, NULL); }

/* Whether a launch costs anything now. */
int is_hooked(void) { return enabled[CUPTI_CB_DOMAIN_DRIVER_API][CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel] || kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL]; }
#endif
