// Functions that are left in every way that there is. Usage: traced SCENE
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <thread>

extern "C" __attribute__((weak)) int roctxRangePushA(const char *), roctxRangePop();

#define TRACED extern "C" __attribute__((noipa))
static volatile long sink;
static jmp_buf target;
static ucontext_t fiber, home;
struct Guard { ~Guard() { sink = sink + 1; } };

TRACED void t_leaf() { sink = sink + 1; }
TRACED void t_thrower(int depth) {
    Guard guard;
    if (!depth) throw std::runtime_error("thrown");
    t_thrower(depth - 1);
}
TRACED void t_catcher() {
    try { t_thrower(3); } catch (const std::exception &) { usleep(20000); }
    t_leaf(), sink = sink + 1;
}
TRACED void t_jumper(int depth) {
    if (!depth) longjmp(target, 1);
    if (depth > 0) t_jumper(depth - 1);
    sink = sink + 1;
}
TRACED void t_setter() {
    if (!setjmp(target)) t_jumper(3);
    usleep(20000), t_leaf(), sink = sink + 1;
}
TRACED long t_odd(long n);
TRACED long t_even(long n) { return n ? t_odd(n - 1) : 1; }
TRACED long t_odd(long n) { return n ? t_even(n - 1) : 0; }
TRACED void t_yield() { swapcontext(&fiber, &home), sink = sink + 1; }
TRACED void t_fiber() { for (int turn = 0; turn < 10; turn++) t_yield(); }
TRACED void t_resume() { swapcontext(&home, &fiber), sink = sink + 1; }
TRACED void t_exit() { Guard guard; pthread_exit(nullptr); }
TRACED void t_cancelled() { Guard guard; pthread_cancel(pthread_self()), pause(); }
TRACED int t_fork() { int child = fork(); return t_leaf(), child; }
TRACED void t_raise() { raise(SIGUSR1), sink = sink + 1; }
TRACED void t_die() { t_leaf(), raise(SIGKILL), sink = sink + 1; }
TRACED void t_spin() { for (long turn = 0; turn < 300000000; turn++) sink = turn; }
TRACED void t_spinner() { t_spin(), sink = sink + 1; }
TRACED void t_ranged() { roctxRangePushA("inner"), t_leaf(), roctxRangePop(), sink = sink + 1; }
TRACED void *load(const char *name) { return dlopen(name, RTLD_NOW); }
TRACED void *t_load(const char *name) { return t_leaf(), load(name); }
TRACED void *t_whence() { return __builtin_return_address(0); }
TRACED int t_depth() {
    void *frames[64];
    int count = backtrace(frames, 64), own = 0;
    for (Dl_info found, program; count--;) own += dladdr(frames[count], &found) && dladdr((void *)t_leaf, &program) && found.dli_fbase == program.dli_fbase;
    return own;
}

int main(int, char **words) {
    std::string scene = words[1];
    errno = EDOM;
    if (scene == "throw") for (int turn = 0; turn < 3; turn++) t_catcher();
    if (scene == "jump") for (int turn = 0; turn < 3; turn++) t_setter();
    if (scene == "tail") sink = t_even(1000000);
    if (scene == "fiber") {
        static char stack[1 << 16];
        getcontext(&fiber), fiber.uc_stack = {stack, 0, sizeof stack}, fiber.uc_link = &home;
        makecontext(&fiber, t_fiber, 0);
        for (int turn = 0; turn < 11; turn++) std::thread(t_resume).join();
    }
    if (scene == "end") for (auto end : {t_exit, t_cancelled}) std::thread([=] { Guard guard; end(); }).join();
    if (scene == "fork") t_fork() ? (void)wait(nullptr) : _exit(0);
    if (scene == "signal") for (int turn = 0; turn < 100; turn++) signal(SIGUSR1, (void (*)(int))t_leaf), raise(SIGUSR1);
    if (char room[1 << 16]; scene == "aside" || scene == "cramped") std::thread([&] {
        stack_t above = {room, 0, scene == "aside" ? sizeof room : 6144};
        struct sigaction action = {};
        action.sa_handler = (void (*)(int))t_leaf, action.sa_flags = SA_ONSTACK;
        sigaltstack(&above, nullptr), sigaction(SIGUSR1, &action, nullptr), t_raise(), t_raise();
    }).join();
    if (scene == "die") t_die();
    if (scene == "spin") t_spinner();
    if (scene == "ranges") roctxRangePushA("outer"), t_ranged(), t_leaf(), roctxRangePop();
    if (scene == "look") sink = t_depth() + 1000 * ((char *)t_whence() - (char *)main);
    if (scene == "load") for (int turn = 0; turn < 3; turn++) {
        void *library = t_load("libplugin.so");
        sink = sink + ((long (*)(long))dlsym(library, "t_plugin"))(turn), dlclose(library), errno = EDOM;
    }
    printf("sink=%ld errno=%d\n", sink, errno);
}
