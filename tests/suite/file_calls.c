// Preloaded into the command by tests, on Linux. It watches the calls that the command makes on files.
//
// KILL_AT_CHANGE=N kills the process just before its Nth call that creates, renames, removes or flushes a file.
// COUNT_READS_OF=TEXT prints, at the end, how many bytes were read from files with TEXT in their paths.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static atomic_long changes, bytes_read;

static void count_change(void) {
    const char *fatal = getenv("KILL_AT_CHANGE");
    if (fatal && ++changes == atol(fatal)) kill(getpid(), SIGKILL);
}

static ssize_t count_read(int file, ssize_t bytes) {
    const char *wanted = getenv("COUNT_READS_OF");
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (wanted && bytes > 0 && readlink(link, path, sizeof path - 1) > 0 && strstr(path, wanted)) bytes_read += bytes;
    return bytes;
}

__attribute__((destructor)) static void print_reads(void) {
    if (getenv("COUNT_READS_OF")) fprintf(stderr, "bytes read: %ld\n", (long)bytes_read);
}

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define CHANGE(name, parameters, arguments) \
    int name parameters { return count_change(), REAL(name) arguments; }

CHANGE(mkdir, (const char *path, mode_t mode), (path, mode))
CHANGE(rename, (const char *from, const char *to), (from, to))
CHANGE(unlink, (const char *path), (path))
CHANGE(unlinkat, (int folder, const char *path, int flags), (folder, path, flags))
CHANGE(rmdir, (const char *path), (path))
CHANGE(fsync, (int file), (file))
CHANGE(fdatasync, (int file), (file))

ssize_t read(int file, void *bytes, size_t count) { return count_read(file, REAL(read)(file, bytes, count)); }

ssize_t pread64(int file, void *bytes, size_t count, off64_t at) {
    return count_read(file, REAL(pread64)(file, bytes, count, at));
}
