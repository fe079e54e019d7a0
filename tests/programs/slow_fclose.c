/* Preloaded so that, after fclose(), other threads have time to be given the same descriptor. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

static int close_and_pause(FILE *file)
{
    __typeof__(fclose) *real_fclose = dlsym(RTLD_NEXT, "fclose");
    int result = real_fclose(file);
    usleep(2000);
    return result;
}

__typeof__(fclose) fclose __attribute__((alias("close_and_pause")));
