/* The kinds of record in a capture, as CUPTI 13.0's own header lays them out. */
#pragma once
#include <cupti.h>
#include <stddef.h>

enum { BUFFER_BYTES = 1 << 18, ARGUMENT_BYTES = 48 };
#define UNFINISHED 0x80000000u

typedef struct {
    CUpti_ActivityKind kind;
    size_t size, first_time, times;
} Layout;

#define LAYOUT(kind, type, first_time, times) {CUPTI_ACTIVITY_KIND_##kind, sizeof(type), offsetof(type, first_time), times}
static const Layout LAYOUTS[] = {
    LAYOUT(CONCURRENT_KERNEL, CUpti_ActivityKernel10, start, 2),
    LAYOUT(MEMCPY, CUpti_ActivityMemcpy6, start, 2),
    LAYOUT(MEMCPY2, CUpti_ActivityMemcpyPtoP4, start, 2),
    LAYOUT(MEMSET, CUpti_ActivityMemset4, start, 2),
    LAYOUT(GRAPH_TRACE, CUpti_ActivityGraphTrace2, start, 2),
    LAYOUT(MEMORY2, CUpti_ActivityMemory4, timestamp, 1),
    {0},
};

static inline uint32_t kind_of(const void *record) { return *(const uint32_t *)record & ~UNFINISHED; }

static inline const Layout *layout_of(const void *record) {
    const Layout *layout = LAYOUTS;
    while (layout->size && layout->kind != kind_of(record)) layout++;
    return layout;
}

/* 0 past the last record. */
static inline size_t record_size(const void *record) { return layout_of(record)->size; }
