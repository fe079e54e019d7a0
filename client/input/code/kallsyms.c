#include "client/input/code/kallsyms.h"

#include <string.h>

#include "client/input/file.h"

struct kallsyms {
    char *text;
    GArray *functions; /* struct auxtrace_symbol, whose offsets are addresses, in their order */
    /* These mark the text's bounds, whatever their type, and are the name of nothing in it. */
    GHashTable *bounds;
};

static int compare_offsets(const void *a, const void *b)
{
    uint64_t left = ((const struct auxtrace_symbol *)a)->offset;
    uint64_t right = ((const struct auxtrace_symbol *)b)->offset;
    return (left > right) - (left < right);
}

/* "ADDRESS TYPE NAME", and maybe a module's name. */
static void read_line(Kallsyms *kallsyms, char *line)
{
    char *rest = NULL;
    uint64_t address = g_ascii_strtoull(line, &rest, 16);
    if (address == 0 || rest[0] != ' ' || !rest[1] || rest[2] != ' ')
        return;
    char *name = rest + 3;
    name[strcspn(name, " \t\r")] = '\0';
    struct auxtrace_symbol symbol = {.name = name, .offset = address};
    if (g_str_equal(name, "_text") || g_str_equal(name, "_stext") || g_str_equal(name, "_etext"))
        g_hash_table_insert(kallsyms->bounds, name, g_memdup2(&address, sizeof address));
    else if (strchr("tTwW", rest[1]) && *name && *name != '$')
        g_array_append_val(kallsyms->functions, symbol);
}

Kallsyms *kallsyms_read(const char *path, GError **error)
{
    g_autoptr(Kallsyms) kallsyms = g_new0(Kallsyms, 1);
    kallsyms->functions = g_array_new(false, false, sizeof(struct auxtrace_symbol));
    kallsyms->bounds = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    /* Opening it first refuses a FIFO. It cannot be read by its size, which is 0 in /proc. */
    g_autoptr(File) file = file_open(path, error);
    if (!file || !g_file_get_contents(path, &kallsyms->text, NULL, error))
        return NULL;
    for (char *rest = kallsyms->text; rest;)
        read_line(kallsyms, strsep(&rest, "\n"));
    g_array_sort(kallsyms->functions, compare_offsets);
    if (kallsyms->functions->len > 0 || g_hash_table_size(kallsyms->bounds) > 0)
        return g_steal_pointer(&kallsyms);
    file_refuse(path, error, "it gives no function's address: was it copied without root?");
    return NULL;
}

void kallsyms_free(Kallsyms *kallsyms)
{
    if (!kallsyms)
        return;
    g_hash_table_unref(kallsyms->bounds);
    g_array_unref(kallsyms->functions);
    g_free(kallsyms->text);
    g_free(kallsyms);
}

uint64_t kallsyms_bound(const Kallsyms *kallsyms, const char *name)
{
    const uint64_t *address = kallsyms ? g_hash_table_lookup(kallsyms->bounds, name) : NULL;
    return address ? *address : 0;
}

GArray *kallsyms_in_range(const Kallsyms *kallsyms, uint64_t start, uint64_t size)
{
    GArray *found = g_array_new(false, false, sizeof(struct auxtrace_symbol));
    for (guint i = 0; kallsyms && i < kallsyms->functions->len; i++) {
        struct auxtrace_symbol symbol =
            g_array_index(kallsyms->functions, struct auxtrace_symbol, i);
        symbol.offset -= start;
        if (symbol.offset < size)
            g_array_append_val(found, symbol);
    }
    return found;
}
