// Preloaded into a broker by kernels.rs. Refuses every io_uring, as a container does, or with OLD_KERNEL defined, those
// with a flag that Linux 5.8 lacks. It notes a refusal in the file `refused`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

static int refusal(__attribute__((unused)) const struct io_uring_params *params) {
#ifdef OLD_KERNEL
    return params->flags >= 2 * IORING_SETUP_ATTACH_WQ ? EINVAL : 0;
#else
    return EPERM;
#endif
}

long syscall(long number, ...) {
    long args[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++) args[i] = va_arg(list, long);
    va_end(list);
    int error = number == SYS_io_uring_setup ? refusal((void *)args[1]) : 0;
    if (error) {
        close(creat("refused", 0600));
        errno = error;
        return -1;
    }
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    return real(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}
