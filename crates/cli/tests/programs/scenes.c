/* `scenes NAME [ARGUMENT]` plays one scene. A scene that waits prints "ready" first, and reads a line. */
#include "roctx.h"
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static void wait_for_test(void) {
    printf("ready %d\n", getpid());
    fflush(stdout);
    for (char c = 0; c != '\n';) MUST(read(0, &c, 1) == 1 || errno == EINTR);
}

static void roctx(char *unused) {
    MUST(roctxNameOsThread("named") == 0);
    uint64_t id = roctxRangeStartA("started");
    MUST(roctxRangePushA("a") == 0 && roctxRangePushA("b") == 1);
    roctxMarkA("mark");
    MUST(roctxRangePop() == 1 && roctxRangePop() == 0 && roctxRangePop() < 0);
    roctxRangeStop(id);
}

static void labels(char *unused) {
    static char label[2 << 20];
    roctxRangePushA("held");
    for (int i = 0; i < 20000; i++) sprintf(label, "request %d", i % 10000), ranges(label, 1);
    ranges(memset(label, 'x', 100000), 1);
    ranges(memset(label, 'y', sizeof label - 1), 1);
    ranges("\x1b[2J\xff\"'</script>", 1);
    ranges(NULL, 1);
    /* A label that ends where its memory does. */
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 4096, 4096, PROT_NONE);
    ranges(strcpy(pages + 4096 - sizeof "edge", "edge"), 3);
    roctxRangePop();
}

static void deep(char *unused) {
    for (int depth = 0; depth < 10005; depth++) MUST(roctxRangePushA("level") == depth);
    for (int depth = 10005; depth--;) MUST(roctxRangePop() == depth);
}

static void *short_thread(void *unused) { return ranges("in thread", 2), NULL; }

static void threads(char *unused) {
    for (int batch = 0; batch < 500; batch++) {
        pthread_t ids[4];
        for (int i = 0; i < 4; i++) MUST(!pthread_create(&ids[i], NULL, short_thread, NULL));
        for (int i = 0; i < 4; i++) pthread_join(ids[i], NULL);
    }
}

static void pop_at_end(void *unused) { MUST(roctxRangePop() == 0); }

static void *frugal_thread(void *key) {
    pthread_setspecific(*(pthread_key_t *)key, key);
    roctxRangePushA("until the destructor");
    return NULL;
}

static void *exiting_thread(void *unused) { exit(0); }

static void small_stacks(char *unused) {
    pthread_attr_t small;
    pthread_key_t key;
    pthread_t id;
    pthread_key_create(&key, pop_at_end);
    pthread_attr_init(&small);
    MUST(!pthread_attr_setstacksize(&small, 16384));
    roctxRangePushA("creator");
    MUST(!pthread_create(&id, &small, frugal_thread, &key) && !pthread_join(id, NULL));
    roctxRangePop();
    MUST(!pthread_create(&id, &small, exiting_thread, NULL) && !pthread_join(id, NULL));
}

static sigjmp_buf escape;
static void jump_out(int number) { siglongjmp(escape, 1); }

/* Reading the label faults inside the profiler, and the handler never returns there. */
static void jump(char *unused) {
    signal(SIGSEGV, jump_out);
    if (!sigsetjmp(escape, 1)) roctxMarkA(mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ranges("after", 1000);
}

static void children(char *unused) {
    roctxRangePushA("open at fork");
    for (int i = 0; i < 4; i++) {
        /* The raw call runs no `pthread_atfork` handler. */
        pid_t child = i == 1 ? syscall(SYS_fork) : fork();
        ranges(child ? "parent" : "child", 1000);
        if (child) continue;
        MUST(roctxRangePop() == 0);
        if (i == 2) raise(SIGKILL);
        if (i == 3) closefrom(3), execl("/proc/self/exe", "scenes", "many", "500", NULL);
        _exit(10 + i);
    }
    if (!vfork()) _exit(99);
    while (wait(NULL) > 0) {}
    roctxRangePop();
}

static void many(char *count) {
    errno = 4242;
    ranges("range", atol(count));
    MUST(errno == 4242);
    puts("done");
}

static void killed(char *unused) {
    roctxRangePushA("open");
    ranges("closed", 123457);
    raise(SIGKILL);
}

static void pause_between(char *count) {
    roctxRangePushA("open");
    ranges("before", 1000);
    wait_for_test();
    many(count);
    MUST(system("true") == 0);
}

static volatile sig_atomic_t signals_taken;
static void count_signal(int number) { signals_taken++; }

static void count_signals(char *number) {
    sigaction(atoi(number), &(struct sigaction){.sa_handler = count_signal}, NULL);
    ranges("before", 1000);
    wait_for_test();
    while (!signals_taken) usleep(1000);
    /* Time for a second one to come. */
    for (int i = 0; i < 30; i++) usleep(10000);
    printf("signals %d\n", signals_taken);
    exit(3);
}

int main(int argc, char **argv) {
    MUST(errno == 0);
#define SCENE(name) if (!strcmp(argv[1], #name)) return name(argv[2]), 0
    SCENE(roctx);
    SCENE(labels);
    SCENE(deep);
    SCENE(threads);
    SCENE(small_stacks);
    SCENE(jump);
    SCENE(children);
    SCENE(many);
    SCENE(killed);
    SCENE(pause_between);
    SCENE(count_signals);
    return 2;
}
