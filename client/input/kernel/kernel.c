#include "client/input/kernel/kernel.h"

#include "client/input/code/elf_probe.h"
#include "client/input/kernel/live_kernel.h"

enum {
    MAX_BYTES_BEFORE_STEXT = 2 << 20,
};

struct kernel {
    struct feed *feed;
    struct images *images;
    const struct traced_machine *machine;
    int level;      /* the host's exception level, or 0 if any will do */
    bool is_mapped; /* its text has been mapped */
    bool guest_is_mapped;
    struct kallsyms *kallsyms; /* from --kallsyms, or NULL */
    struct kcore *kcore;       /* or NULL */
    struct kernel_images *memory;
    struct live_kernel *live; /* NULL unless the kcore is a running kernel's */
    GTree *modules;           /* the uint64_t address of each */
    char *last_symbol;        /* or NULL */
    uint64_t last_symbol_address;
};

static int compare_addresses(const void *a, const void *b, void *unused)
{
    (void)unused;
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

struct kernel *kernel_new(struct feed *feed, struct images *images,
                          const struct traced_machine *machine)
{
    struct kernel *kernel = g_new0(struct kernel, 1);
    kernel->feed = feed;
    kernel->images = images;
    kernel->machine = machine;
    if (machine->kernel_is_hypervisor || feed->options->guest_vmlinux)
        kernel->level = machine->arch->host_level;
    kernel->memory = kernel_images_new(feed, machine);
    kernel->modules = g_tree_new_full(compare_addresses, NULL, g_free, NULL);
    return kernel;
}

void kernel_free(struct kernel *kernel)
{
    if (!kernel)
        return;
    g_free(kernel->last_symbol);
    g_tree_unref(kernel->modules);
    live_kernel_free(kernel->live);
    kernel_images_free(kernel->memory);
    kcore_free(kernel->kcore);
    kallsyms_free(kernel->kallsyms);
    g_free(kernel);
}

void kernel_expect_guest(struct kernel *kernel)
{
    kernel->level = kernel->machine->arch->host_level;
    kernel->guest_is_mapped = true;
}

static bool map_memory(struct kernel *kernel, struct kernel_code *code, GError **error)
{
    return kernel->live ? live_kernel_map(kernel->live, code, error)
                        : kernel_images_map(kernel->memory, code, error);
}

/*
 * Adds the anchor: a symbol that tells the daemon that this memory is a kernel's, and where it lies
 * in the vmlinux. Returns whether the anchor's offset is known.
 */
static bool add_anchor(const struct kallsyms *kallsyms, const struct auxtrace_mmap *anchored,
                       const struct auxtrace_mmap *located, GArray *symbols)
{
    struct auxtrace_symbol anchor = {anchored->anchor, anchored->offset - located->address, 0};
    if (anchor.offset >= located->length)
        anchor = (struct auxtrace_symbol){"_stext",
                                          kallsyms_bound(kallsyms, "_stext") - located->address, 0};
    bool is_known = anchor.offset < located->length;
    anchor.offset = is_known ? anchor.offset : 0;
    g_array_append_val(symbols, anchor);
    return is_known;
}

static bool map_code(struct kernel *kernel, enum image_kind kind, struct auxtrace_sideband record,
                     GError **error)
{
    struct kernel_code code = {.kind = kind, .record = record};
    const struct auxtrace_mmap *located = &code.record.mmap;
    if (!kernel->kcore || !kcore_locate(kernel->kcore, &code.record.mmap, &code.bytes))
        return images_map(kernel->images, kind, record, 0, error);
    const struct kallsyms *kallsyms = kcore_symbols(kernel->kcore);
    g_autoptr(GArray) symbols = kallsyms_in_range(kallsyms, located->address, code.bytes.size);
    if (kind == IMAGE_KERNEL && add_anchor(kallsyms, &record.mmap, located, symbols))
        code.anchored = &record.mmap;
    code.symbols = (const void *)symbols->data;
    code.symbol_count = symbols->len;
    return map_memory(kernel, &code, error);
}

/* Without a record of where the guest's kernel is, it is taken to be where it was linked. */
static bool map_unrecorded_guest(struct kernel *kernel, struct auxtrace_sideband record,
                                 GError **error)
{
    const struct traced_arch *arch = kernel->machine->arch;
    record.exception_level = arch->guest_level;
    record.mmap = (struct auxtrace_mmap){
        .address = arch->kernel_start, .length = ~arch->kernel_start, .path = GUEST_KERNEL_PATH};
    const char *path = kernel->feed->options->guest_vmlinux;
    if (!path)
        return feed_sideband(kernel->feed, &record, error);
    struct file *file = file_open(path, error);
    g_autoptr(ElfProbe) elf = file ? elf_probe_new(file, error) : NULL;
    if (!elf) {
        g_prefix_error(error, "--guestvmlinux: ");
        return false;
    }
    for (guint i = 0; i < elf->segments->len; i++) {
        const struct elf_segment *segment = &g_array_index(elf->segments, struct elf_segment, i);
        record.mmap.address = segment->address;
        record.mmap.length = segment->size;
        record.mmap.offset = segment->offset;
        if (!images_map(kernel->images, IMAGE_GUEST_KERNEL, record, 0, error))
            return false;
    }
    return true;
}

/* kptr_restrict hides the kernel's address from perf, but maybe not from a copy of kallsyms. */
static void find_hidden_address(const struct kallsyms *kallsyms, struct auxtrace_mmap *mmap)
{
    static const char *const anchors[] = {"_text", "_stext"};
    for (size_t i = 0; !mmap->anchor && i < G_N_ELEMENTS(anchors); i++) {
        uint64_t address = kallsyms_bound(kallsyms, anchors[i]);
        if (address != 0)
            *mmap = (struct auxtrace_mmap){address,    UINT64_MAX - address, address,
                                           mmap->path, mmap->build_id,       anchors[i]};
    }
}

/* simpleperf's mapping starts at _stext, but Android's kernels run code that lies before it. */
static void extend_before_stext(const struct kallsyms *kallsyms, struct auxtrace_mmap *mmap)
{
    if (g_strcmp0(mmap->anchor, "_stext") != 0 || mmap->address != mmap->offset)
        return;
    uint64_t before =
        MIN(mmap->address - kallsyms_bound(kallsyms, "_text"), MAX_BYTES_BEFORE_STEXT);
    before = MIN(before, mmap->address);
    mmap->address -= before;
    mmap->length += before;
}

static bool map_text(struct kernel *kernel, struct auxtrace_sideband record, GError **error)
{
    const struct input_options *options = kernel->feed->options;
    if (!kernel->is_mapped) {
        if (options->kallsyms && !(kernel->kallsyms = kallsyms_read(options->kallsyms, error)))
            return false;
        kernel->kcore = kcore_find(options, kernel->machine, kernel->kallsyms, &record.mmap);
        if (kernel->kcore && kernel->machine->is_live && options->kcore)
            kernel->live = live_kernel_new(kernel->feed, kernel->machine->arch, kernel->memory,
                                           kernel->kcore, &record);
        kernel->is_mapped = true;
    }
    if (kernel->level == kernel->machine->arch->host_level && !kernel->guest_is_mapped) {
        kernel->guest_is_mapped = true;
        if (!map_unrecorded_guest(kernel, record, error))
            return false;
    }
    const struct kallsyms *kallsyms =
        kernel->kcore ? kcore_symbols(kernel->kcore) : kernel->kallsyms;
    find_hidden_address(kallsyms, &record.mmap);
    extend_before_stext(kallsyms, &record.mmap);
    if (record.mmap.anchor)
        return map_code(kernel, IMAGE_KERNEL, record, error);
    if (options->vmlinux)
        input_warn(options,
                   "not using %s: the recording hides the kernel's address; give --kallsyms too",
                   options->vmlinux);
    record.mmap.address = kernel->machine->arch->kernel_start;
    record.mmap.length = ~record.mmap.address;
    return feed_sideband(kernel->feed, &record, error);
}

/* A module's size counts its data, which since Linux 6.4 may lie beyond another module's code. */
static bool map_module(struct kernel *kernel, struct auxtrace_sideband record, GError **error)
{
    struct auxtrace_mmap *mmap = &record.mmap;
    GTreeNode *next = g_tree_upper_bound(kernel->modules, &mmap->address);
    if (next)
        mmap->length = MIN(mmap->length, *(const uint64_t *)g_tree_node_key(next) - mmap->address);
    g_tree_insert(kernel->modules, g_memdup2(&mmap->address, sizeof mmap->address), NULL);
    return map_code(kernel, IMAGE_MODULE, record, error);
}

bool kernel_map(struct kernel *kernel, struct auxtrace_sideband record, GError **error)
{
    record.exception_level = kernel->level;
    if (g_str_equal(record.mmap.path, KERNEL_PATH))
        return map_text(kernel, record, error);
    /* A module's address is 0 if it was hidden. */
    return record.mmap.address == 0 || map_module(kernel, record, error);
}

bool kernel_map_guest(struct kernel *kernel, struct auxtrace_sideband record, GError **error)
{
    record.exception_level = kernel->machine->arch->guest_level;
    return !record.mmap.anchor || images_map(kernel->images, IMAGE_GUEST_KERNEL, record, 0, error);
}

/*
 * A copy of the memory may be older than the function, so check that its kallsyms lists the
 * function.
 */
static bool kcore_has_function(struct kernel *kernel, const struct auxtrace_mmap *mmap)
{
    if (kcore_is_in_proc(kernel->kcore))
        return true;
    if (kernel->live) {
        kcore_reopen_if_replaced(kernel->kcore);
        kcore_read_symbols_again(kernel->kcore);
    }
    g_autoptr(GArray) symbols = kallsyms_in_range(kcore_symbols(kernel->kcore), mmap->address, 1);
    if (symbols->len == 0) /* a running kernel need not list it */
        return kernel->live != NULL;
    return g_str_equal(g_array_index(symbols, struct auxtrace_symbol, 0).name, mmap->path);
}

static bool map_function(struct kernel *kernel, struct auxtrace_sideband record,
                         struct auxtrace_bytes bytes, bool is_named, GError **error)
{
    struct auxtrace_symbol symbol = {.name = record.mmap.path};
    return map_memory(kernel,
                      &(struct kernel_code){IMAGE_PROGRAM, record, bytes, &symbol, is_named, NULL},
                      error);
}

bool kernel_add_symbol(struct kernel *kernel, struct auxtrace_sideband record, GBytes *code,
                       GError **error)
{
    record.exception_level = kernel->level;
    g_free(kernel->last_symbol);
    kernel->last_symbol = g_strdup(record.mmap.path);
    kernel->last_symbol_address = record.mmap.address;
    struct auxtrace_bytes bytes = {0};
    if (code && g_bytes_get_size(code) == record.mmap.length)
        bytes = (struct auxtrace_bytes){.data = g_bytes_get_data(code, NULL),
                                        .size = record.mmap.length};
    else if (kernel->kcore && kcore_has_function(kernel, &record.mmap))
        kcore_locate(kernel->kcore, &record.mmap, &bytes);
    return map_function(kernel, record, bytes, true, error);
}

bool kernel_poke(struct kernel *kernel, struct auxtrace_sideband record, bool is_new,
                 GError **error)
{
    record.exception_level = kernel->level;
    if (!is_new)
        return feed_sideband(kernel->feed, &record, error);
    struct auxtrace_poke poke = record.poke;
    bool is_named = kernel->last_symbol && kernel->last_symbol_address == poke.address;
    record.type = AUXTRACE_MMAP;
    record.mmap = (struct auxtrace_mmap){.address = poke.address,
                                         .length = poke.size,
                                         .path = is_named ? kernel->last_symbol : "[text_poke]"};
    return map_function(kernel, record,
                        (struct auxtrace_bytes){.data = poke.data, .size = poke.size}, is_named,
                        error);
}

bool kernel_poll(struct kernel *kernel, int64_t latest, GError **error)
{
    return !kernel->live || live_kernel_poll(kernel->live, latest, error);
}
