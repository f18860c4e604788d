/* Plays a capture (see capture.c) back to the injected library, in real time and on as many threads.
 * Built as a shared library, it stands in for both libcupti.so.13 and libcuda.so.1. It is laid out by
 * NVIDIA's headers, and shares no definition with lanescope.
 *
 * STAND_IN may name a fault:
 *   taken         another subscriber came first
 *   rival         another subscriber comes second
 *   raw_times     a buffer that is not yet returned holds times in another clock
 *   moving_times  or holds times that change before it is returned
 *   dropping      CUPTI reports dropped records
 *   second_gpu    the work on odd streams runs on another GPU
 *   idle_gpu      another GPU is visible, and has no context
 *
 * It ends by printing whether copies between GPUs have been asked for.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "records.h"

#define MUST(condition) ((condition) ? (void)0 : (fprintf(stderr, "stand-in: expected %s\n", #condition), abort()))
enum { MAX = 4096, MAX_THREADS = 16 };

static int fault(const char *name) { return !strcmp(getenv("STAND_IN") ?: "", name); }

/* ---- CUPTI and the driver ---- */

static CUpti_CallbackFunc callback;
static CUpti_TimestampCallbackFunc timestamp;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static char enabled[CUPTI_CB_DOMAIN_SIZE][MAX], kinds[CUPTI_ACTIVITY_KIND_COUNT], *function_names[MAX], gpu_name[256];
static struct { uintptr_t handle; uint32_t id; } streams[MAX];
static int stream_count, attributes[4];
static size_t gpu_bytes;

/* A flush must cover every call that has returned. So it waits until the playback has reached the end of
 * one of the capture's own flushes, and the playback then waits for the library's next flush. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int flushes_begun, flushes_allowed;

/* With records of this kind, a real flush that meets a launch never ends. CUPTI has flushes of its own, too. */
static _Atomic int open_launches;
static uint32_t flush_period_ms, shares_buffers;
#define MUST_NOT_MEET_A_LAUNCH() MUST(!kinds[CUPTI_ACTIVITY_KIND_KERNEL] || (!open_launches && flush_period_ms && shares_buffers))

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    MUST_NOT_MEET_A_LAUNCH();
    pthread_mutex_lock(&lock);
    int number = ++flushes_begun;
    pthread_cond_broadcast(&changed);
    while (number > flushes_allowed) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}

static void allow_flushes(int count, int wait) {
    pthread_mutex_lock(&lock);
    flushes_allowed += count;
    pthread_cond_broadcast(&changed);
    while (wait && flushes_begun <= flushes_allowed) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc function, void *user) {
    if (callback || fault("taken")) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    *subscriber = (void *)(callback = function);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle subscriber, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    MUST(subscriber == (void *)callback);
    return enabled[domain][id] = on, CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t on, CUpti_SubscriberHandle subscriber, CUpti_CallbackDomain domain) {
    return memset(enabled[domain], on, MAX), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    MUST(callback && timestamp && request);
    return kinds[kind] = 1, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t size, CUpti_Activity **record) {
    *record = (void *)(*record ? (uint8_t *)*record + record_size(*record) : buffer);
    return record_size(*record) ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    return (*name = function_names[id]) ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

static __thread uint32_t current_device;
static uint32_t device_of(uint32_t stream) { return fault("second_gpu") ? stream % 2 : 0; }

CUptiResult cuptiGetStreamIdEx(CUcontext context, CUstream stream, uint8_t per_thread, uint32_t *id) {
    for (int i = stream_count; i--;)
        if (streams[i].handle == (uintptr_t)stream) return current_device = device_of(*id = streams[i].id), CUPTI_SUCCESS;
    return CUPTI_ERROR_INVALID_STREAM;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped) {
    static int asked;
    return *dropped = fault("dropping") && !asked++ ? 17 : 0, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc a, CUpti_BuffersCallbackCompleteFunc b) { return request = a, complete = b, CUPTI_SUCCESS; }
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc function) { return timestamp = function, CUPTI_SUCCESS; }
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) {
    if (attribute == 9 /* PER_THREAD_ACTIVITY_BUFFER, which 12.0 lacks */) MUST(!request && *size == 1), shares_buffers = !*(uint8_t *)value;
    return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityFlushPeriod(uint32_t ms) { return flush_period_ms = ms, CUPTI_SUCCESS; }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return kinds[kind] = 0, CUPTI_SUCCESS; }
CUptiResult cuptiGetVersion(uint32_t *version) { return *version = CUPTI_API_VERSION, CUPTI_SUCCESS; }
CUptiResult cuptiGetResultString(CUptiResult result, const char **text) { return *text = "an error", CUPTI_SUCCESS; }
CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *device) { return *device = current_device, CUPTI_SUCCESS; }
CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t *id) { return *id = (uintptr_t)node, CUPTI_SUCCESS; }

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = 1 + (fault("second_gpu") || fault("idle_gpu")), CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { return snprintf(name, size, "%s", gpu_name), CUDA_SUCCESS; }
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return memset(uuid, 0xa0 + device, sizeof *uuid), CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) { return *bytes = gpu_bytes, CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    return *value = attributes[which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? 0 : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 1 : which == CU_DEVICE_ATTRIBUTE_CLOCK_RATE ? 3 : 2], CUDA_SUCCESS;
}

/* ---- Playback ---- */

static char *word(char **line) { return strsep(line, " "); }
static uint64_t number(char **line) { return strtoull(word(line), NULL, 10); }

static size_t unhex(const char *hex, void *bytes) {
    size_t length = 0;
    for (; hex[0] && hex[1]; hex += 2) ((uint8_t *)bytes)[length++] = strtoul((char[]){hex[0], hex[1], 0}, NULL, 16);
    return length;
}

/* Added to the capture's times. */
static uint64_t shift;
static struct { uintptr_t address; char *text; } names[MAX];
static int name_count;

static void adapt(uint8_t *record, int returned) {
    const Layout *layout = layout_of(record);
    MUST(kinds[layout->kind]);
    uint64_t *times = (uint64_t *)(record + layout->start);
    for (size_t i = 0; i < 2; i++)
        if (times[i] && (returned || !fault("raw_times"))) times[i] += shift + (!returned && fault("moving_times"));
        else if (times[i]) times[i] += 1ull << 60;
#define MOVE(KIND, type) if (layout->kind == CUPTI_ACTIVITY_KIND_##KIND) ((type *)record)->deviceId = device_of(((type *)record)->streamId)
    MOVE(CONCURRENT_KERNEL, CUpti_ActivityKernel10);
    MOVE(MEMCPY, CUpti_ActivityMemcpy6);
    MOVE(MEMSET, CUpti_ActivityMemset4);
    if (layout->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) return;
    CUpti_ActivityKernel10 *kernel = (void *)record;
    for (int i = 0; i < name_count; i++)
        if (names[i].address == (uintptr_t)kernel->name) return (void)(kernel->name = names[i].text);
}

static struct { uint8_t *bytes; size_t size; } lent[MAX];

/* CUPTI asks for a buffer before the first call whose record goes into it has returned. */
static void ask_for_buffers(char **lines) {
    size_t max_records;
    for (int index; strcmp(*lines, "flushed"); lines++) {
        if (sscanf(*lines, "buffer %d", &index) != 1 || lent[index].bytes) continue;
        request(&lent[index].bytes, &lent[index].size, &max_records);
        for (size_t i = 0; i < lent[index].size; i++) MUST(!lent[index].bytes[i]);
    }
}

static void play_buffer(char *line) {
    static uint8_t bytes[BUFFER_BYTES + 8] __attribute__((aligned(8)));
    int index = number(&line), returned = number(&line);
    size_t length = unhex(line, bytes);
    MUST(length <= lent[index].size);
    for (size_t at = 0; at < length; at += record_size(bytes + at)) adapt(bytes + at, returned);
    /* These faults show the buffer for one flush before it comes back. */
    if (returned && (fault("raw_times") || fault("moving_times")) && length) {
        static uint8_t early[sizeof bytes] __attribute__((aligned(8)));
        unhex(line, early);
        for (size_t at = 0; at < length; at += record_size(early + at)) adapt(early + at, 0);
        memcpy(lent[index].bytes, early, length);
        allow_flushes(1, 1);
    }
    memcpy(lent[index].bytes, bytes, length);
    if (returned) complete(NULL, 0, lent[index].bytes, lent[index].size, length);
}

static void notify(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    if (enabled[domain][id]) callback(NULL, domain, id, data);
}

static void play_call(int entering, char *line) {
    static __thread struct { CUpti_CallbackData data; uint64_t scratch, handle, arguments[8], pointed_to[16]; CUresult status; } calls[8], *call;
    static __thread int depth;
    CUpti_CallbackId id = number(&line);
    uint32_t correlation = number(&line);
    call = &calls[entering ? depth++ : --depth];
    if (entering) {
        call->data = (CUpti_CallbackData){.functionName = function_names[id], .functionParams = call->arguments,
                                          .correlationData = &call->scratch, .correlationId = correlation};
        call->data.context = (CUcontext)number(&line);
        word(&line);
        call->data.symbolName = word(&line);
        unhex(word(&line), call->arguments);
        int creates = id == CUPTI_DRIVER_TRACE_CBID_cuMemCreate;
        if (unhex(line, call->pointed_to)) call->arguments[creates ? 2 : 0] = (uintptr_t)call->pointed_to;
        if (makes_memory(function_names[id])) call->arguments[0] = (uintptr_t)&call->handle;
    } else {
        call->status = number(&line), call->handle = number(&line);
        call->data.callbackSite = CUPTI_API_EXIT, call->data.functionReturnValue = &call->status;
    }
    notify(CUPTI_CB_DOMAIN_DRIVER_API, id, &call->data);
}

static void play_resource(char *line) {
    CUpti_CallbackId id = number(&line);
    CUpti_GraphData graph = {.node = (CUgraphNode)number(&line)};
    graph.originalNode = (CUgraphNode)number(&line);
    CUcontext context = (CUcontext)number(&line);
    int devices = id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED && fault("second_gpu") ? 2 : 1;
    for (current_device = 0; current_device < devices; current_device++)
        notify(CUPTI_CB_DOMAIN_RESOURCE, id, &(CUpti_ResourceData){.context = context, .resourceDescriptor = &graph});
    current_device = 0;
}

typedef struct { uint64_t tid; sem_t go; char *kind, *line; } Player;
static sem_t done;

static void *play_thread(void *argument) {
    Player *player = argument;
    if (player->tid != (uint64_t)-1 && getenv("STAND_IN_THREAD_NAME")) prctl(PR_SET_NAME, getenv("STAND_IN_THREAD_NAME"));
    for (;; sem_post(&done)) {
        sem_wait(&player->go);
        if (!strcmp(player->kind, "push")) nvtxRangePushA(player->line);
        else if (!strcmp(player->kind, "pop")) nvtxRangePop();
        else if (!strcmp(player->kind, "resource")) play_resource(player->line);
        else play_call(!strcmp(player->kind, "enter"), player->line);
    }
    return NULL;
}

/* Runs one event, at its time, on the thread that stands for its own. */
static void play_on_thread(char *kind, char *line) {
    static Player players[MAX_THREADS];
    static uint64_t first_tid;
    uint64_t tid = number(&line), ns = number(&line);
    if (!first_tid) first_tid = tid, shift = timestamp() - ns;
    while (timestamp() < ns + shift) usleep(20);
    if (tid == first_tid) tid = -1;
    Player *player = players;
    while (player->tid && player->tid != tid) player++;
    if (!player->tid) {
        pthread_t thread;
        player->tid = tid;
        sem_init(&player->go, 0, 0);
        pthread_create(&thread, NULL, play_thread, player);
    }
    player->kind = kind, player->line = line;
    sem_post(&player->go);
    sem_wait(&done);
}

int play(int argc, char **argv) {
    static char *lines[1 << 16];
    int count = 0, last_flush = 0;
    FILE *capture = fopen(argv[1], "r");
    for (size_t size = 0; getline(&lines[count], &size, capture) > 0; size = 0, count++) {
        unsigned id;
        char name[256];
        lines[count][strcspn(lines[count], "\n")] = 0;
        if (sscanf(lines[count], "enter %*u %*u %u %*u %*u %255s", &id, name) == 2) function_names[id] = strdup(name);
        if (!strcmp(lines[count], "flushed")) last_flush = count;
    }
    sem_init(&done, 0, 0);
    int (*inject)(void) = dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection");
    MUST(inject() == 1);
    if (!callback) return 0;
    if (fault("rival")) {
        CUpti_SubscriberHandle second;
        CUptiResult (*subscribe)(CUpti_SubscriberHandle *, CUpti_CallbackFunc, void *) = dlsym(RTLD_DEFAULT, "cuptiSubscribe");
        MUST(subscribe(&second, NULL, NULL) == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
    }

    allow_flushes(0, 1);
    ask_for_buffers(lines);
    for (int i = 0; i <= last_flush; i++) {
        char *line = lines[i], *kind = word(&line);
        if (!strcmp(kind, "flushed")) {
            /* A program that ends by itself leaves its last buffers to the exit handler. */
            if (i < last_flush || argc > 2) allow_flushes(1, 1);
            if (i < last_flush) ask_for_buffers(lines + i + 1);
        } else if (!strcmp(kind, "buffer")) play_buffer(line);
        else if (!strcmp(kind, "name")) names[name_count].address = number(&line), names[name_count++].text = line;
        else if (!strcmp(kind, "stream")) streams[stream_count].handle = number(&line), streams[stream_count++].id = number(&line);
        else if (!strcmp(kind, "device")) MUST(sscanf(line, "%d %d %d %zu %255[^\n]", attributes, attributes + 1, attributes + 2, &gpu_bytes, gpu_name) == 5);
        else if (strcmp(kind, "truth") && strcmp(kind, "kernel_ns")) play_on_thread(kind, line);
    }
    if (argc > 2 && !strcmp(argv[2], "kill")) raise(SIGKILL);
    printf("peer_copies=%d\n", kinds[CUPTI_ACTIVITY_KIND_MEMCPY2]);
    allow_flushes(1 << 30, 0);
    return 0;
}
