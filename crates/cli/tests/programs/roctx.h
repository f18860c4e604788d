/* ROCTx as AMD documents it. The symbols are weak, so the programs link with no ROCm. */
#pragma once
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WEAK __attribute__((weak))
WEAK void roctxMarkA(const char *message);
WEAK int roctxRangePushA(const char *message);
WEAK int roctxRangePop(void);
WEAK uint64_t roctxRangeStartA(const char *message);
WEAK void roctxRangeStop(uint64_t id);
WEAK int roctxNameOsThread(const char *name);

#define MUST(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))

static inline void ranges(const char *label, long count) {
    while (count--) roctxRangePushA(label), roctxRangePop();
}
