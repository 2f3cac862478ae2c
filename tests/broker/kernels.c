// Preloaded into a broker by kernels.rs. Refuses every io_uring, as a container does, or with OLD_KERNEL defined, the
// flags that Linux 5.8 lacks. It notes a refusal in the file `refused`. With NEW_KERNEL it has NO_IOWAIT, and notes a
// sleep in the file `idle` if that was given, or else in `iowait`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FEAT_NO_IOWAIT (1U << 17)
#define ENTER_NO_IOWAIT (1L << 7)

static int refusal(long number, __attribute__((unused)) long *args) {
#if defined OLD_KERNEL
    if (number == SYS_io_uring_enter) return args[3] & ENTER_NO_IOWAIT ? EINVAL : 0;
    if (number != SYS_io_uring_setup) return 0;
    return ((struct io_uring_params *)args[1])->flags >= 2 * IORING_SETUP_ATTACH_WQ ? EINVAL : 0;
#elif defined NEW_KERNEL
    if (number != SYS_io_uring_enter) return 0;
    if ((unsigned)args[2] > 0) close(creat(args[3] & ENTER_NO_IOWAIT ? "idle" : "iowait", 0600));
    args[3] &= ~ENTER_NO_IOWAIT;
    return 0;
#else
    return number == SYS_io_uring_setup ? EPERM : 0;
#endif
}

static void set_features(struct io_uring_params *params) {
#ifdef NEW_KERNEL
    params->features |= FEAT_NO_IOWAIT;
#else
    params->features &= ~FEAT_NO_IOWAIT;
#endif
}

long syscall(long number, ...) {
    long args[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++) args[i] = va_arg(list, long);
    va_end(list);
    int error = refusal(number, args);
    if (error) {
        close(creat("refused", 0600));
        errno = error;
        return -1;
    }
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    long result = real(number, args[0], args[1], args[2], args[3], args[4], args[5]);
    if (number == SYS_io_uring_setup && result >= 0) set_features((void *)args[1]);
    return result;
}
