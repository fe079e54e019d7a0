#include "client/input/code/process.h"

#include <inttypes.h>
#include <string.h>

enum {
    SELF = INT32_MIN, /* stands for our own pid, which /proc may number differently */
    MAX_COPY_BYTES = 16 << 20,
    /* The fields of a line of /proc/PID/maps. */
    MAPS_RANGE = 0,
    MAPS_PERMISSIONS = 1,
    MAPS_NAME = 5,
};

char *process_path(int32_t pid, const char *path)
{
    return g_strdup_printf("/proc/%d/root%s", pid, path);
}

char *process_mapped_file(int32_t pid, uint64_t address, uint64_t length)
{
    return g_strdup_printf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid, address,
                           address + length);
}

bool process_is_plain_memory(const char *name)
{
    static const char *const prefixes[] = {
        "//anon", "[anon", "/anon_hugepage", "/dev/zero", "/memfd:", "/SYSV", "[heap]", "[stack",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++) {
        if (g_str_has_prefix(name, prefixes[i]))
            return true;
    }
    return !*name;
}

static char *read_text(int32_t pid, const char *name)
{
    g_autofree char *path = pid == SELF ? g_strconcat("/proc/self/", name, NULL)
                                        : g_strdup_printf("/proc/%d/%s", pid, name);
    char *text = NULL;
    g_file_get_contents(path, &text, NULL, NULL);
    return text;
}

static char **read_lines(int32_t pid, const char *name)
{
    g_autofree char *text = read_text(pid, name);
    return g_strsplit(text ? text : "", "\n", -1);
}

char *process_read_cgroups(int32_t pid, const char *name)
{
    g_autofree char *own = read_text(pid, "comm");
    g_autofree char *expected = g_strconcat(name, "\n", NULL);
    return g_strcmp0(own, expected) == 0 ? read_text(pid, "cgroup") : NULL;
}

int32_t process_own_pid(int32_t pid)
{
    g_auto(GStrv) lines = read_lines(pid, "status");
    for (char **line = lines; *line; line++) {
        if (g_str_has_prefix(*line, "NSpid:\t"))
            return (int32_t)g_ascii_strtoll(strrchr(*line, '\t'), NULL, 10);
    }
    return pid;
}

static uint64_t code_size_from(int32_t pid, uint64_t address, const char *prefix)
{
    g_auto(GStrv) lines = read_lines(pid, "maps");
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, " ", MAPS_NAME + 1);
        if (g_strv_length(fields) <= MAPS_NAME)
            continue;
        char *dash = NULL;
        uint64_t start = g_ascii_strtoull(fields[MAPS_RANGE], &dash, 16);
        uint64_t end = *dash == '-' ? g_ascii_strtoull(dash + 1, NULL, 16) : 0;
        if (address < start || address >= end)
            continue;
        const char *name = g_strstrip(fields[MAPS_NAME]);
        bool is_named = *prefix ? g_str_has_prefix(name, prefix) : process_is_plain_memory(name);
        return is_named && strchr(fields[MAPS_PERMISSIONS], 'x') ? end - address : 0;
    }
    return 0;
}

bool process_has_code_at(int32_t pid, uint64_t address, const char *prefix)
{
    return code_size_from(pid, address, prefix) > 0;
}

uint64_t process_own_code_size(uint64_t address, const char *prefix)
{
    return code_size_from(SELF, address, prefix);
}

struct file *process_open_memory(int32_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/mem", pid);
    return file_open(path, NULL);
}

bool process_copy_memory(const struct file *memory, uint64_t address, uint64_t size,
                         struct file *scratch)
{
    if (size > MAX_COPY_BYTES)
        return false;
    g_autofree void *buffer = g_malloc(size + 1);
    struct cursor bytes = file_read_part(file_part(memory, address, size), buffer);
    return bytes.left == size && file_append(scratch, bytes, NULL);
}
