/* A perf.data file, through the client's reader and on through the daemon. */
#include "tests/fuzz/stage.h"

#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("perf.data", 0);
    g_assert_cmpint(write(fd, data, size), ==, (ssize_t)size);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    stage_push(path);
    close(fd);
    return 0;
}
