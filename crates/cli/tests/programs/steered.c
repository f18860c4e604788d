/* A program to pause and take snapshots of. It does what each word of its standard input says, and answers each line.
 * The GPU is the stand-in of replay/driver.c, and is touched only by the words that need it. */
#define _GNU_SOURCE
#include <lanescope.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : abort())
#define OWN_FRAME __attribute__((noipa))
/* After a call: keeps it from becoming a jump. */
#define KEEP_FRAME() __asm__ volatile("" ::: "memory")

static void *driver(const char *name) {
    static void *library;
    if (!library) {
        MUST(library = dlopen("libcuda.so.1", RTLD_NOW));
        ((int (*)(int))driver("cuInit"))(0);
        ((int (*)(void **, int))driver("cuDevicePrimaryCtxRetain"))(&(void *){0}, 0);
    }
    return dlsym(library, name);
}

static int plain(const char *name) { return ((int (*)(void))driver(name))(); }

OWN_FRAME void launch(unsigned microseconds) {
    ((int (*)(void *, int, int, int, int, int, int, int, void *, void **, void **))driver("cuLaunchKernel"))("spin", 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&microseconds}, NULL);
    KEEP_FRAME();
}

OWN_FRAME void burn(long milliseconds) {
    for (clock_t end = clock() + milliseconds * 1000; clock() < end;)
        for (volatile int i = 0; i < 100000; i++) {}
    KEEP_FRAME();
}

static int running_timers(void) {
    int count = 0;
    struct itimerspec times;
    for (int id = 0; id < 64; id++) count += !syscall(SYS_timer_gettime, id, &times) && times.it_interval.tv_nsec;
    return count;
}

static long next_number(void) { return atol(strtok(NULL, " \n")); }

static void *one_request(void *number) {
    char label[32];
    sprintf(label, "request %ld", (long)number);
    lanescope_range_push(label), lanescope_range_push("inner"), lanescope_range_pop(), lanescope_range_pop();
    return NULL;
}

static void *brief_work(void *unused) { return lanescope_range_push("brief"), burn(7), lanescope_range_pop(), NULL; }

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;
static int pair[2];

OWN_FRAME void *stuck_on_a_lock(void *unused) { return lanescope_range_push("locking"), pthread_mutex_lock(&held), abort(), NULL; }
OWN_FRAME void *stuck_in_a_loop(void *unused) { for (;;) KEEP_FRAME(); }
/* No wrapper sees the next two begin to wait. Each ends the program if its call is interrupted. */
OWN_FRAME void *stuck_in_stdio(void *unused) {
    MUST(!pipe(pair));
    return fgetc(fdopen(pair[0], "r")), abort(), NULL;
}
OWN_FRAME void *stuck_with_a_timeout(void *unused) {
    int sockets[2];
    MUST(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) && !setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){999}, sizeof(struct timeval)));
    return fgetc(fdopen(sockets[0], "r")), abort(), NULL;
}

static void obey(const char *word) {
    static long requests;
    pthread_t thread;
#define IS(text) if (!strcmp(word, text))
    IS("push") lanescope_range_push(strtok(NULL, " \n"));
    IS("pop") lanescope_range_pop();
    IS("range") lanescope_range_push(strtok(NULL, " \n")), lanescope_range_pop();
    IS("requests") for (long left = next_number(); left--;) one_request((void *)requests++);
    IS("threads") for (long left = next_number(); left--;) pthread_create(&thread, NULL, one_request, (void *)requests++), pthread_join(thread, NULL);
    IS("brief_threads") for (long left = next_number(); left--;) pthread_create(&thread, NULL, brief_work, NULL), pthread_join(thread, NULL);
    IS("sleep") usleep(next_number() * 1000);
    IS("burn") burn(next_number());
    IS("launch") launch(next_number());
    IS("sync") plain("cuCtxSynchronize");
    IS("profiler_start") plain("cuProfilerStart");
    IS("profiler_stop") plain("cuProfilerStop");
    IS("hooked") printf("hooked=%d ", plain("is_hooked"));
    IS("timers") printf("timers=%d ", running_timers());
    IS("await_hooks") for (int wanted = next_number(); plain("is_hooked") != wanted;) usleep(1000);
    IS("roctx_pause") ((int (*)(long))dlsym(RTLD_DEFAULT, "roctxProfilerPause"))(0);
    IS("roctx_resume") ((int (*)(long))dlsym(RTLD_DEFAULT, "roctxProfilerResume"))(0);
    IS("suppress") MUST(!lanescope_suppress_begin());
    IS("unsuppress") MUST(!lanescope_suppress_end());
    IS("fork") fork() ? (void)wait(NULL) : (lanescope_range_push("forked"), lanescope_range_pop(), _exit(0));
    IS("spawn") MUST(WEXITSTATUS(system("echo range spawned | ./steered >/dev/null")) == 7);
    IS("crash") raise(SIGSEGV);
    IS("hang") {
        void *(*ways[])(void *) = {stuck_on_a_lock, stuck_in_a_loop, stuck_in_stdio, stuck_with_a_timeout};
        pthread_mutex_lock(&held);
        for (int i = 0; i < 4; i++) pthread_create(&thread, NULL, ways[i], NULL), pthread_setname_np(thread, (char *[]){"lock", "loop", "stdio", "timeout"}[i]);
    }
}

int main(void) {
    char *line = NULL;
    puts("ready"), fflush(stdout);
    for (size_t size = 0; getline(&line, &size, stdin) > 0; puts("done"), fflush(stdout))
        for (char *word = strtok(line, " \n"); word; word = strtok(NULL, " \n")) obey(word);
    _exit(7);
}
