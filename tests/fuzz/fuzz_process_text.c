/* The texts that describe a process: its control groups, and a perf-PID.map that grows. */
#include "client/input/code/cgroup.h"
#include "client/input/code/jit_files.h"
#include "tests/fuzz/harness.h"

static void ignore_warning(const char *message G_GNUC_UNUSED, void *user_data G_GNUC_UNUSED)
{
}

static void read_map(const uint8_t *data, size_t size)
{
    g_autoptr(File) file = file_new_scratch("map", true, NULL);
    g_autoptr(GArray) functions = jit_functions_new();
    struct perf_map map = {.file = file};
    for (size_t done = 0, step = 1; done < size; done += step, step *= 3) {
        struct cursor piece = {.at = data + done, .left = MIN(step, size - done)};
        g_assert_true(file_append(file, piece, NULL));
        perf_map_read(&map, piece.left == step, functions,
                      &(struct input_options){.warn = ignore_warning});
    }
    for (guint i = 0; i < functions->len; i++) {
        const char *name = g_array_index(functions, struct jit_function, i).name;
        g_assert_true(*name && !strpbrk(name, "\r\n"));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *groups = g_strndup(size ? (const char *)data : "", size);
    g_autofree char *service = cgroup_find_service(groups, "/nonexistent");
    g_assert_true(!service || (*service && g_utf8_validate(service, -1, NULL)));
    read_map(data, size);
    return 0;
}
