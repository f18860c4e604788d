/* `critical` takes 4 ms of a turn's 8, and the rest is a sleep. `beside` takes 3 ms on another thread, and holds nothing up.
 * Usage: stages TURNS, or with 0 it never ends. */
#include "roctx.h"

#include <pthread.h>
#include <time.h>

static pthread_barrier_t both;

static long cpu_us(void) {
    struct timespec time;
    return clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time), time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

#define BURN(us) for (long until = cpu_us() + us; cpu_us() < until;) for (volatile int turn = 0; turn < 50000; turn++)
__attribute__((noipa)) void critical(void) { BURN(4000); }
__attribute__((noipa)) void beside(void) { BURN(3000); }

static void *helper(void *unused) {
    for (;;) beside(), pthread_barrier_wait(&both);
    return unused;
}

int main(int count, char **words) {
    pthread_t thread;
    pthread_barrier_init(&both, NULL, 2), pthread_create(&thread, NULL, helper, NULL);
    for (int left = atoi(words[count - 1]); --left;) roctxRangePushA("turn"), critical(), usleep(4000), pthread_barrier_wait(&both), roctxRangePop();
}
