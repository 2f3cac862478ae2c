// Preloaded into a broker by disks.rs. While FILE.failing exists, a write to FILE
// gets a few bytes far and then fails with EIO.
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

ssize_t pwritev(int file, const struct iovec *parts, int count, off_t position) {
    char link[32], path[PATH_MAX + sizeof ".failing"] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, PATH_MAX) < 0 || access(strcat(path, ".failing"), F_OK) < 0) {
        return pwritev64(file, parts, count, position);
    }
    if (pwrite(file, parts->iov_base, parts->iov_len / 2, position) >= 0) errno = EIO;
    return -1;
}
