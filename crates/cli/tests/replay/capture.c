/* Writes down what the real CUPTI does in a program, for stand_in.c to play back where there is no GPU.
 * It is injected as lanescope is. CAPTURE names the file; CAPTURE_WHOLE_GRAPHS=1 traces graphs whole.
 *
 * One event a line, in order. Times are CLOCK_MONOTONIC_RAW, and bytes are hexadecimal.
 *   device PROCESSORS MAJOR MINOR BYTES NAME
 *   stream HANDLE ID
 *   enter TID NS CBID CORRELATION CONTEXT FUNCTION SYMBOL ARGUMENTS STRUCT_POINTED_TO
 *   leave TID NS CBID CORRELATION STATUS MEMORY_MADE
 *   resource TID NS CBID NODE ORIGINAL CONTEXT
 *   push TID NS LABEL, pop TID NS
 *   name ADDRESS SYMBOL
 *   buffer NUMBER RETURNED BYTES      as it is when CUPTI returns it, or after a flush that did not
 *   flushed
 *   kernel_ns SUM                     of the returned kernels, read with NVIDIA's own struct
 */
#define _GNU_SOURCE
#include <cupti.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "records.h"

enum { MAX_BUFFERS = 4096 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, flush_lock = PTHREAD_MUTEX_INITIALIZER;
static FILE *out;
static uint8_t *buffers[MAX_BUFFERS];
static int buffer_count, closed;
static uint64_t kernel_ns;

static uint64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC_RAW, &t);
    return t.tv_sec * 1000000000ull + t.tv_nsec;
}

static void begin_line(void) {
    pthread_mutex_lock(&lock);
    if (!out) out = fopen(getenv("CAPTURE"), "w");
}

static void end_line(void) {
    fputc('\n', out);
    fflush(out);
    pthread_mutex_unlock(&lock);
}

#define LINE(...) (begin_line(), fprintf(out, __VA_ARGS__), end_line())

static void put_bytes(const void *bytes, size_t length) {
    fputs(length ? " " : " -", out);
    for (size_t i = 0; i < length; i++) fprintf(out, "%02x", ((const uint8_t *)bytes)[i]);
}

static void put_buffer(int number, int returned, const uint8_t *bytes) {
    static const char *named[4096];
    static int name_count;
    size_t length = 0;
    for (size_t size; length < BUFFER_BYTES && (size = record_size(bytes + length)); length += size) {
        const CUpti_ActivityKernel10 *kernel = (const void *)(bytes + length);
        if (kind_of(kernel) != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL || !kernel->name) continue;
        if (returned) kernel_ns += kernel->end - kernel->start;
        int known = 0;
        while (known < name_count && named[known] != kernel->name) known++;
        if (known == name_count) fprintf(out, "name %lu %s\n", (uintptr_t)kernel->name, named[name_count++] = kernel->name);
    }
    fprintf(out, "buffer %d %d", number, returned);
    put_bytes(bytes, length);
    fputc('\n', out);
}

static void on_request(uint8_t **buffer, size_t *size, size_t *max_records) {
    pthread_mutex_lock(&lock);
    *buffer = buffers[buffer_count++] = calloc(1, *size = BUFFER_BYTES);
    *max_records = 0;
    pthread_mutex_unlock(&lock);
}

static void on_completion(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
    begin_line();
    memset(buffer + valid, 0, size - valid);
    for (int number = 0; number < buffer_count; number++)
        if (buffers[number] == buffer) put_buffer(number, 1, buffer), buffers[number] = NULL;
    fprintf(out, "kernel_ns %lu", kernel_ns);
    end_line();
}

static void flush(uint32_t flags) {
    static uint8_t copy[BUFFER_BYTES] __attribute__((aligned(8)));
    pthread_mutex_lock(&flush_lock);
    if (!closed) {
        cuptiActivityFlushAll(flags);
        begin_line();
        for (int number = 0; number < buffer_count; number++)
            if (buffers[number]) put_buffer(number, 0, memcpy(copy, buffers[number], BUFFER_BYTES));
        fputs("flushed", out);
        end_line();
    }
    closed |= flags;
    pthread_mutex_unlock(&flush_lock);
}

static void *flush_often(void *unused) {
    while (!closed) usleep(50000), flush(0);
    return NULL;
}

static void at_exit(void) {
    cuCtxSynchronize();
    flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

static void put_stream(CUcontext context, CUstream stream) {
    uint32_t id;
    if (cuptiGetStreamIdEx(context, stream, 0, &id) == CUPTI_SUCCESS) LINE("stream %lu %u", (uintptr_t)stream, id);
}

static void on_call(CUpti_CallbackId id, const CUpti_CallbackData *call) {
    static CUcontext known;
    const char *name = call->functionName;
    if (!name || strstr(name, "Get") || strstr(name, "Query") || strstr(name, "Current") || strstr(name, "Library")) return;
    if (call->callbackSite == CUPTI_API_EXIT) {
        uint64_t handle = makes_memory(name) ? **(uint64_t **)call->functionParams : 0;
        LINE("leave %d %lu %u %u %u %lu", gettid(), now(), id, call->correlationId, *(CUresult *)call->functionReturnValue, handle);
        return;
    }
    int launches = !strncmp(name, "cuLaunch", 8);
    if (launches && call->context != known) put_stream(known = call->context, NULL);
    begin_line();
    fprintf(out, "enter %d %lu %u %u %lu %s %s", gettid(), now(), id, call->correlationId, (uintptr_t)call->context, name,
            launches && call->symbolName ? call->symbolName : "-");
    put_bytes(call->functionParams, call->functionParams ? ARGUMENT_BYTES : 0);
    void *const *arguments = call->functionParams;
    if (id == CUPTI_DRIVER_TRACE_CBID_cuMemCreate) put_bytes(arguments[2], sizeof(CUmemAllocationProp));
    else if (!strncmp(name, "cuLaunchKernelEx", 16)) put_bytes(arguments[0], sizeof(CUlaunchConfig));
    else put_bytes(NULL, 0);
    end_line();
}

static void put_device(void) {
    char name[256];
    int processors, major, minor;
    size_t bytes;
    cuDeviceGetName(name, sizeof name, 0);
    cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0);
    cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0);
    cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0);
    cuDeviceTotalMem(&bytes, 0);
    LINE("device %d %d %d %zu %s", processors, major, minor, bytes, name);
}

static void on_resource(CUpti_CallbackId id, const CUpti_ResourceData *resource) {
    const CUpti_GraphData *graph = resource->resourceDescriptor;
    uint64_t node = 0, original = 0;
    switch (id) {
    case CUPTI_CBID_RESOURCE_STREAM_CREATED: return put_stream(resource->context, resource->resourceHandle.stream);
    case CUPTI_CBID_RESOURCE_CONTEXT_CREATED: put_device(); break;
    case CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING:
    case CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING: break;
    case CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED: cuptiGetGraphNodeId(graph->originalNode, &original); /* fall through */
    case CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED:
    case CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING: cuptiGetGraphNodeId(graph->node, &node); break;
    default: return;
    }
    LINE("resource %d %lu %u %lu %lu %lu", gettid(), now(), id, node, original, (uintptr_t)resource->context);
}

static void on_callback(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API) on_call(id, data);
    else if (data) on_resource(id, data);
}

int InitializeInjection(void) {
    CUpti_SubscriberHandle subscriber;
    uint8_t zeroed = 1;
    size_t size = sizeof zeroed;
    pthread_t thread;
    if (cuptiSubscribe(&subscriber, on_callback, NULL)) abort();
    cuptiActivitySetAttribute(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, &size, &zeroed);
    cuptiActivityRegisterTimestampCallback(now);
    cuptiActivityRegisterCallbacks(on_request, on_completion);
    cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
    cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE);
    for (const Layout *layout = LAYOUTS; layout->size; layout++)
        if (layout->kind != CUPTI_ACTIVITY_KIND_GRAPH_TRACE || getenv("CAPTURE_WHOLE_GRAPHS")) cuptiActivityEnable(layout->kind);
    pthread_create(&thread, NULL, flush_often, NULL);
    atexit(at_exit);
    return 1;
}

static int on_push(const char *label) { return LINE("push %d %lu %s", gettid(), now(), label), 0; }
static int on_pop(void) { return LINE("pop %d %lu", gettid(), now()), 0; }

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    NvtxFunctionTable table;
    unsigned size;
    if (!((const NvtxExportTableCallbacks *)get_table(NVTX_ETID_CALLBACKS))->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size)) return 0;
    *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)on_push;
    *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)on_pop;
    return 1;
}
