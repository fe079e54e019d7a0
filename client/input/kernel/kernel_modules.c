#include "client/input/kernel/kernel_modules.h"

#include <stdlib.h>
#include <string.h>

#include "client/input/common/file.h"

/* "NAME SIZE USERS DEPENDENCIES STATE ADDRESS", and maybe its taints. */
enum {
    FIELD_NAME = 0,
    FIELD_SIZE = 1,
    FIELD_ADDRESS = 5,
};

static int compare_modules(const void *a, const void *b)
{
    uint64_t left = ((const struct kernel_module *)a)->address;
    uint64_t right = ((const struct kernel_module *)b)->address;
    return (left > right) - (left < right);
}

static void read_line(GArray *modules, char *line)
{
    const char *fields[FIELD_ADDRESS + 1];
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        fields[i] = strsep(&line, " ");
        if (!fields[i])
            return;
    }
    struct kernel_module module = {.address = g_ascii_strtoull(fields[FIELD_ADDRESS], NULL, 16)};
    module.size = MIN(g_ascii_strtoull(fields[FIELD_SIZE], NULL, 10), ~module.address);
    g_snprintf(module.name, sizeof module.name, "[%.60s]", fields[FIELD_NAME]);
    if (module.address != 0 && module.size > 0) /* the address is 0 if it is hidden */
        g_array_append_val(modules, module);
}

GArray *kernel_modules_read(const char *path)
{
    /*
     * file_open() is only there to refuse a FIFO. file_read() goes by the size, which is 0 in
     * /proc.
     */
    g_autoptr(File) file = file_open(path, NULL);
    g_autofree char *text = NULL;
    if (!file || !g_file_get_contents(path, &text, NULL, NULL))
        return NULL;
    GArray *modules = g_array_new(false, false, sizeof(struct kernel_module));
    for (char *rest = text; rest;)
        read_line(modules, strsep(&rest, "\n"));
    g_array_sort(modules, compare_modules);
    return modules;
}

bool kernel_modules_have(const GArray *modules, const struct kernel_module *module)
{
    const struct kernel_module *found =
        modules && modules->len > 0
            ? bsearch(module, modules->data, modules->len, sizeof *module, compare_modules)
            : NULL;
    return found && found->size == module->size && g_str_equal(found->name, module->name);
}
