/* Stacks that are hard to sample, and programs that a sampler could harm. */
#include "host.h"
#include <alloca.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>

OWN_FRAME void work(void) { BURN_MS(100) }

OWN_FRAME void recurse(int depth) {
    volatile char pad[200];
    pad[0] = 0;
    depth ? recurse(depth - 1) : work();
    (void)pad[0];
}
OWN_FRAME void deep(void) { recurse(20000); KEEP_FRAME(); }

OWN_FRAME void realigned(int bytes) {
    volatile char aligned[64] __attribute__((aligned(256))), *sized = alloca(bytes);
    aligned[0] = sized[0] = 0;
    work();
    (void)aligned[0];
}
OWN_FRAME void in_handler(int number) { realigned(1000); KEEP_FRAME(); }
OWN_FRAME void signalled(void) {
    MUST(!sigaltstack(&(stack_t){.ss_sp = malloc(32768), .ss_size = 32768}, NULL));
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = in_handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    KEEP_FRAME();
}

OWN_FRAME void in_fiber(void) { work(); KEEP_FRAME(); }
static void fiber(void) {
    ucontext_t own, other;
    getcontext(&other);
    char *memory = mmap(NULL, 5 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memory, 4096, PROT_NONE);
    other.uc_stack = (stack_t){.ss_sp = memory + 4096, .ss_size = 4 * 4096}, other.uc_link = &own;
    makecontext(&other, in_fiber, 0);
    swapcontext(&own, &other);
}

/* Generated code that calls `work`, with a frame pointer or with rubbish in its place. */
OWN_FRAME void run_generated(int keeps_frame, const char *name) {
    unsigned char framed[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    unsigned char spoilt[] = {0x55, 0x48, 0x89, 0xf5, 0xff, 0xd7, 0x5d, 0xc3};
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "a");
    fprintf(map, "%lx 8 %s\n", (long)code, name), fclose(map), printf("map=%d\n", getpid());
    ((void (*)(void (*)(void), long))memcpy(code, keeps_frame ? framed : spoilt, 8))(work, 0x7ffffffff000);
    KEEP_FRAME();
}
static void generated(void) { run_generated(1, "framed"), run_generated(0, "spoilt"); }

/* The two libraries have one size, so the second takes the place of the first. */
static void reloaded(void) {
    void (*functions[2])(void (*)(void));
    for (int i = 0; i < 2; i++) {
        void *library = dlopen(i ? "./libsecond.so" : "./libfirst.so", RTLD_NOW);
        (functions[i] = dlsym(library, i ? "second" : "first"))(work);
        MUST(!dlclose(library));
    }
    printf("same_address=%d\n", functions[0] == functions[1]);
}

OWN_FRAME void in_kernel(void) {
    static char bytes[1 << 16];
    int zeros = open("/dev/zero", O_RDONLY);
    FOR_CPU_MS(10)
        for (int i = 0; i < 20; i++) MUST(read(zeros, bytes, sizeof bytes) > 0);
    close(zeros);
}
OWN_FRAME void in_user(void) { BURN_MS(10) }
static void halves(void) { for (int i = 0; i < 60; i++) in_kernel(), in_user(); }

OWN_FRAME void *blocks_all(void *unused) {
    sigset_t all, seen;
    MUST(!pthread_sigmask(SIG_SETMASK, NULL, &seen) && sigismember(&seen, SIGURG));
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, NULL);
    work();
    MUST(!pthread_sigmask(SIG_UNBLOCK, &all, &seen) && sigismember(&seen, SIGURG));
    MUST(!pthread_sigmask(SIG_SETMASK, NULL, &seen) && !sigismember(&seen, SIGURG));
    return NULL;
}
static void blocked(void) {
    sigset_t all;
    sigfillset(&all), sigprocmask(SIG_BLOCK, &all, NULL);
    pthread_join(start(blocks_all, NULL), NULL);
}

static void hidden(void) {
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){-1}, NULL, 8);
    work(), work();
}

static volatile sig_atomic_t own_signals[NSIG];
static void count_own(int number) { own_signals[number]++; }
static void own_handlers(void) {
    struct sigaction old;
    for (int number = SIGURG; number; number = number == SIGURG ? SIGPROF : 0) {
        MUST(signal(number, count_own) == SIG_DFL && !sigaction(number, NULL, &old) && old.sa_handler == count_own);
        if (!vfork()) signal(number, SIG_IGN), _exit(0);
        work(), raise(number);
        MUST(own_signals[number] == 1);
    }
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
    work(), work();
    setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
    /* About 20, by ticks that a busy machine upsets; ours would add 200. */
    MUST(own_signals[SIGPROF] > 1 && own_signals[SIGPROF] < 70);
    int status;
    pid_t child = fork();
    if (!child) signal(SIGPROF, SIG_DFL), raise(SIGPROF), _exit(0);
    MUST(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF);
}

OWN_FRAME void after_closing(void) { work(); KEEP_FRAME(); }
static void closes_all(void) {
    closefrom(3), work();
    for (int fd = 3; fd < 1024; fd++) MUST(close(fd) == -1);
    after_closing();
}

OWN_FRAME void short_wait(long *interrupted) {
    if (poll(NULL, 0, 1) < 0) ++*interrupted;
}
static void restless(void) {
    long interrupted = 0;
    for (int i = 0; i < 300; i++) {
        for (double until = cpu_ms() + 0.7; cpu_ms() < until;) {}
        errno = 4242;
        for (volatile int spin = 0; spin < 100000; spin++) {}
        MUST(errno == 4242);
        short_wait(&interrupted);
    }
    printf("interrupted=%ld\n", interrupted);
}

OWN_FRAME void *brief(void *unused) { for (volatile int spin = 0; spin < 20000; spin++) {} return NULL; }
static void short_threads(void) { for (int i = 0; i < 10000; i++) pthread_join(start(brief, NULL), NULL); }

OWN_FRAME void while_stopped(void) { work(), usleep(1000); KEEP_FRAME(); }
OWN_FRAME void while_running(void) { work(), usleep(1000); KEEP_FRAME(); }
static void restarted(void) {
    const struct { size_t size; int (*set_recording)(int); } *(*find_core)(unsigned) = dlsym(RTLD_DEFAULT, "lanescope_core");
    for (int i = 0; i < 2; i++) {
        while_running();
        MUST(find_core(1)->set_recording(0));
        while_stopped();
        MUST(find_core(1)->set_recording(1));
    }
}

static void endless(void) {
    work(), puts("ready"), fflush(stdout);
    for (;;) work();
}

/* A sample may come at any depth of the wrappers. */
static void timed_out(int number) {
    for (double until = cpu_ms() + 20; cpu_ms() < until;) usleep(1);
    MUST(write(1, "late ", 5) == 5), usleep(1000), _exit(3);
}
static void cramped(void) {
    ucontext_t own, other;
    char *memory = mmap(NULL, 4 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memory, 4096, PROT_NONE), usleep(1), (void)!write(1, "", 0);
    MUST(!sigaltstack(&(stack_t){.ss_sp = memory + 4096, .ss_size = 8192}, NULL));
    getcontext(&other), other.uc_link = &own;
    other.uc_stack = (stack_t){.ss_sp = memory + 4096, .ss_size = 2048};
    makecontext(&other, (void (*)(void))usleep, 1, 1000), swapcontext(&own, &other);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = timed_out, .sa_flags = SA_ONSTACK}, NULL);
    struct sigaction seen;
    MUST(!sigaction(SIGALRM, NULL, &seen) && !sigismember(&seen.sa_mask, SIGURG));
    work(), raise(SIGALRM);
}

OWN_FRAME void descend(int depth) { depth ? descend(depth - 1) : work(); KEEP_FRAME(); }
static void abyss(void) { descend(400000); }

static void *compute(void *unused) { BURN_MS(8) return NULL; }
static void *spawn_computers(void *is_over) {
    for (int i = 0; i < 40; i++) pthread_join(start(compute, NULL), NULL);
    return *(volatile int *)is_over = 1, NULL;
}
static void lowest_descriptor(void) {
    volatile int is_over = 0;
    start(spawn_computers, (void *)&is_over);
    while (!is_over) MUST(!close(0) && open("/dev/null", O_RDONLY) == 0);
}

static void held_back(void) {
    sigset_t all, none, before;
    int number;
    sigfillset(&all), sigemptyset(&none), signal(SIGURG, count_own), sigprocmask(SIG_BLOCK, &all, &before);
    MUST(sigtimedwait(&all, NULL, &(struct timespec){0, 20000000}) == -1);
    kill(getpid(), SIGURG), work();
    MUST(!own_signals[SIGURG] && !sigwait(&all, &number) && number == SIGURG);
    sigprocmask(SIG_SETMASK, &all, NULL), raise(SIGURG);
    MUST(!own_signals[SIGURG]);
    while (!own_signals[SIGURG]) sigsuspend(&none);
    /* After the work a sample's signal is pending, and the kernel merges the program's with it. */
    siginfo_t info;
    work(), raise(SIGURG);
    MUST(sigwaitinfo(&all, &info) == SIGURG && info.si_pid == getpid() && info.si_uid == getuid());
    work(), raise(SIGURG), sigprocmask(SIG_SETMASK, &before, NULL);
    MUST(own_signals[SIGURG] == 2);
    sigaddset(&none, SIGURG), sigprocmask(SIG_SETMASK, &none, NULL), unsetenv("LD_PRELOAD");
    execlp("grep", "grep", "SigBlk", "/proc/self/status", NULL);
}

OWN_FRAME void *outlives_main(void *unused) { return usleep(50000), work(), puts("done"), NULL; }
static void orphaned(void) { start(outlives_main, NULL), pthread_exit(NULL); }

/* A container's rules refuse perf events, and systemd's kill for them. */
static void forbid_perf_events(int action) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    MUST(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    MUST(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}));
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "refusing")) forbid_perf_events(SECCOMP_RET_ERRNO | EPERM), execvp(argv[2], argv + 2);
    if (!strcmp(argv[1], "killing")) forbid_perf_events(SECCOMP_RET_KILL_PROCESS), execvp(argv[2], argv + 2);
    SCENE(deep);
    SCENE(signalled);
    SCENE(fiber);
    SCENE(generated);
    SCENE(reloaded);
    SCENE(halves);
    SCENE(blocked);
    SCENE(hidden);
    SCENE(own_handlers);
    SCENE(closes_all);
    SCENE(restless);
    SCENE(short_threads);
    SCENE(restarted);
    SCENE(endless);
    SCENE(cramped);
    SCENE(abyss);
    SCENE(lowest_descriptor);
    SCENE(held_back);
    SCENE(orphaned);
    return 2;
}
