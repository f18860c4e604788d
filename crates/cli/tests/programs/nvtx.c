/* Each form of NVTX that lanescope takes. */
#define _GNU_SOURCE
#include <assert.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <unistd.h>

static nvtxEventAttributes_t message(nvtxMessageType_t type, const void *text) {
    return (nvtxEventAttributes_t){.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE, .messageType = type, .message.ascii = text};
}

static void *worker(void *range) {
    nvtxNameOsThreadA(pthread_self(), "helper");
    nvtxRangePushA("in thread");
    nvtxRangePop();
    nvtxRangeEnd(*(nvtxRangeId_t *)range);
    pthread_exit((void *)7);
}

int main(void) {
    nvtxNameOsThreadW(gettid(), L"première");
    nvtxDomainHandle_t library = nvtxDomainCreateA("library");
    assert(library == nvtxDomainCreateW(L"library"));
    nvtxEventAttributes_t registered = message(NVTX_MESSAGE_TYPE_REGISTERED, nvtxDomainRegisterStringA(library, "registered"));
    nvtxEventAttributes_t wide = message(NVTX_MESSAGE_TYPE_UNICODE, L"wïde"), none = message(NVTX_MESSAGE_UNKNOWN, 0);

    /* The domains' stacks are apart, so these two overlap and do not nest. */
    assert(nvtxRangePushA("outer") == 0);
    assert(nvtxDomainRangePushEx(library, &registered) == 0);
    assert(nvtxRangePushEx(&wide) == 1);
    assert(nvtxRangePop() == 1);
    assert(nvtxRangePop() == 0);
    assert(nvtxRangePop() < 0);
    assert(nvtxDomainRangePop(library) == 0);

    pthread_t thread;
    void *result;
    nvtxRangeId_t crossing = nvtxRangeStartW(L"crossing");
    nvtxRangePushA("creator");
    pthread_create(&thread, NULL, worker, &crossing);
    nvtxRangePop();
    pthread_join(thread, &result);
    assert(result == (void *)7);

    nvtxDomainRangeEnd(library, nvtxDomainRangeStartEx(library, &none));
    nvtxRangeEnd(123456789);
    nvtxMarkA("mark");
    nvtxDomainMarkEx(library, &registered);
    nvtxDomainDestroy(library);
    nvtxRangePushA("never popped");
}
