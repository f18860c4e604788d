/* Scenes of MPI for three ranks, named by the first argument. Each result is checked, as the wrappers must not change it. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (void)(fprintf(stderr, "line %d\n", __LINE__), MPI_Abort(WORLD, 9)))
#define WORLD MPI_COMM_WORLD
#define NO_STATUS MPI_STATUS_IGNORE

static int rank, out[64], in[64];

/* A tag is also the message's number of integers. Rank 0 sends, and rank 2 receives. */
static void pairs(void) {
    MPI_Comm backwards, copy;
    MPI_Request requests[12];
    MPI_Status status;
    MPI_Message message;
    int index, flag = 0, count, indices[2];
    MPI_Comm_split(WORLD, 0, -rank, &backwards), MPI_Comm_dup(backwards, &copy);
    if (rank == 0) {
        for (int tag = 1; tag <= 6; tag++) MPI_Send(out, tag, MPI_INT, 2, tag, WORLD);
        MPI_Ssend(out, 7, MPI_INT, 0, 7, backwards), MPI_Send(out, 8, MPI_INT, 0, 8, copy);
        MPI_Send_init(out, 9, MPI_INT, 2, 9, WORLD, requests);
        for (int turn = 0; turn < 2; turn++) MPI_Start(requests), MPI_Wait(requests, NO_STATUS);
        MPI_Request_free(requests);
        for (int at = 0; at < 12; at++) MPI_Isend(out, 10, MPI_INT, 2, 10, WORLD, &requests[at]);
        MPI_Waitall(12, requests, MPI_STATUSES_IGNORE);
        MPI_Send(out, 11, MPI_INT, MPI_PROC_NULL, 11, WORLD);
        MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
        MUST(MPI_Send(out, 12, MPI_INT, 99, 12, copy) != MPI_SUCCESS);
    } else if (rank == 2) {
        MPI_Recv(in, 64, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        MUST(status.MPI_SOURCE == 0 && status.MPI_TAG == 1 && in[0] == 100);
        requests[0] = MPI_REQUEST_NULL, MPI_Irecv(in, 64, MPI_INT, MPI_ANY_SOURCE, 2, WORLD, &requests[1]);
        MPI_Waitany(2, requests, &index, NO_STATUS), MUST(index == 1);
        MPI_Irecv(in, 64, MPI_INT, 0, 3, WORLD, &requests[1]);
        MPI_Waitsome(2, requests, &count, indices, MPI_STATUSES_IGNORE), MUST(count == 1 && indices[0] == 1);
        MPI_Irecv(in, 64, MPI_INT, 0, MPI_ANY_TAG, WORLD, requests);
        while (!flag) MPI_Test(requests, &flag, NO_STATUS);
        MPI_Probe(0, 5, WORLD, NO_STATUS), MPI_Recv(in, 64, MPI_INT, 0, 5, WORLD, NO_STATUS);
        MPI_Mprobe(0, 6, WORLD, &message, NO_STATUS), MPI_Mrecv(in, 64, MPI_INT, &message, NO_STATUS);
        MPI_Recv(in, 64, MPI_INT, 2, 7, backwards, NO_STATUS), MPI_Recv(in, 64, MPI_INT, 2, 8, copy, NO_STATUS);
        MPI_Recv_init(in, 64, MPI_INT, 0, 9, WORLD, requests);
        for (int turn = 0; turn < 2; turn++) MPI_Startall(1, requests), MPI_Wait(requests, NO_STATUS);
        MPI_Wait(requests, NO_STATUS), MPI_Request_free(requests);
        int many[12][10];
        for (int at = 0; at < 12; at++) MPI_Irecv(many[at], 10, MPI_INT, 0, 10, WORLD, &requests[at]);
        MPI_Waitall(12, requests, MPI_STATUSES_IGNORE), MUST(many[11][9] == 109);
        MPI_Recv(in, 64, MPI_INT, MPI_PROC_NULL, 11, WORLD, NO_STATUS);
        MPI_Irecv(in, 64, MPI_INT, 0, 13, WORLD, requests), MPI_Cancel(requests), MPI_Wait(requests, NO_STATUS);
    }
    MPI_Comm_free(&copy), MPI_Comm_free(&backwards);
}

#if MPI_VERSION < 4
/* As mpi4py looks for it. */
__attribute__((weak)) int MPI_Gatherv_c(const void *, MPI_Count, MPI_Datatype, void *, const MPI_Count *, const MPI_Aint *,
                                        MPI_Datatype, int, MPI_Comm);
#endif

static void together(void) {
    int counts[] = {1, 2, 3}, offsets[] = {0, 1, 3}, own[] = {rank + 1, rank + 1, rank + 1}, places[] = {0, 3, 6};
    MPI_Request request;
    MPI_File file;
    MPI_Barrier(WORLD), MPI_Bcast(out, 2, MPI_INT, 1, WORLD);
    MPI_Reduce(out, in, 3, MPI_INT, MPI_SUM, 2, WORLD);
    MPI_Iallreduce(MPI_IN_PLACE, in, 4, MPI_INT, MPI_SUM, WORLD, &request), MPI_Wait(&request, NO_STATUS);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 5, MPI_INT, WORLD);
    MPI_Alltoall(out, 2, MPI_INT, in, 2, MPI_INT, WORLD);
    MPI_Alltoallv(out, counts, offsets, MPI_INT, in, own, places, MPI_INT, WORLD);
    if (rank == 0) MPI_Scatterv(out, counts, offsets, MPI_INT, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, 0, WORLD);
    else MPI_Scatterv(NULL, NULL, NULL, MPI_DATATYPE_NULL, in, rank + 1, MPI_INT, 0, WORLD);
    MPI_Gatherv_c(out, rank + 1, MPI_INT, in, rank ? NULL : (MPI_Count[]){1, 2, 3}, rank ? NULL : (MPI_Aint[]){0, 1, 3}, MPI_INT, 0, WORLD);
    MUST(rank || (in[2] == 101 && in[5] == 102));
    MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, 32 * rank, out, 8, MPI_INT, NO_STATUS), MPI_Barrier(WORLD);
    MPI_File_read_at(file, 32 * rank, in, 7, MPI_INT, NO_STATUS), MPI_File_read_at(file, 1 << 20, in, 7, MPI_INT, NO_STATUS);
    MPI_File_close(&file), MUST(in[6] == 106);
}

static void chatter(void) {
    for (int turn = 0; turn < 100; turn++) {
        MPI_Sendrecv(out, 1, MPI_INT, (rank + 1) % 3, 0, in, 1, MPI_INT, (rank + 2) % 3, 0, WORLD, NO_STATUS);
        if (turn % 10 == 0) MPI_Barrier(WORLD);
    }
}

static void killed(void) {
    chatter(), MPI_Barrier(WORLD);
    if (rank == 1) usleep(300000), raise(SIGKILL);
    MPI_Recv(in, 1, MPI_INT, 1, 99, WORLD, NO_STATUS);
}

/* Ranks pause at different points of their messages. */
static void paused(void) {
    extern int roctxProfilerPause(long) __attribute__((weak)), roctxProfilerResume(long) __attribute__((weak));
    if (rank == 0) roctxProfilerPause(0);
    chatter();
    if (rank == 0) roctxProfilerResume(0);
    chatter();
}

int main(int count, char **words) {
    MPI_Init(&count, &words), MPI_Comm_rank(WORLD, &rank);
    for (int at = 0; at < 64; at++) out[at] = 100 + at;
#define SCENE(name) if (!strcmp(words[1], #name)) name()
    SCENE(pairs); SCENE(together); SCENE(chatter); SCENE(killed); SCENE(paused);
    return MPI_Finalize();
}
