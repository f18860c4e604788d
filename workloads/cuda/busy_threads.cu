// Two threads launch kernels without a break, while a third repeats something else.
//   nvcc -O2 -lineinfo -arch=sm_90 busy_threads.cu -o busy_threads
//   ./busy_threads [all|threads|copies|waits|streams|memory|events] [seconds=2]
// Each kernel adds one to a count. Prints one line with the number of kernels.
#include <cuda_runtime.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

static void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "%s\n", cudaGetErrorString(error));
  _Exit(1);
}

__global__ void count(unsigned* total) { atomicAdd(total, 1); }

static unsigned* total;
static std::atomic<unsigned> launched;

static void on_a_new_stream(int kernels) {
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  for (int i = 0; i < kernels; ++i, ++launched) count<<<1, 1, 0, stream>>>(total);
  check(cudaStreamSynchronize(stream));
  check(cudaStreamDestroy(stream));
}

int main(int argc, char** argv) {
  std::string what = argc > 1 ? argv[1] : "all";
  check(cudaMalloc(&total, sizeof *total));
  check(cudaMemset(total, 0, sizeof *total));
  check(cudaDeviceSynchronize());
  auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(argc > 2 ? atof(argv[2]) : 2);
  auto goes_on = [&] { return std::chrono::steady_clock::now() < end; };
  auto does = [&](const char* name) { return what == name || what == "all"; };

  std::atomic<bool> is_done{false};
  auto launch = [&] {
    while (!is_done) {
      for (int i = 0; i < 20; ++i, ++launched) count<<<1, 1, 0, cudaStreamPerThread>>>(total);
      check(cudaStreamSynchronize(cudaStreamPerThread));
    }
  };
  std::thread first(launch), second(launch);
  unsigned counted;
  cudaEvent_t event;
  check(cudaEventCreate(&event));
  while (goes_on()) {
    if (does("threads")) std::thread([] { count<<<1, 1>>>(total), ++launched; }).join();
    if (does("copies")) check(cudaMemcpy(&counted, total, sizeof counted, cudaMemcpyDeviceToHost));
    if (does("waits")) check(cudaDeviceSynchronize());
    if (does("streams")) on_a_new_stream(3);
    if (void* block; does("memory")) check(cudaMalloc(&block, 4 << 20)), check(cudaFree(block));
    if (does("events")) check(cudaEventRecord(event)), check(cudaEventSynchronize(event));
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  is_done = true;
  first.join(), second.join();
  check(cudaDeviceSynchronize());
  check(cudaMemcpy(&counted, total, sizeof counted, cudaMemcpyDeviceToHost));
  printf("kernels=%u check=%s\n", counted, counted == launched ? "ok" : "FAILED");
  return counted != launched;
}
