// Dies of SIGKILL with GPU work in flight.
//   nvcc -O2 -arch=sm_90 killed.cu -o killed
//   ./killed queue   600 kernels of 5 ms, queued at once
//   ./killed spin    1,000 short kernels, one that spins for 5 s, and 10 behind it
// Prints how many kernels were launched, and how many had ended 250 ms before the kill.
#include <cuda_runtime.h>
#include <signal.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

__device__ void wait_and_count(unsigned long long ns, volatile unsigned* ended) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < ns);
  *ended = *ended + 1;
}

__global__ void work(unsigned long long ns, unsigned* ended) { wait_and_count(ns, ended); }
__global__ void spinner(unsigned* ended) { wait_and_count(5000000000ull, ended); }

int main(int argc, char** argv) {
  const bool queue = argc > 1 && !strcmp(argv[1], "queue");
  unsigned* ended;
  cudaFuncAttributes loaded;  // Loading a kernel later would wait for those that are running.
  if (cudaMallocHost(&ended, sizeof *ended) || cudaFuncGetAttributes(&loaded, spinner)) return 1;
  *ended = 0;

  int launches = 0;
  for (; launches < (queue ? 600 : 1000); ++launches) work<<<1, 1>>>(queue ? 5000000 : 1000, ended);
  if (!queue) {
    spinner<<<1, 1>>>(ended);
    for (++launches; launches < 1011; ++launches) work<<<1, 1>>>(1000, ended);
  }
  if (cudaGetLastError()) return 1;

  const volatile unsigned& count = *ended;
  while (count < (queue ? 200 : 1000)) usleep(100);
  const unsigned before = count;
  usleep(250000);
  printf("launches=%d ended_250ms_before=%u ended_at_kill=%u\n", launches, before, count);
  fflush(stdout);
  raise(SIGKILL);
}
