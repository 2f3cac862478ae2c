// Preloaded into a broker by hot_path.rs. Counts calls of glibc's allocator, and the bytes asked
// for, in the file `counts`: two 64-bit numbers that the test reads as it runs.
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static _Atomic uint64_t *counts;

__attribute__((constructor)) static void open_counts(void) {
    int file = open("counts", O_RDWR);
    if (file < 0) abort();
    counts = mmap(NULL, 2 * sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (counts == MAP_FAILED) abort();
    close(file);
}

static void note(size_t size) {
    if (!counts) return;
    atomic_fetch_add(&counts[0], 1);
    atomic_fetch_add(&counts[1], size);
}

void *malloc(size_t size) {
    note(size);
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    note(count * size);
    return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size) {
    note(size);
    return __libc_realloc(old, size);
}

int posix_memalign(void **place, size_t alignment, size_t size) {
    note(size);
    *place = __libc_memalign(alignment, size);
    return *place ? 0 : ENOMEM;
}
