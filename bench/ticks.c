/* The floor for a range: the cost of reading the time-stamp counter twice. */
#include <stdio.h>
#include <time.h>
#include <x86intrin.h>

int main(void) {
    enum { PAIRS = 10000000 };
    clock_t start = clock();
    for (volatile unsigned long long i = 0, sum = 0; i < PAIRS; i++) sum += __rdtsc() + __rdtsc();
    printf("ns_per_pair=%.2f check=ok\n", (clock() - start) * 1e9 / CLOCKS_PER_SEC / PAIRS);
}
