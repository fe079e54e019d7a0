#include "client/input/kernel/live_kernel.h"

#include "client/input/common/file.h"
#include "client/input/kernel/kernel_modules.h"
#include "client/input/kernel/kernel_watch.h"

#define UNLOADED_PATH "[unloaded module]"

enum {
    PAGE_BYTES = 4096,
    /*
     * How far a module may reach past the start of its last function: that function, and veneers.
     */
    MODULE_TAIL_BYTES = 64 << 10,
};

/*
 * Where a module was. Until the pipe has passed `seen`, trace from here may still be that module's.
 */
struct unloaded_range {
    uint64_t address;
    uint64_t size;
    struct pipe_moment seen;
};

struct live_kernel {
    struct feed *feed;
    struct kernel_images *images;
    struct kcore *kcore;
    struct kernel_watch *watch;
    struct auxtrace_sideband blank; /* the template for a kernel mapping */
    struct pipe_moment now;

    GHashTable *code_sizes; /* of the modules that are mapped, by address */
    GArray *modules;        /* those of them that the last list had; or NULL */
    GArray *unloaded_ranges;
    int64_t modules_listed; /* the position at which that list was read */
    struct throttle list_throttle;
    struct throttle load_throttle;
};

struct live_kernel *live_kernel_new(struct feed *feed, const struct traced_arch *arch,
                                    struct kernel_images *images, struct kcore *kcore,
                                    const struct auxtrace_sideband *text)
{
    struct live_kernel *live = g_new(struct live_kernel, 1);
    *live = (struct live_kernel){
        .feed = feed,
        .images = images,
        .kcore = kcore,
        .watch = kernel_watch_new(feed, arch, images, kcore),
        .blank = *text,
        .now = {text->position, 0, g_get_monotonic_time()},
        .code_sizes = g_hash_table_new(NULL, NULL),
        .unloaded_ranges = g_array_new(false, false, sizeof(struct unloaded_range)),
        .modules_listed = text->position,
    };
    live->blank.mmap = (struct auxtrace_mmap){0};
    return live;
}

void live_kernel_free(struct live_kernel *live)
{
    if (!live)
        return;
    g_array_unref(live->unloaded_ranges);
    g_clear_pointer(&live->modules, g_array_unref);
    g_hash_table_unref(live->code_sizes);
    kernel_watch_free(live->watch);
    g_free(live);
}

/* Leaves out a module's data, which lies after its functions and changes all the time. */
static uint64_t size_of_code(const struct kernel_code *code)
{
    if (code->kind != IMAGE_MODULE)
        return code->bytes.size;
    uint64_t last = code->symbol_count ? code->symbols[code->symbol_count - 1].offset : 0;
    return MIN(code->bytes.size, last / PAGE_BYTES * PAGE_BYTES + PAGE_BYTES);
}

bool live_kernel_map(struct live_kernel *live, struct kernel_code *code, GError **error)
{
    uint64_t address = code->record.mmap.address;
    uint64_t size = size_of_code(code);
    if (!kernel_watch_release(live->watch, address, size ? size : code->record.mmap.length,
                              live->now, error))
        return false;
    /* Send a copy, so that the daemon has exactly the bytes that later reads are compared with. */
    uint8_t *copy = code->bytes.data ? g_memdup2(code->bytes.data, code->bytes.size)
                                     : g_malloc(code->bytes.size);
    if (!code->bytes.data && code->bytes.size > 0)
        code->bytes.size = file_read_part(code->bytes, copy).left;
    g_autoptr(GBytes) bytes = g_bytes_new_take(copy, code->bytes.size);
    code->bytes = (struct auxtrace_bytes){.data = copy, .size = code->bytes.size};
    if (!kernel_images_map(live->images, code, error))
        return false;
    if (code->kind == IMAGE_MODULE)
        g_hash_table_insert(live->code_sizes, GSIZE_TO_POINTER(address), GSIZE_TO_POINTER(size));
    g_autoptr(GBytes) watched = g_bytes_new_from_bytes(bytes, 0, MIN(size, code->bytes.size));
    kernel_watch_add(
        live->watch,
        &(struct watched_code){code->record, address, watched, code->kind == IMAGE_PROGRAM},
        live->now);
    code->bytes.data = NULL;
    return true;
}

static bool unload(struct live_kernel *live, uint64_t address, GError **error)
{
    void *key = GSIZE_TO_POINTER(address);
    struct unloaded_range unloaded = {
        address, GPOINTER_TO_SIZE(g_hash_table_lookup(live->code_sizes, key)), live->now};
    g_hash_table_remove(live->code_sizes, key);
    g_array_append_val(live->unloaded_ranges, unloaded);
    struct auxtrace_sideband record = live->blank;
    record.position = live->modules_listed;
    record.mmap = (struct auxtrace_mmap){address, unloaded.size, .path = UNLOADED_PATH};
    return unloaded.size == 0 ||
           (kernel_watch_release(live->watch, address, unloaded.size, live->now, error) &&
            feed_sideband(live->feed, &record, error));
}

/*
 * Finds the position from which to map the module. False if trace at its address may still be an
 * unloaded module's.
 */
static bool find_start(const struct live_kernel *live, const struct kernel_module *module,
                       int64_t *position)
{
    *position = live->modules_listed;
    for (guint i = 0; i < live->unloaded_ranges->len; i++) {
        const struct unloaded_range *unloaded =
            &g_array_index(live->unloaded_ranges, struct unloaded_range, i);
        if (unloaded->address >= module->address + module->size ||
            module->address >= unloaded->address + unloaded->size)
            continue;
        if (!pipe_has_passed(unloaded->seen, live->now))
            return false;
        *position = live->now.position;
    }
    return true;
}

/* A module's size counts data that may lie elsewhere, so its symbols must say where it ends. */
static bool load(struct live_kernel *live, const struct kernel_module *module, int64_t position,
                 GError **error)
{
    struct kernel_code code = {.kind = IMAGE_MODULE, .record = live->blank};
    struct auxtrace_mmap *mmap = &code.record.mmap;
    const struct kallsyms *kallsyms = kcore_symbols(live->kcore);
    code.record.position = position;
    *mmap = (struct auxtrace_mmap){
        module->address,
        kallsyms_module_size(kallsyms, module->address, module->size, MODULE_TAIL_BYTES),
        .path = module->name};
    /*
     * If the kcore lacks a module that is in the first list, keep the code from the module's file.
     */
    if (!kcore_locate(live->kcore, mmap, &code.bytes) && !live->modules) {
        g_hash_table_insert(live->code_sizes, GSIZE_TO_POINTER(module->address), NULL);
        return true;
    }
    g_autoptr(GArray) symbols = kallsyms_in_range(kallsyms, mmap->address, code.bytes.size);
    code.symbols = (const void *)symbols->data;
    code.symbol_count = symbols->len;
    return live_kernel_map(live, &code, error);
}

static bool is_mapped(const struct live_kernel *live, const struct kernel_module *module)
{
    return g_hash_table_contains(live->code_sizes, GSIZE_TO_POINTER(module->address));
}

/*
 * Reading kallsyms is slow, so a new module may have to wait for a later round. If so, it is
 * removed from `listed`.
 */
static bool load_new(struct live_kernel *live, GArray *listed, GError **error)
{
    bool has_symbols = false;
    guint kept = 0;
    for (guint i = 0; i < listed->len; i++) {
        struct kernel_module module = g_array_index(listed, struct kernel_module, i);
        int64_t position = 0;
        if (!is_mapped(live, &module)) {
            if (!find_start(live, &module, &position) ||
                (!has_symbols && !throttle_start(&live->load_throttle, live->now)))
                continue;
            if (!has_symbols)
                kcore_read_symbols_again(live->kcore);
            has_symbols = true;
            if (!load(live, &module, position, error))
                return false;
        }
        g_array_index(listed, struct kernel_module, kept++) = module;
    }
    if (has_symbols)
        throttle_stop(&live->load_throttle);
    g_array_set_size(listed, kept);
    return true;
}

static void forget_unloaded_ranges(struct live_kernel *live)
{
    while (live->unloaded_ranges->len > 0 &&
           pipe_has_passed(g_array_index(live->unloaded_ranges, struct unloaded_range, 0).seen,
                           live->now))
        g_array_remove_index(live->unloaded_ranges, 0);
}

static bool follow_modules(struct live_kernel *live, GError **error)
{
    if (!throttle_start(&live->list_throttle, live->now))
        return true;
    kcore_reopen_if_replaced(live->kcore);
    g_autofree char *path = kcore_path_beside(live->kcore, "modules");
    g_autoptr(GArray) listed = kernel_modules_read(path);
    throttle_stop(&live->list_throttle);
    if (!listed)
        return true;
    for (guint i = 0; live->modules && i < live->modules->len; i++) {
        const struct kernel_module *module = &g_array_index(live->modules, struct kernel_module, i);
        if (!kernel_modules_have(listed, module) && !unload(live, module->address, error))
            return false;
    }
    if (!load_new(live, listed, error))
        return false;
    forget_unloaded_ranges(live);
    g_clear_pointer(&live->modules, g_array_unref);
    live->modules = g_steal_pointer(&listed);
    live->modules_listed = live->now.position;
    return true;
}

bool live_kernel_poll(struct live_kernel *live, int64_t latest, GError **error)
{
    live->now.advances += latest > live->now.position;
    live->now.position = MAX(live->now.position, latest);
    live->now.microseconds = g_get_monotonic_time();
    return follow_modules(live, error) && kernel_watch_poll(live->watch, live->now, error);
}
