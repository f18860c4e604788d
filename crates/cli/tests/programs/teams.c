/* Two OpenMP threads. Sleeps stand for work, so that the times hold on a busy machine. */
#include <omp.h>
#include <unistd.h>

__attribute__((noinline)) void slow_half(void) { usleep(20000); __asm__ volatile(""); }

__attribute__((noinline)) void uneven(void) {
#pragma omp parallel num_threads(2)
    {
        if (omp_get_thread_num() == 1) slow_half();
#pragma omp barrier
        if (omp_get_thread_num() == 1) slow_half();
    }
    __asm__ volatile("");
}

__attribute__((noinline)) void tasks(void) {
#pragma omp parallel num_threads(2)
#pragma omp single
    for (int task = 0; task < 20; task++) {
#pragma omp task
        usleep(10000);
    }
    __asm__ volatile("");
}

int main(int count, char **words) {
    for (int turn = 0; turn < 5 && count == 1; turn++) uneven(), usleep(5000);
    if (count == 1) tasks();
#pragma omp parallel num_threads(2) if (count > 1)
    for (volatile long turn = 0; turn < 200000000L * (count - 1); turn++) {}
}
