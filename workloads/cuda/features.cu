// Uses each traced part of CUDA once or twice.
//   nvcc -O2 -arch=sm_90 features.cu -o features -lcuda -ldl
// Prints the totals that a trace must reproduce. It ends with a kernel that it does not wait for.
#include <cuda.h>
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call)                                                  \
  do {                                                               \
    if (int status = (call)) {                                       \
      fprintf(stderr, "%s:%d: status %d\n", __FILE__, __LINE__, status); \
      exit(1);                                                       \
    }                                                                \
  } while (0)

constexpr size_t kMiB = 1 << 20;

__global__ void shaped(float* data) {
  __shared__ float fixed[256];
  fixed[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = fixed[(threadIdx.x + 1) % blockDim.x];
}
__global__ void clustered() {}
__global__ void cooperative() {}
__global__ void captured() {}
__global__ void own_stream() {}
__global__ void after_reset() { __nanosleep(1000000); }

// 1 stream waiting for an event, 1 thread waiting for an event, 3 kernels.
static void streams_and_events(float* data, cudaStream_t first, cudaStream_t second) {
  cudaEvent_t event;
  CHECK(cudaEventCreate(&event));
  shaped<<<dim3(2, 3, 4), dim3(32, 2, 1), 2048, first>>>(data);
  CHECK(cudaEventRecord(event, first));
  CHECK(cudaStreamWaitEvent(second, event));
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {2, 1, 1};
  const cudaLaunchConfig_t config{4, 32, 0, second, &cluster, 1};
  CHECK(cudaLaunchKernelEx(&config, clustered));
  CHECK(cudaLaunchCooperativeKernel((void*)cooperative, 1, 32, nullptr, 0, second));
  CHECK(cudaEventSynchronize(event));
}

// 3 replays of a kernel, a copy of 4 KiB and a memset of 8 KiB.
static void graph(float* data, cudaStream_t stream) {
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  nvtxRangePushA("capture");
  captured<<<1, 1, 0, stream>>>();
  nvtxRangePop();
  CHECK(cudaMemcpyAsync(data + 4096, data, 4096, cudaMemcpyDeviceToDevice, stream));
  CHECK(cudaMemsetAsync(data, 0, 8192, stream));
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&exec, graph));
  CHECK(cudaGraphDestroy(graph));
  nvtxRangePushA("replay");
  for (int i = 0; i < 3; ++i) CHECK(cudaGraphLaunch(exec, stream));
  nvtxRangePop();
  CHECK(cudaStreamSynchronize(stream));
  CHECK(cudaGraphExecDestroy(exec));
}

// 16 MiB from a pool, 8 MiB managed and 32 MiB mapped by hand, all at once.
static void allocations(cudaStream_t stream) {
  void *pooled, *managed;
  CHECK(cudaMallocAsync(&pooled, 16 * kMiB, stream));
  CHECK(cudaMallocManaged(&managed, 8 * kMiB));
  CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED};
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUmemGenericAllocationHandle handle;
  CUdeviceptr mapped;
  CHECK(cuMemCreate(&handle, 32 * kMiB, &properties, 0));
  CHECK(cuMemAddressReserve(&mapped, 32 * kMiB, 0, 0, 0));
  CHECK(cuMemMap(mapped, 32 * kMiB, 0, handle, 0));
  CHECK(cuMemUnmap(mapped, 32 * kMiB));
  CHECK(cuMemRelease(handle));
  CHECK(cudaFree(managed));
  CHECK(cudaFreeAsync(pooled, stream));
}

int main() {
  float* data;
  cudaStream_t first, second;
  CHECK(cudaMalloc(&data, 4 * kMiB));
  CHECK(cudaStreamCreate(&first));
  CHECK(cudaStreamCreate(&second));
  std::vector<char> pageable(kMiB);
  CHECK(cudaMemcpy(data, pageable.data(), kMiB, cudaMemcpyHostToDevice));
  streams_and_events(data, first, second);
  graph(data, second);
  allocations(first);
  own_stream<<<1, 1, 0, cudaStreamPerThread>>>();
  shaped<<<1, 2048>>>(data);  // too many threads: the launch fails
  if (cudaGetLastError() == cudaSuccess) return 1;
  CHECK(cudaDeviceReset());

  CHECK(cudaMalloc(&data, 58 * kMiB));  // a new peak only if the reset had freed nothing
  after_reset<<<1, 1>>>();
  printf("kernels=8 memcpys=4 h2d_bytes=%zu d2d_bytes=12288 memsets=3 memset_bytes=24576 nvtx_ranges=2 "
         "peak_bytes=%zu check=ok\n", kMiB, 60 * kMiB);
}
