/* Runs a stand-in's `play` in a session of its own, and prints each record as JSON.
 *
 * FILTERS has the kinds of filter, each with its flags, as in "9:8 4:0". With -DOWN_PLAY it launches three kernels
 * through the driver, works, and sleeps. */
#include <inttypes.h>
#include <lanescope.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define CHECK(call) if ((call) != LANESCOPE_OK) fprintf(stderr, "%s\n", lanescope_last_error()), exit(1)

int play(int argc, char **argv);

#ifdef OWN_PLAY
#include "gpu.h"

int play(int argc, char **argv) {
    Gpu gpu = open_gpu();
    lanescope_range_push("work");
    launch(gpu, 3, 1), wait_for(gpu);
    for (clock_t began = clock(); clock() - began < CLOCKS_PER_SEC / 10;)
        for (volatile int turn = 0; turn < 100000; turn++) {}
    usleep(20000);
    return lanescope_range_pop();
}
#endif

static void print(const lanescope_batch *batch, void *out) {
    for (size_t i = 0; i < batch->count; i++) {
        const lanescope_record *it = lanescope_batch_record(batch, i);
        const lanescope_frame *frame = it->stack;
        while (frame && !*frame->module) frame = frame->caller;
        fprintf(out, "{\"kind\":%u,\"name\":\"%s\",\"detail\":\"%s\",\"ns\":%" PRId64 ",\"id\":%" PRIu64 ",\"count\":%" PRIu64 ",\"mask\":%" PRIu64
                ",\"instruction\":%" PRIu64 ",\"value\":%f,\"range\":\"%s\",\"module\":\"%s\",\"lost\":%" PRIu64 "}\n",
                it->kind, it->name, it->detail, it->duration_ns, it->id, it->count, it->mask,
                it->instruction, it->value, it->ranges ? it->ranges->text : "", frame ? frame->module : "", batch->lost);
    }
}

int main(int argc, char **argv) {
    lanescope_session session;
    lanescope_filter_config filter = {sizeof filter, .counters = getenv("COUNTERS"), .interval_ns = 100000};
    lanescope_buffer_config buffer = {sizeof buffer, .callback = print, .user = fopen("records", "w")};
    CHECK(lanescope_buffer_create(&buffer, &filter.buffer));
    CHECK(lanescope_session_create(&(lanescope_session_config){sizeof(lanescope_session_config)}, &session));
    int length;
    for (const char *rest = getenv("FILTERS"); sscanf(rest, "%u:%u%n", &filter.kind, &filter.flags, &length) == 2; rest += length)
        CHECK(lanescope_filter_create(session, &filter, NULL));
    CHECK(lanescope_session_start(session));
    int status = play(argc, argv);
    CHECK(lanescope_session_destroy(session));
    CHECK(lanescope_buffer_destroy(filter.buffer));
    return status;
}
