#include "client/input/code/jit.h"

#include <inttypes.h>

#include "client/input/code/jit_files.h"
#include "client/input/code/places.h"
#include "client/input/code/process.h"
#include "client/input/code/used_names.h"

#define UNORDERED_PATH "[anon:rewritten]"

enum {
    FEW_CODES = 1024
};

struct jit_range {
    uint64_t start;
    uint64_t end;
};

/* Where a function's bytes are. */
struct jit_code {
    uint64_t index;
    char *path; /* a GRefString */
    uint64_t offset;
    struct jit_range range; /* where it runs */
    uint64_t turn;          /* it was put there after those with a lower one */
};

struct jit_process {
    int32_t pid;
    int64_t since; /* a position up to which it had compiled nothing */
    char *path;    /* of its jitdump or map, as the process knows it */
    struct jitdump dump;
    /* Without a jitdump: its map, and its memory if it is running here. */
    struct perf_map map;
    struct file *memory;
    char *newest_image; /* the name under which code was last sent, as a GRefString; or NULL */
    GHashTable *codes;  /* struct jit_code, by index */
    uint64_t turns;
    guint codes_after_pruning;
    GTree *used; /* struct jit_range: the addresses that have had code */
};

struct jit {
    struct feed *feed;
    const struct traced_machine *machine;
    GHashTable *processes;    /* by pid */
    struct used_names *paths; /* claimed by an image's number */
    uint64_t image_count;
};

static void free_code(void *data)
{
    struct jit_code *code = data;
    g_ref_string_release(code->path);
    g_free(code);
}

static void free_process(void *data)
{
    struct jit_process *process = data;
    g_tree_unref(process->used);
    g_hash_table_unref(process->codes);
    g_clear_pointer(&process->newest_image, g_ref_string_release);
    file_free(process->memory);
    file_free(process->map.file);
    file_free(process->dump.file);
    g_free(process->path);
    g_free(process);
}

struct jit *jit_new(struct feed *feed, const struct traced_machine *machine)
{
    struct jit *jit = g_new0(struct jit, 1);
    jit->feed = feed;
    jit->machine = machine;
    jit->processes = g_hash_table_new_full(g_int_hash, g_int_equal, NULL, free_process);
    jit->paths = used_names_new();
    return jit;
}

void jit_free(struct jit *jit)
{
    if (!jit)
        return;
    used_names_free(jit->paths);
    g_hash_table_unref(jit->processes);
    g_free(jit);
}

static bool is_jitdump(const char *path)
{
    return g_str_has_suffix(path, ".dump") && g_pattern_match_simple("/*jit-*.dump", path);
}

bool jit_recognises(const struct auxtrace_mmap *mmap)
{
    return !mmap->build_id && (process_is_plain_memory(mmap->path) || is_jitdump(mmap->path));
}

/* Ranges that overlap compare as equal, so that a lookup finds any overlap. */
static int compare_ranges(const void *a, const void *b, void *unused)
{
    (void)unused;
    const struct jit_range *left = a;
    const struct jit_range *right = b;
    return (left->start >= right->end) - (left->end <= right->start);
}

/* Notes the range as used. Returns whether any of it had been used before. */
static bool use_range(GTree *used, struct jit_range range)
{
    bool was_used = false;
    for (const struct jit_range *other = NULL; (other = g_tree_lookup(used, &range));
         was_used = true) {
        struct jit_range removed = *other;
        range = (struct jit_range){MIN(range.start, removed.start), MAX(range.end, removed.end)};
        g_tree_remove(used, &removed);
    }
    struct jit_range *kept = g_memdup2(&range, sizeof range);
    g_tree_insert(used, kept, kept);
    return was_used;
}

static struct jit_process *new_process(struct jit *jit, const struct auxtrace_sideband *record)
{
    struct jit_process *process = g_new0(struct jit_process, 1);
    process->pid = record->pid;
    process->since = record->position;
    process->codes = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, free_code);
    process->used = g_tree_new_full(compare_ranges, NULL, g_free, NULL);
    g_hash_table_replace(jit->processes, &process->pid, process);
    return process;
}

static struct file *find_file(const struct jit *jit, const struct jit_process *process)
{
    g_autoptr(GPtrArray) places =
        places_of_jit_file(jit->feed->options, jit->machine, process->pid, process->path);
    struct file *file = NULL;
    for (guint i = 0; !file && i < places->len; i++)
        file = file_open(places->pdata[i], NULL);
    return file;
}

/*
 * Sends the bytes as an image, with the functions as its symbols. Makes their code offsets relative
 * to that image.
 */
static bool send_image(struct jit *jit, struct jit_process *process, GArray *functions,
                       struct auxtrace_bytes bytes, GError **error)
{
    jit->image_count++;
    g_autofree char *name = used_names_claim(jit->paths, process->path, jit->image_count)
                                ? g_strdup(process->path)
                                : g_strdup_printf("%s#%" PRIu64, process->path, jit->image_count);
    g_clear_pointer(&process->newest_image, g_ref_string_release);
    process->newest_image = g_ref_string_new(name);
    g_autoptr(GArray) symbols = g_array_new(false, false, sizeof(struct auxtrace_symbol));
    for (guint i = 0; i < functions->len; i++) {
        struct jit_function *function = &g_array_index(functions, struct jit_function, i);
        function->code_offset -= bytes.offset;
        struct auxtrace_symbol symbol = {function->name, function->code_offset, function->size};
        if (symbol.name)
            g_array_append_val(symbols, symbol);
    }
    struct auxtrace_image image = {
        .path = name,
        .raw = true,
        .bytes = bytes,
        .symbols = (const void *)symbols->data,
        .symbol_count = symbols->len,
    };
    return feed_image(jit->feed, &image, process->path, NULL, error);
}

/*
 * Converts a jitdump timestamp to a position. Returns AUXTRACE_NONE if the recording has nothing to
 * relate the dump's clock to.
 */
static int64_t position_in_dump(const struct jit *jit, const struct jit_process *process,
                                uint64_t timestamp)
{
    const struct traced_machine *machine = jit->machine;
    const struct auxtrace_clock *clock = machine->counter_clock;
    if (!machine->timed || (process->dump.counts_ticks && (!clock || machine->has_own_clock)))
        return AUXTRACE_NONE;
    if (process->dump.counts_ticks) {
        if (clock->is_short)
            timestamp = clock->cycles + ((timestamp - clock->cycles) & clock->mask);
        timestamp =
            clock->zero + (uint64_t)((unsigned __int128)timestamp * clock->mult >> clock->shift);
    } else if (!machine->has_own_clock) {
        if (process->since == 0)
            return AUXTRACE_NONE;
        /* The dump is mapped just as it is created, which ties its clock to perf's. */
        timestamp += (uint64_t)process->since - process->dump.created;
    }
    return MAX((int64_t)timestamp, process->since);
}

/*
 * The first function at an address is mapped from `since`, which is right whatever the clocks say.
 * A later one there replaces it at its own position. If that is not known, the address becomes a
 * gap.
 */
static bool map_function(struct jit *jit, struct jit_process *process,
                         const struct jit_function *function, struct jit_code code,
                         int64_t position, GError **error)
{
    if (!use_range(process->used,
                   (struct jit_range){function->address, function->address + function->size}))
        position = process->since;
    struct auxtrace_sideband record = {
        .type = AUXTRACE_MMAP,
        .pid = process->pid,
        .tid = process->pid,
        .cpu = AUXTRACE_NONE,
        .position = MAX(position, process->since),
        .mmap = {.address = function->address,
                 .length = function->size,
                 .offset = code.offset,
                 .path = position == AUXTRACE_NONE || !code.path ? UNORDERED_PATH : code.path},
    };
    return feed_sideband(jit->feed, &record, error);
}

static int compare_latest_first(const void *left, const void *right)
{
    uint64_t a = (*(const struct jit_code *const *)left)->turn;
    uint64_t b = (*(const struct jit_code *const *)right)->turn;
    return (a < b) - (a > b);
}

/* A function that others have overwritten cannot move any more. */
static void forget_overwritten_codes(struct jit_process *process)
{
    if (g_hash_table_size(process->codes) < 2 * process->codes_after_pruning + FEW_CODES)
        return;
    g_autoptr(GPtrArray) codes = g_ptr_array_new();
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, process->codes);
    for (void *code = NULL; g_hash_table_iter_next(&iterator, NULL, &code);)
        g_ptr_array_add(codes, code);
    g_ptr_array_sort(codes, compare_latest_first);
    g_autoptr(GTree) later = g_tree_new_full(compare_ranges, NULL, g_free, NULL);
    for (guint i = 0; i < codes->len; i++) {
        const struct jit_code *code = codes->pdata[i];
        if (use_range(later, code->range))
            g_hash_table_remove(process->codes, &code->index);
    }
    process->codes_after_pruning = g_hash_table_size(process->codes);
}

static bool poll_dump(struct jit *jit, struct jit_process *process, GError **error)
{
    g_autoptr(GArray) functions = jit_functions_new();
    uint64_t start = process->dump.next;
    jitdump_read(&process->dump, functions, jit->feed->options);
    if (functions->len > 0 &&
        !send_image(jit, process, functions,
                    file_part(process->dump.file, start, process->dump.next - start), error))
        return false;
    for (guint i = 0; i < functions->len; i++) {
        const struct jit_function *function = &g_array_index(functions, struct jit_function, i);
        if (function->name) {
            struct jit_code *loaded = g_new(struct jit_code, 1);
            *loaded =
                (struct jit_code){function->index, g_ref_string_acquire(process->newest_image),
                                  .offset = function->code_offset};
            g_hash_table_replace(process->codes, &loaded->index, loaded);
        }
        struct jit_code *code = g_hash_table_lookup(process->codes, &function->index);
        if (code) {
            code->range = (struct jit_range){function->address, function->address + function->size};
            code->turn = ++process->turns;
        }
        if (!map_function(jit, process, function, code ? *code : (struct jit_code){0},
                          position_in_dump(jit, process, function->timestamp), error))
            return false;
    }
    forget_overwritten_codes(process);
    return true;
}

/* A perf-PID.map has only names, so this copies the code from the running process. */
static bool poll_map(struct jit *jit, struct jit_process *process, int64_t now, GError **error)
{
    if (!process->map.file && !(process->map.file = find_file(jit, process)))
        return true;
    g_autoptr(GArray) functions = jit_functions_new();
    perf_map_read(&process->map, true, functions, jit->feed->options);
    if (functions->len == 0)
        return true;
    g_autoptr(File) copy = file_new_scratch(process->path, true, error);
    if (!copy)
        return false;
    for (guint i = 0; i < functions->len; i++) {
        struct jit_function *function = &g_array_index(functions, struct jit_function, i);
        function->code_offset = copy->size;
        if (!process_copy_memory(process->memory, function->address, function->size, copy))
            g_clear_pointer(&function->name, g_free);
    }
    if (!send_image(jit, process, functions, file_part(copy, 0, copy->size), error))
        return false;
    for (guint i = 0; i < functions->len; i++) {
        const struct jit_function *function = &g_array_index(functions, struct jit_function, i);
        struct jit_code code = {.path = process->newest_image, .offset = function->code_offset};
        if (function->name && !map_function(jit, process, function, code, now, error))
            return false;
    }
    return true;
}

static bool poll_process(struct jit *jit, struct jit_process *process, int64_t now, GError **error)
{
    if (process->dump.file)
        return poll_dump(jit, process, error);
    return !process->memory || poll_map(jit, process, now, error);
}

/* With names and no code, a gap can at least say which function it is in. */
static bool send_names(struct jit *jit, struct jit_process *process, GError **error)
{
    g_autoptr(File) map = find_file(jit, process);
    g_autoptr(GArray) functions = jit_functions_new();
    if (map)
        perf_map_read(&(struct perf_map){.file = map}, false, functions, jit->feed->options);
    for (guint i = 0; i < functions->len; i++) {
        struct jit_function *function = &g_array_index(functions, struct jit_function, i);
        function->code_offset = function->address;
    }
    return functions->len == 0 ||
           send_image(jit, process, functions, (struct auxtrace_bytes){0}, error);
}

static bool map_memory(struct jit *jit, struct auxtrace_sideband record, GError **error)
{
    struct jit_process *process = g_hash_table_lookup(jit->processes, &record.pid);
    if (!process) {
        process = new_process(jit, &record);
        bool runs_here =
            jit->machine->is_live && process_has_code_at(record.pid, record.mmap.address, "");
        process->path = g_strdup_printf("/tmp/perf-%d.map",
                                        runs_here ? process_own_pid(record.pid) : record.pid);
        process->memory = runs_here ? process_open_memory(record.pid) : NULL;
        if (!process->memory && !send_names(jit, process, error))
            return false;
    }
    /*
     * perf records a mapping again whenever its protection changes. Sending that would replace the
     * functions that were mapped inside it.
     */
    if (process->dump.file || g_tree_nnodes(process->used) > 0)
        return true;
    if (process->memory)
        process->since = record.position;
    if (!process->memory && process->newest_image) {
        record.mmap.path = process->newest_image;
        record.mmap.offset = record.mmap.address;
    }
    return feed_sideband(jit->feed, &record, error);
}

static bool open_dump(struct jit *jit, const struct auxtrace_sideband *record, GError **error)
{
    const struct jit_process *known = g_hash_table_lookup(jit->processes, &record->pid);
    if (known && known->dump.file && g_str_equal(known->path, record->mmap.path))
        return true;
    struct jit_process *process = new_process(jit, record);
    process->path = g_strdup(record->mmap.path);
    process->dump.file = find_file(jit, process);
    if (process->dump.file)
        return poll_dump(jit, process, error);
    input_warn(jit->feed->options, "%s is missing: put it beside the recording, or under --symfs",
               process->path);
    g_hash_table_remove(jit->processes, &record->pid);
    return true;
}

bool jit_map(struct jit *jit, struct auxtrace_sideband record, GError **error)
{
    return is_jitdump(record.mmap.path) ? open_dump(jit, &record, error)
                                        : map_memory(jit, record, error);
}

bool jit_poll(struct jit *jit, int64_t now, GError **error)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, jit->processes);
    for (void *process = NULL;
         jit->machine->is_live && g_hash_table_iter_next(&iterator, NULL, &process);) {
        if (!poll_process(jit, process, now, error))
            return false;
    }
    return true;
}

bool jit_end_program(struct jit *jit, int32_t pid, GError **error)
{
    struct jit_process *process = g_hash_table_lookup(jit->processes, &pid);
    if (process && process->dump.file && !poll_dump(jit, process, error))
        return false;
    g_hash_table_remove(jit->processes, &pid);
    return true;
}
