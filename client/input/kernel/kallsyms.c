#include "client/input/kernel/kallsyms.h"

#include <string.h>

#include "client/input/common/file.h"

struct kallsyms_function {
    uint64_t address;
    const char *name;
    const char *module; /* or "" */
};

struct kallsyms {
    char *text;
    GArray *functions; /* in order of address */
    /* Symbols such as _etext, which mark a bound and do not name a function. */
    GHashTable *bounds;
};

static int compare_addresses(const void *a, const void *b)
{
    uint64_t left = ((const struct kallsyms_function *)a)->address;
    uint64_t right = ((const struct kallsyms_function *)b)->address;
    return (left > right) - (left < right);
}

/* "ADDRESS TYPE NAME", and maybe a module's name. */
static void read_line(struct kallsyms *kallsyms, char *line)
{
    static const char *const bounds[] = {
        "_text", "_stext", "_etext", "__start___jump_table", "__stop___jump_table", NULL};
    char *rest = NULL;
    uint64_t address = g_ascii_strtoull(line, &rest, 16);
    if (address == 0 || rest[0] != ' ' || !rest[1] || rest[2] != ' ')
        return;
    char *name = rest + 3;
    const char *module = strchr(name, '[');
    name[strcspn(name, " \t\r")] = '\0';
    struct kallsyms_function symbol = {address, name, module ? module : ""};
    if (g_strv_contains(bounds, name))
        g_hash_table_insert(kallsyms->bounds, name, g_memdup2(&address, sizeof address));
    else if (strchr("tTwW", rest[1]) && *name && *name != '$')
        g_array_append_val(kallsyms->functions, symbol);
}

struct kallsyms *kallsyms_read(const char *path, GError **error)
{
    g_autoptr(Kallsyms) kallsyms = g_new0(struct kallsyms, 1);
    kallsyms->functions = g_array_new(false, false, sizeof(struct kallsyms_function));
    kallsyms->bounds = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    /*
     * file_open() is only there to refuse a FIFO. file_read() goes by the size, which is 0 in
     * /proc.
     */
    g_autoptr(File) file = file_open(path, error);
    if (!file || !g_file_get_contents(path, &kallsyms->text, NULL, error))
        return NULL;
    for (char *rest = kallsyms->text; rest;)
        read_line(kallsyms, strsep(&rest, "\n"));
    g_array_sort(kallsyms->functions, compare_addresses);
    if (kallsyms->functions->len > 0 || g_hash_table_size(kallsyms->bounds) > 0)
        return g_steal_pointer(&kallsyms);
    file_refuse(path, error, "it gives no function's address: was it copied without root?");
    return NULL;
}

void kallsyms_free(struct kallsyms *kallsyms)
{
    if (!kallsyms)
        return;
    g_hash_table_unref(kallsyms->bounds);
    g_array_unref(kallsyms->functions);
    g_free(kallsyms->text);
    g_free(kallsyms);
}

uint64_t kallsyms_bound(const struct kallsyms *kallsyms, const char *name)
{
    const uint64_t *address = kallsyms ? g_hash_table_lookup(kallsyms->bounds, name) : NULL;
    return address ? *address : 0;
}

/* The functions in a range: the first, and in *end the one after the last. */
static const struct kallsyms_function *find_range(const struct kallsyms *kallsyms, uint64_t start,
                                                  uint64_t size,
                                                  const struct kallsyms_function **end)
{
    *end = NULL;
    if (!kallsyms || kallsyms->functions->len == 0)
        return NULL;
    const struct kallsyms_function *all = (const void *)kallsyms->functions->data;
    guint low = 0;
    for (guint high = kallsyms->functions->len; low < high;) {
        guint middle = low + (high - low) / 2;
        if (all[middle].address < start)
            low = middle + 1;
        else
            high = middle;
    }
    *end = all + low;
    while (*end < all + kallsyms->functions->len && (*end)->address - start < size)
        ++*end;
    return all + low;
}

uint64_t kallsyms_module_size(const struct kallsyms *kallsyms, uint64_t address, uint64_t size,
                              uint64_t tail)
{
    const struct kallsyms_function *end = NULL;
    const struct kallsyms_function *first = find_range(kallsyms, address, size, &end);
    uint64_t reach = size;
    for (const struct kallsyms_function *function = first; function != end; function++) {
        if (!g_str_equal(function->module, first->module))
            return MIN(reach, function->address - address);
        reach = function->address - address + tail;
    }
    return MIN(reach, size);
}

GArray *kallsyms_in_range(const struct kallsyms *kallsyms, uint64_t start, uint64_t size)
{
    GArray *found = g_array_new(false, false, sizeof(struct auxtrace_symbol));
    const struct kallsyms_function *end = NULL;
    for (const struct kallsyms_function *at = find_range(kallsyms, start, size, &end); at != end;
         at++) {
        struct auxtrace_symbol symbol = {.name = at->name, .offset = at->address - start};
        g_array_append_val(found, symbol);
    }
    return found;
}
