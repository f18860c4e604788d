/* The cost of MPI's calls. Each rank talks to itself, so that no wait hides it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

static double now_ns(void) {
    struct timespec time;
    return clock_gettime(CLOCK_MONOTONIC, &time), time.tv_sec * 1e9 + time.tv_nsec;
}

static int by_size(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

/* In bursts, as a program that computes makes them, and the median of those. */
enum { BURSTS = 100, TURNS = 2000 };
#define TIME(name, calls, ...) do { \
    double ns[BURSTS]; \
    for (int burst = 0; burst < BURSTS; burst++, usleep(5000)) { \
        double start = now_ns(); \
        for (int turn = 0; turn < TURNS; turn++) { __VA_ARGS__; } \
        ns[burst] = (now_ns() - start) / TURNS / calls; \
    } \
    qsort(ns, BURSTS, sizeof *ns, by_size), printf(name "_ns=%.1f ", ns[BURSTS / 2]); \
} while (0)

int main(int count, char **words) {
    int out = 1, in, flag;
    MPI_Request requests[2];
    MPI_Init(&count, &words);
    TIME("clocks", 1, __rdtsc(), __rdtsc());
    TIME("allreduce", 1, MPI_Allreduce(&out, &in, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF));
    TIME("sendrecv", 1, MPI_Sendrecv(&out, 1, MPI_INT, 0, 0, &in, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE));
    TIME("requests", 3, MPI_Irecv(&in, 1, MPI_INT, 0, 0, MPI_COMM_SELF, requests), MPI_Isend(&out, 1, MPI_INT, 0, 0, MPI_COMM_SELF, requests + 1),
         MPI_Waitall(2, requests, (MPI_Status[2]){}));
    TIME("probe", 1, MPI_Iprobe(0, 0, MPI_COMM_SELF, &flag, MPI_STATUS_IGNORE));
    double start = now_ns();
    for (int turn = 0; turn < 5000000; turn++) MPI_Allreduce(&out, &in, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    printf("flood_ns=%.1f\n", (now_ns() - start) / 5000000);
    return MPI_Finalize();
}
