// Preloaded into a broker by precedence.rs. While the file `spin` exists, a shard's turn does not end: it yields in a
// loop, as a lock-free queue does when its sender was interrupted. If it is still real-time after a quarter of a second of
// CPU time, it notes that in the file `stayed-real-time`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static double cpu_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void spin(void) {
    for (double began = cpu_seconds(); access("spin", F_OK) == 0; sched_yield()) {
        if ((sched_getscheduler(0) & ~SCHED_RESET_ON_FORK) != SCHED_FIFO) began = cpu_seconds();
        if (cpu_seconds() - began > 0.25) close(creat("stayed-real-time", 0600));
    }
}

long syscall(long number, ...) {
    long args[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++) args[i] = va_arg(list, long);
    va_end(list);
    if (number == SYS_io_uring_enter) spin();
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    return real(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}
