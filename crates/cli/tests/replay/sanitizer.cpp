/* Stands in for the Sanitizer API, and runs the real patch.cu on the CPU, with a coroutine for each lane. The kernel is
 * made up after `divergent`'s `chase`, at its real offsets. Nothing here was captured from a GPU.
 *
 * Usage: play LAUNCHES. It reads divergent.cubin from the current folder. STAND_IN may name a fault:
 *   full       the log has room for only 10 more events
 *   no_memory  the log cannot be allocated
 *   no_copies  nothing can be copied to the GPU
 *   unpatched  the module cannot be patched
 *   tuned      the module is loaded anew before each launch, and an NCCL kernel runs too
 */
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <sanitizer.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <vector>

#define MUST(condition) ((condition) ? (void)0 : (fprintf(stderr, "stand-in: expected %s\n", #condition), abort()))

/* ---- A warp ---- */

static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim{32, 2, 1}, gridDim{3, 2, 1};
static ucontext_t scheduler, lanes[32];
static unsigned active_mask, unfinished;
static uint64_t clock_ns;
static std::vector<unsigned long long> offered[32];

/* Lets the other lanes offer their values, and gives the mask of those that `agrees` takes. */
static unsigned vote(unsigned mask, unsigned long long value, std::function<bool(unsigned long long)> agrees) {
    const unsigned lane = threadIdx.x, round = offered[lane].size();
    MUST(mask == active_mask);
    offered[lane].push_back(value);
    swapcontext(&lanes[lane], &scheduler);
    unsigned result = 0;
    for (unsigned other = 0; other < 32; other++)
        if (mask >> other & 1) result |= unsigned{agrees(offered[other].at(round))} << other;
    return result;
}

#define __device__
#define __forceinline__ static inline
#define __noinline__
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
static unsigned __activemask() { return active_mask; }
static unsigned __ballot_sync(unsigned mask, bool is_true) { return vote(mask, is_true, [](auto other) { return other; }); }
static unsigned __match_any_sync(unsigned mask, unsigned long long value) { return vote(mask, value, [=](auto other) { return other == value; }); }
static void __syncwarp(unsigned mask) { __ballot_sync(mask, true); }
static unsigned long long atomicAdd(unsigned long long *count, unsigned long long more) { return (*count += more) - more; }
static void read_registers(uint64_t *time_ns, uint32_t *processor, uint32_t *slot) {
    *time_ns = clock_ns += 32, *processor = 100 + blockIdx.y * gridDim.x + blockIdx.x, *slot = threadIdx.y;
}

#include "../../../cuda/src/inside_kernels/thread_trace/patch.cu"

static void in_lanes(unsigned mask, std::function<void(uint64_t lane)> work) {
    static char stacks[32][1 << 16];
    static std::function<void(uint64_t)> current;
    current = work, active_mask = unfinished = mask;
    for (unsigned lane = 0; lane < 32; lane++) {
        getcontext(&lanes[lane]), offered[lane].clear();
        lanes[lane].uc_stack = {stacks[lane], 0, sizeof stacks[lane]}, lanes[lane].uc_link = &scheduler;
        makecontext(&lanes[lane], [] { current(threadIdx.x), unfinished &= ~(1u << threadIdx.x); }, 0);
    }
    while (unfinished)
        for (threadIdx.x = 0; threadIdx.x < 32; threadIdx.x++)
            if (unfinished >> threadIdx.x & 1) swapcontext(&scheduler, &lanes[threadIdx.x]);
}

/* ---- The library ---- */

static const auto CONTEXT = (CUcontext)0x1000;
static const auto MODULE = (CUmodule)0x2000;
static const auto STREAM = (Sanitizer_StreamHandle)0x3000;
static const uint64_t CHASE = 0x7f0000010000;
static Sanitizer_CallbackFunc callback;
static bool domains[SANITIZER_CB_DOMAIN_SIZE], has_image, is_patched, is_running;
static std::map<Sanitizer_InstructionId, void *> patches;
static void *launch_data;
static int allocations;

static bool fault(const char *name) { return !strcmp(getenv("STAND_IN") ?: "", name); }
#define OK SANITIZER_SUCCESS

SanitizerResult sanitizerGetResultString(SanitizerResult, const char **text) { return *text = "an error", OK; }
SanitizerResult sanitizerSubscribe(Sanitizer_SubscriberHandle *, Sanitizer_CallbackFunc function, void *) { return callback = function, OK; }
SanitizerResult sanitizerEnableDomain(uint32_t on, Sanitizer_SubscriberHandle, Sanitizer_CallbackDomain domain) { return domains[domain] = on, OK; }
SanitizerResult sanitizerAddPatches(const void *image, CUcontext context) { return MUST(!has_image && context == CONTEXT && *(const uint32_t *)image == 0xba55ed50), has_image = true, OK; }
SanitizerResult sanitizerPatchInstructions(Sanitizer_InstructionId id, CUmodule, const char *name) { return MUST(has_image && (patches[id] = dlsym(RTLD_DEFAULT, name))), OK; }
/* The real one annotates its own work. */
SanitizerResult sanitizerPatchModule(CUmodule module) { return nvtxRangePushA("patch"), nvtxRangePop(), (is_patched = module == MODULE && !fault("unpatched")) ? OK : SANITIZER_ERROR_NOT_COMPATIBLE; }
SanitizerResult sanitizerSetLaunchCallbackData(Sanitizer_LaunchHandle, CUfunction, Sanitizer_StreamHandle stream, const void *data) { return MUST(stream == STREAM), launch_data = (void *)data, OK; }
SanitizerResult sanitizerGetFunctionPcAndSize(CUmodule module, const char *, uint64_t *pc, uint64_t *size) { return MUST(module == MODULE), *pc = CHASE, *size = 0x300, OK; }
SanitizerResult sanitizerAlloc(CUcontext, void **address, size_t size) { return fault("no_memory") ? SANITIZER_ERROR_OUT_OF_MEMORY : (MUST(!allocations++), *address = calloc(size, 1), OK); }
SanitizerResult sanitizerMemcpyHostToDeviceAsync(void *to, void *from, size_t size, Sanitizer_StreamHandle) { return fault("no_copies") ? SANITIZER_ERROR_UNKNOWN : (memcpy(to, from, size), OK); }
SanitizerResult sanitizerMemcpyDeviceToHost(void *to, void *from, size_t size, Sanitizer_StreamHandle) { return MUST(!is_running), memcpy(to, from, size), OK; }
SanitizerResult sanitizerStreamSynchronize(Sanitizer_StreamHandle stream) { return is_running = stream != STREAM, OK; }

/* ---- The program ---- */

static void notify(Sanitizer_CallbackDomain domain, Sanitizer_CallbackId id, const void *data) {
    if (domains[domain]) callback(nullptr, domain, id, data);
}

#define CALL(ID, Type, offset, ...) ((SanitizerCallback##Type)patches.at(SANITIZER_INSTRUCTION_##ID))(launch_data, CHASE + offset, ##__VA_ARGS__)
enum { READ = SANITIZER_MEMORY_DEVICE_FLAG_READ, WRITE = SANITIZER_MEMORY_DEVICE_FLAG_WRITE, ALL = ~0u };

static void access(uint64_t offset, unsigned mask, uint64_t bytes_apart, unsigned flags) {
    in_lanes(mask, [=](uint64_t lane) { CALL(GLOBAL_MEMORY_ACCESS, MemoryAccess, offset, (void *)(0x10000 + lane * bytes_apart), 4, flags, nullptr); });
}

static void run_chase() {
    const std::function<void()> steps[] = {
        [] { in_lanes(ALL, [](auto) { CALL(BLOCK_ENTER, BlockEnter, 0); }); },
        [] { access(0x100, ALL, 256, READ); },
        [] { access(0x100, ALL, 256, READ); },
        [] { access(0x140, ALL, 4, WRITE); },
        [] { in_lanes(ALL, [](auto) { CALL(BARRIER, Barrier, 0x1000, 0, 64, 0); }); },
        [] { in_lanes(ALL, [](uint64_t lane) { CALL(MEMCPY_ASYNC, MemcpyAsync, 0x1020, (void *)(lane < 4 ? 0x10000 + 16 * lane : 0), 0, 16); }); },
        [] { access(0x1010, ALL, 0, READ | WRITE); },
        [] { in_lanes(0xffffff00, [](auto) { CALL(BLOCK_EXIT, BlockExit, 0x150); }); },
        [] { access(0x240, 0xff, 4, WRITE); },
        [] { in_lanes(0xff, [](auto) { CALL(BLOCK_EXIT, BlockExit, 0x250); }); },
    };
    for (auto &step : steps)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
                for (threadIdx.y = 0; threadIdx.y < blockDim.y; threadIdx.y++) step();
}

static void launch(const char *name) {
    Sanitizer_LaunchData data{};
    data.context = CONTEXT, data.hStream = STREAM, data.module = MODULE, data.functionName = name, data.hLaunch = (Sanitizer_LaunchHandle)0x4000;
    data.gridDim_x = gridDim.x, data.gridDim_y = gridDim.y, data.blockDim_x = blockDim.x, data.blockDim_y = blockDim.y, data.gridDim_z = data.blockDim_z = 1;
    notify(SANITIZER_CB_DOMAIN_LAUNCH, SANITIZER_CBID_LAUNCH_BEGIN, &data);
    if (Log *log = (Log *)launch_data; log && fault("full")) log->count = log->capacity - 10;
    if (is_patched) run_chase();
    is_running = true, data.gridDim_x = data.blockDim_x = 0;
    notify(SANITIZER_CB_DOMAIN_LAUNCH, SANITIZER_CBID_LAUNCH_END, &data);
}

/* A node that is given no data has whatever lay there. */
static void launch_graph() {
    Sanitizer_GraphNodeLaunchData node{};
    node.nodeType = CU_GRAPH_NODE_TYPE_KERNEL, node.launchData.hStream = STREAM, node.launchData.module = MODULE;
    launch_data = (void *)1;
    notify(SANITIZER_CB_DOMAIN_GRAPHS, SANITIZER_CBID_GRAPHS_NODE_LAUNCH_BEGIN, &node);
    if (is_patched) run_chase();
}

extern "C" int play(int, char **argv) {
    static char cubin[1 << 16];
    Sanitizer_ResourceModuleData module{CONTEXT, MODULE, 0, cubin};
    Sanitizer_ResourceContextData context{CONTEXT, 0};
    MUST(((int (*)())dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection"))() == 1);
    notify(SANITIZER_CB_DOMAIN_RESOURCE, SANITIZER_CBID_RESOURCE_CONTEXT_CREATION_FINISHED, &context);
    for (int number = 0; number < atoi(argv[1]); number++) {
        if (number && fault("tuned")) launch("ncclDevKernel"), notify(SANITIZER_CB_DOMAIN_RESOURCE, SANITIZER_CBID_RESOURCE_MODULE_UNLOAD_STARTING, &module);
        if (!number || fault("tuned")) {
            /* The bytes last only for the callback. */
            module.cubinSize = fread(cubin, 1, sizeof cubin, fopen("divergent.cubin", "r"));
            notify(SANITIZER_CB_DOMAIN_RESOURCE, SANITIZER_CBID_RESOURCE_MODULE_LOADED, &module);
            memset(cubin, 0, sizeof cubin);
        }
        nvtxRangePushA(number ? "step" : "warm-up");
        launch("chase");
        nvtxRangePop();
    }
    launch_graph();
    return puts("played"), 0;
}
