/* The least that a tracer built on CUPTI can cost: it asks for kernels, copies and memsets, and throws
 * the records away. FLOOR_WHOLE_GRAPHS=1 asks for graphs whole. FLOOR_WINDOW=1 asks only between the first two
 * calls of cudaDeviceSynchronize, to show what CUPTI costs afterwards. */
#include <cupti.h>
#include <pthread.h>
#include <stdlib.h>

enum { BUFFER_BYTES = 4 << 20 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* A list, linked through each buffer's first word. */
static void *spare;

static void on_request(uint8_t **buffer, size_t *size, size_t *max_records) {
    pthread_mutex_lock(&lock);
    *buffer = spare ? spare : calloc(1, BUFFER_BYTES);
    spare = *(void **)*buffer;
    pthread_mutex_unlock(&lock);
    *size = BUFFER_BYTES;
    *max_records = 0;
}

static void on_completion(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
    pthread_mutex_lock(&lock);
    *(void **)buffer = spare;
    spare = buffer;
    pthread_mutex_unlock(&lock);
}

static void set_kinds(CUptiResult (*set)(CUpti_ActivityKind)) {
    if (set(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) || set(CUPTI_ACTIVITY_KIND_MEMCPY) || set(CUPTI_ACTIVITY_KIND_MEMSET) ||
        (getenv("FLOOR_WHOLE_GRAPHS") && set(CUPTI_ACTIVITY_KIND_GRAPH_TRACE)))
        abort();
}

static void on_wait(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    static int waits;
    if (((const CUpti_CallbackData *)data)->callbackSite == CUPTI_API_EXIT && ++waits <= 2)
        set_kinds(waits == 1 ? cuptiActivityEnable : cuptiActivityDisable);
}

static void at_exit(void) { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); }

int InitializeInjection(void) {
    CUpti_SubscriberHandle subscriber;
    if (cuptiActivityRegisterCallbacks(on_request, on_completion)) abort();
    if (!getenv("FLOOR_WINDOW")) set_kinds(cuptiActivityEnable);
    else if (cuptiSubscribe(&subscriber, on_wait, NULL) ||
             cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020))
        abort();
    atexit(at_exit);
    return 1;
}
