// Copies from memory that is not the context's own, which one GPU is enough for.
//   nvcc -O2 -arch=sm_90 peers.cu -o peers -lcuda
//   ./peers context|process
// The memory belongs to a second context, or to a child process. It arrives after the first copy.
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call)                                                      \
  do {                                                                   \
    if (int status = (call)) {                                           \
      fprintf(stderr, "%s:%d: status %d\n", __FILE__, __LINE__, status); \
      exit(1);                                                           \
    }                                                                    \
  } while (0)

constexpr size_t kBytes = 1 << 20;

static CUdeviceptr allocate_in_primary(CUcontext* context) {
  CUdeviceptr memory;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(context, 0));
  CHECK(cuCtxSetCurrent(*context));
  CHECK(cuMemAlloc(&memory, 2 * kBytes));
  return memory;
}

int main(int argc, char** argv) {
  const bool forks = argc > 1 && !strcmp(argv[1], "process");
  int to_parent[2], to_child[2];
  CHECK(pipe(to_parent) || pipe(to_child));
  CUcontext first, second;
  CUipcMemHandle handle;
  if (forks && !fork()) {
    CHECK(cuIpcGetMemHandle(&handle, allocate_in_primary(&first)));
    CHECK(write(to_parent[1], &handle, sizeof handle) != sizeof handle);
    close(to_child[1]);
    return read(to_child[0], &handle, 1);
  }
  close(to_parent[1]);

  CUdeviceptr own = allocate_in_primary(&first), other;
  CHECK(cuMemcpyPeer(own, first, own + kBytes, first, kBytes));
  if (forks) {
    CHECK(read(to_parent[0], &handle, sizeof handle) != sizeof handle);
    CHECK(cuIpcOpenMemHandle(&other, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    CHECK(cuMemcpyDtoD(own, other, kBytes));
  } else {
    CHECK(cuCtxCreate(&second, nullptr, 0, 0));
    CHECK(cuMemAlloc(&other, kBytes));
    CHECK(cuMemcpyPeer(own, first, other, second, kBytes));
    CHECK(cuCtxSynchronize());
    CHECK(cuCtxSetCurrent(first));
  }
  CHECK(cuCtxSynchronize());
  close(to_child[1]);
  wait(nullptr);
  printf("memcpys=2 bytes=%zu\n", 2 * kBytes);
}
