// Stands in for libnvidia-ml. A handle is a place in `uuids`, from 1.
#include <string.h>
#include <unistd.h>

enum { SUCCESS, NOT_SUPPORTED = 3, NOT_FOUND = 6 };
enum { MODERN = 1, OLD, INSTANCE, STUCK };
enum { IDLE = 1, APPLICATION_CLOCKS = 2, POWER_CAP = 4, THERMAL_SLOWDOWN = 0x40 };
static const char *uuids[] = {"GPU-modern", "GPU-old", "MIG-instance", "GPU-stuck"};

struct memory { unsigned version; unsigned long long total, reserved, free, used; };
struct field { unsigned id, scope; long long timestamp, latency; int type, status; unsigned long long value; };

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return strcpy(text, "580.1"), SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 3, SUCCESS; }

int nvmlDeviceGetHandleByUUID(const char *uuid, long *gpu) {
    for (*gpu = MODERN; *gpu <= STUCK; ++*gpu)
        if (!strcmp(uuid, uuids[*gpu - 1])) return SUCCESS;
    // That of a real GPU, in a capture.
    return *gpu = MODERN, strlen(uuid) == 40 ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetUtilizationRates(long gpu, unsigned rates[2]) {
    rates[0] = 87, rates[1] = 12;
    return gpu == MODERN || gpu == STUCK ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMemoryInfo_v2(long gpu, struct memory *memory) {
    while (gpu == STUCK) pause();
    memory->used = (unsigned long long)gpu << 32;
    return SUCCESS;
}

int nvmlDeviceGetFieldValues(long gpu, int count, struct field *field) {
    field->status = gpu == MODERN && field->id == 186 ? SUCCESS : NOT_SUPPORTED;
    field->type = 1, field->value = 650000;
    return SUCCESS;
}

int nvmlDeviceGetPowerUsage(long gpu, unsigned *milliwatts) {
    *milliwatts = 70000;
    return gpu == INSTANCE ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetClockInfo(long gpu, int clock, unsigned *megahertz) {
    *megahertz = (unsigned[]){1, 1980, 2619, 1}[clock];
    return gpu == MODERN ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetTemperature(long gpu, int sensor, unsigned *celsius) {
    *celsius = 61;
    return gpu == MODERN ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(long gpu, unsigned long long *reasons) {
    static int calls;
    if (gpu != MODERN) return NOT_SUPPORTED;
    calls++;
    *reasons = calls == 1 ? IDLE | APPLICATION_CLOCKS : calls == 2 ? POWER_CAP : THERMAL_SLOWDOWN;
    return SUCCESS;
}

// A sample is the count of those taken so far. The load of metric N is 10 times N, and then 1 more each time.
struct loads {
    unsigned version, count;
    long before, after;
    struct { unsigned id, status; double value; const char *texts[3]; } metrics[];
};

int nvmlGpmQueryDeviceSupport(long gpu, unsigned support[2]) { return support[1] = gpu == MODERN, SUCCESS; }
int nvmlGpmSampleAlloc(long *sample) { static long taken; return *sample = ++taken, SUCCESS; }
int nvmlGpmSampleGet(long gpu, long sample) { return SUCCESS; }
int nvmlGpmSampleFree(long sample) { return SUCCESS; }

int nvmlGpmMetricsGet(struct loads *loads) {
    for (unsigned i = 0; i < loads->count; i++) {
        loads->metrics[i].status = loads->metrics[i].id <= 3 && loads->after == loads->before + 1 ? SUCCESS : NOT_SUPPORTED;
        loads->metrics[i].value = 10 * loads->metrics[i].id + loads->before - 1.2;
        for (int text = 0; text < 3; text++) loads->metrics[i].texts[text] = "";
    }
    return SUCCESS;
}
