#include "client/input/perf/features.h"

#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <string.h>

enum {
    BUILD_ID_MAX_BYTES = 20,
    BUILD_ID_MIN_BYTES = 2,
    BUILD_ID_HAS_SIZE = 1 << 15,
    MAX_NAMED_EVENTS = 8,
    /*
     * The arrays that a BPF program's entry must have: its code, and its functions' addresses and
     * sizes.
     */
    BPF_NEEDED_ARRAYS = 1 << 0 | 1 << 3 | 1 << 4,
};

static void free_bytes(void *bytes)
{
    g_bytes_unref(bytes);
}

struct perf_features *perf_features_new(void)
{
    struct perf_features *features = g_new0(struct perf_features, 1);
    features->build_ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    features->shared_paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    features->bpf_code = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, free_bytes);
    return features;
}

void perf_features_free(struct perf_features *features)
{
    if (!features)
        return;
    g_hash_table_unref(features->build_ids);
    g_hash_table_unref(features->shared_paths);
    g_hash_table_unref(features->bpf_code);
    g_free(features->kernel_release);
    g_free(features->event_names);
    g_free(features->host.name);
    g_free(features->host.architecture);
    g_free(features->host.cpu_id);
    g_free(features->host.kernel_build_id);
    g_free(features);
}

char *perf_features_format_build_id(struct cursor bytes)
{
    return bytes.left < BUILD_ID_MIN_BYTES ? NULL : cursor_to_hex(bytes);
}

/* Writers that give no size pad the ID with zeros. Real IDs are whole words. */
static struct cursor without_padding(struct cursor id)
{
    for (;;) {
        struct cursor shorter = id;
        struct cursor word = cursor_take_last(&shorter, sizeof(uint32_t));
        if (word.overrun || cursor_u32(&word) != 0)
            return id;
        id = shorter;
    }
}

/*
 * The path that mappings use for an entry of the build-ID table, or NULL for a guest's program or
 * module. The table lists a kernel under the path of its vmlinux, if perf found one.
 */
static const char *mapped_path(const char *path, int mode)
{
    bool is_module = g_pattern_match_simple("*.ko", path) || g_pattern_match_simple("*.ko.*", path);
    bool is_vmlinux = *path != '[' && !is_module;
    if (mode == PERF_RECORD_MISC_GUEST_KERNEL)
        return is_vmlinux || g_str_has_prefix(path, "[guest.") ? GUEST_KERNEL_PATH : NULL;
    if (mode == PERF_RECORD_MISC_KERNEL && is_vmlinux)
        return KERNEL_PATH;
    return mode == PERF_RECORD_MISC_GUEST_USER ? NULL : path;
}

void perf_features_set_kernel_build_id(struct perf_features *features, const char *build_id)
{
    if (!features->host.kernel_build_id)
        features->host.kernel_build_id = g_strdup(build_id);
}

void perf_features_add_build_id(struct perf_features *features, uint16_t misc, struct cursor *body)
{
    cursor_skip(body, sizeof(int32_t)); /* pid */
    struct cursor id = cursor_take(body, BUILD_ID_MAX_BYTES);
    uint8_t size = cursor_u8(body);
    cursor_skip(body, 3);
    const char *path = mapped_path(cursor_string(body), misc & PERF_RECORD_MISC_CPUMODE_MASK);
    g_autofree char *text = perf_features_format_build_id(
        misc & BUILD_ID_HAS_SIZE ? cursor_take(&id, size) : without_padding(id));
    if (body->overrun || !path || !text || g_hash_table_contains(features->shared_paths, path))
        return;
    if (g_str_equal(path, KERNEL_PATH))
        perf_features_set_kernel_build_id(features, text);
    const char *known = g_hash_table_lookup(features->build_ids, path);
    if (!known) {
        g_hash_table_insert(features->build_ids, g_strdup(path), g_steal_pointer(&text));
    } else if (*path == '/' && !g_str_equal(known, text)) {
        g_hash_table_remove(features->build_ids, path);
        g_hash_table_add(features->shared_paths, g_strdup(path));
    }
}

static void read_build_ids(struct perf_features *features, struct cursor *section)
{
    while (section->left > 0) {
        cursor_skip(section, sizeof(uint32_t)); /* type */
        uint16_t misc = cursor_u16(section);
        uint64_t size = cursor_u16(section);
        struct cursor body = cursor_take(section, size - sizeof(struct perf_event_header));
        perf_features_add_build_id(features, misc, &body);
    }
}

static const char *take_counted_string(struct cursor *section)
{
    struct cursor text = cursor_take(section, cursor_u32(section));
    return cursor_string(&text);
}

/* Other code may have borrowed the first string, so a second one does not replace it. */
static void keep_first_string(char **kept, struct cursor *section)
{
    if (!*kept)
        *kept = g_strdup(take_counted_string(section));
}

static void read_host_name(struct perf_features *features, struct cursor *section)
{
    keep_first_string(&features->host.name, section);
}

static void read_kernel_release(struct perf_features *features, struct cursor *section)
{
    keep_first_string(&features->kernel_release, section);
}

static void read_architecture(struct perf_features *features, struct cursor *section)
{
    keep_first_string(&features->host.architecture, section);
}

static void read_cpu_id(struct perf_features *features, struct cursor *section)
{
    keep_first_string(&features->host.cpu_id, section);
}

static void read_memory(struct perf_features *features, struct cursor *section)
{
    features->host.memory_kib = cursor_u64(section);
}

static void read_wall_clock(struct perf_features *features, struct cursor *section)
{
    uint32_t version = cursor_u32(section);
    cursor_skip(section, sizeof(uint32_t)); /* which clock */
    uint64_t time = cursor_u64(section);
    uint64_t position = cursor_u64(section);
    if (version != 1 || section->overrun || time > INT64_MAX || position >= INT64_MAX)
        return;
    features->wall_clock_time = (int64_t)time;
    features->wall_clock_position = (int64_t)position;
}

static void read_cpu_counts(struct perf_features *features, struct cursor *section)
{
    cursor_skip(section, sizeof(uint32_t)); /* the number of CPUs that could be online */
    features->online_cpus = cursor_u32(section);
}

static void read_event_names(struct perf_features *features, struct cursor *section)
{
    uint32_t count = cursor_u32(section);
    uint32_t attribute_size = cursor_u32(section);
    GString *names = g_string_new(NULL);
    for (uint32_t i = 0; i < MIN(count, MAX_NAMED_EVENTS); i++) {
        cursor_skip(section, attribute_size);
        uint64_t id_count = cursor_u32(section);
        g_string_append_printf(names, "%s%s", i > 0 ? ", " : "", take_counted_string(section));
        cursor_skip(section, id_count * sizeof(uint64_t));
    }
    if (count > MAX_NAMED_EVENTS)
        g_string_append(names, " and more");
    g_free(features->event_names);
    features->event_names = g_string_free(names, section->overrun || count == 0);
}

static struct cursor array_in(struct cursor data, uint64_t offset, uint64_t size)
{
    cursor_skip(&data, offset);
    return cursor_take(&data, size);
}

/* An entry is the kernel's bpf_prog_info, with offsets into the data in place of its pointers. */
static void read_bpf_program(struct perf_features *features, struct cursor *section)
{
    uint32_t description_size = cursor_u32(section);
    uint32_t data_size = cursor_u32(section);
    uint64_t arrays = cursor_u64(section);
    struct cursor description = cursor_take(section, description_size);
    struct cursor data = cursor_take(section, data_size);
    if (section->overrun || (arrays & BPF_NEEDED_ARRAYS) != BPF_NEEDED_ARRAYS)
        return;
    struct bpf_prog_info info = {0};
    memcpy(&info, description.at, MIN(description.left, sizeof info));
    struct cursor code = array_in(data, info.jited_prog_insns, info.jited_prog_len);
    struct cursor addresses =
        array_in(data, info.jited_ksyms, (uint64_t)info.nr_jited_ksyms * sizeof(uint64_t));
    struct cursor sizes =
        array_in(data, info.jited_func_lens, (uint64_t)info.nr_jited_func_lens * sizeof(uint32_t));
    while (addresses.left > 0) {
        uint64_t address = cursor_u64(&addresses);
        struct cursor function = cursor_take(&code, cursor_u32(&sizes));
        if (function.left > 0)
            g_hash_table_insert(features->bpf_code, g_memdup2(&address, sizeof address),
                                g_bytes_new(function.at, function.left));
    }
}

static void read_bpf_programs(struct perf_features *features, struct cursor *section)
{
    for (uint32_t count = cursor_u32(section); count > 0 && !section->overrun; count--)
        read_bpf_program(features, section);
}

static void (*const readers[])(struct perf_features *features, struct cursor *section) = {
    [PERF_FEATURE_BUILD_IDS] = read_build_ids,
    [PERF_FEATURE_HOST_NAME] = read_host_name,
    [PERF_FEATURE_KERNEL_RELEASE] = read_kernel_release,
    [PERF_FEATURE_ARCHITECTURE] = read_architecture,
    [PERF_FEATURE_CPU_COUNTS] = read_cpu_counts,
    [PERF_FEATURE_CPU_ID] = read_cpu_id,
    [PERF_FEATURE_MEMORY] = read_memory,
    [PERF_FEATURE_EVENT_NAMES] = read_event_names,
    [PERF_FEATURE_BPF_PROGRAMS] = read_bpf_programs,
    [PERF_FEATURE_WALL_CLOCK] = read_wall_clock,
};

bool perf_features_can_read(uint64_t feature)
{
    return feature < G_N_ELEMENTS(readers) && readers[feature];
}

bool perf_features_read(struct perf_features *features, uint64_t feature, struct cursor section)
{
    if (perf_features_can_read(feature))
        readers[feature](features, &section);
    return !section.overrun;
}
