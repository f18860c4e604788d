/* With -DLIBRARY, a stand-in for NCCL over the stand-in for the driver. Otherwise a rank that calls it. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct { char bytes[128]; } Id;
typedef struct { int ranks; } *Comm;
enum { FLOAT = 7, BFLOAT16 = 9 };

int ncclCommInitRank(Comm *, int, Id, int), ncclAllReduce(void *, void *, size_t, int, int, Comm, void *);
int ncclSend(void *, size_t, int, int, Comm, void *), ncclRecv(void *, size_t, int, int, Comm, void *), ncclGroupEnd(void);
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSynchronize(void);
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);

#ifdef LIBRARY
static int launch(unsigned us) { return cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&us}, NULL); }

int ncclCommInitRank(Comm *comm, int ranks, Id id, int rank) {
    return *comm = malloc(sizeof **comm), (*comm)->ranks = ranks, id.bytes[127] != 'z' || rank >= ranks;
}
int ncclCommCount(Comm comm, int *ranks) { return *ranks = comm->ranks, 0; }
int ncclCommCuDevice(Comm comm, int *device) { return *device = 0, 0; }
/* Its stream, which is on the stack, says how long it takes. */
int ncclAllReduce(void *in, void *out, size_t count, int type, int op, Comm comm, void *stream) {
    return op < 0 ? 4 : comm->ranks > 1 ? launch((size_t)stream) : 0;
}
int ncclSend(void *in, size_t count, int type, int peer, Comm comm, void *stream) { return 0; }
int ncclRecv(void *out, size_t count, int type, int peer, Comm comm, void *stream) { return 0; }
int ncclGroupEnd(void) { return launch(100); }
#else
int main(void) {
    int rank = atoi(getenv("RANK")), failures = cuInit(0) + cuDevicePrimaryCtxRetain(&(void *){0}, 0);
    Comm both, alone;
    Id id;
    memset(&id, 'z', sizeof id), failures += ncclCommInitRank(&both, 2, id, rank);
    id.bytes[0] = rank, failures += ncclCommInitRank(&alone, 1, id, 0);
    failures += ncclAllReduce(NULL, NULL, 5, FLOAT, -1, both, NULL) != 4;
    for (int turn = 0; turn < 3; turn++) failures += ncclAllReduce(NULL, NULL, 1000, FLOAT, 0, both, (void *)(rank ? 1000L : 4000L));
    failures += ncclAllReduce(NULL, NULL, 16, BFLOAT16, 0, alone, NULL);
    failures += ncclRecv(NULL, 50, FLOAT, !rank, both, NULL) + ncclSend(NULL, 50, FLOAT, !rank, both, NULL) + ncclGroupEnd();
    return failures + cuCtxSynchronize();
}
#endif
