/* Stands in for libFuzzer in ordinary builds: gives the harness each file that is named. */
#include "tests/fuzz/harness.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        g_autofree char *contents = NULL;
        gsize size = 0;
        g_autoptr(GError) error = NULL;
        g_file_get_contents(argv[i], &contents, &size, &error);
        g_assert_no_error(error);
        (void)fprintf(stderr, "running %s\n", argv[i]);
        g_autofree uint8_t *exact = g_memdup2(contents, MAX(size, 1)); /* no spare byte to read */
        LLVMFuzzerTestOneInput(exact, size);
    }
    return 0;
}
