#include "client/input/kernel/kernel_images.h"

#include <inttypes.h>

#include "client/input/code/elf_probe.h"
#include "client/input/code/used_names.h"
#include "client/input/common/unpack.h"

enum {
    /* The daemon counts 4 KiB for each, so this is an eighth of its default limit on images. */
    MAX_LIVE_POKES = 128 << 10,
    /* When this many are remembered, all are forgotten. That code is then sent under a new name. */
    MAX_REMEMBERED_IMAGES = 4096,
};

/* What was sent under one name. */
struct sent_image {
    char *name;
    bool has_code;
    bool is_anchored;
};

struct kernel_images {
    struct feed *feed;
    const struct traced_machine *machine;
    GStringChunk *strings;
    struct used_names *names; /* with how many images have had each */
    uint64_t image_count;
    char *last_name;
    GHashTable *by_content; /* struct sent_image, by checksum and name */
    GHashTable *pokes;
    bool has_warned;
};

static void free_sent_image(void *pointer)
{
    struct sent_image *sent = pointer;
    g_free(sent->name);
    g_free(sent);
}

struct kernel_images *kernel_images_new(struct feed *feed, const struct traced_machine *machine)
{
    struct kernel_images *images = g_new0(struct kernel_images, 1);
    images->feed = feed;
    images->machine = machine;
    images->strings = g_string_chunk_new(4096);
    images->names = used_names_new();
    images->by_content = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_sent_image);
    images->pokes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return images;
}

void kernel_images_free(struct kernel_images *images)
{
    if (!images)
        return;
    g_hash_table_unref(images->pokes);
    g_hash_table_unref(images->by_content);
    g_free(images->last_name);
    used_names_free(images->names);
    g_string_chunk_free(images->strings);
    g_free(images);
}

bool kernel_images_admit_poke(struct kernel_images *images, uint64_t address, uint32_t opcode)
{
    g_autofree char *key = g_strdup_printf("%" G_GINT64_MODIFIER "x %x", address, opcode);
    if (g_hash_table_contains(images->pokes, key))
        return true;
    if (g_hash_table_size(images->pokes) < MAX_LIVE_POKES)
        return g_hash_table_add(images->pokes, g_steal_pointer(&key));
    if (!images->has_warned)
        input_warn(images->feed->options,
                   "the kernel has patched its code in %d ways, so any more are reported as gaps: "
                   "start a new capture",
                   MAX_LIVE_POKES);
    images->has_warned = true;
    return false;
}

/* The daemon identifies a raw image by its name alone, and the kernel reuses names. */
static char *unique_name(struct kernel_images *images, const char *name)
{
    images->image_count++;
    uint64_t *uses = used_names_find(images->names, name, 0);
    uint64_t number = uses ? ++*uses : images->image_count;
    return number == 1 ? g_strdup(name) : g_strdup_printf("%s#%" PRIu64, name, number);
}

/* Finds the ELF file, for its names. The memory has the code, so this is not worth a download. */
static struct elf_probe *find_file(const struct kernel_images *images,
                                   const struct kernel_code *code)
{
    const struct input_options *options = images->feed->options;
    const struct auxtrace_mmap *mmap = &code->record.mmap;
    if (code->kind == IMAGE_PROGRAM || (code->kind == IMAGE_KERNEL && !code->anchored) ||
        code->symbol_count == 0)
        return NULL;
    struct wanted_image wanted = {code->kind, mmap->path, mmap->build_id, .pid = AUXTRACE_NONE};
    g_autoptr(GPtrArray) places = places_of_image(options, images->machine, &wanted);
    for (guint i = 0; i < places->len; i++) {
        bool is_named = g_strcmp0(places->pdata[i], options->vmlinux) == 0;
        struct file *file = file_open(places->pdata[i], NULL);
        file = file ? unpack_if_compressed(file, options, NULL) : NULL;
        g_autoptr(ElfProbe) elf = file ? elf_probe_new(file, NULL) : NULL;
        if (elf && !elf->has_symbols) /* we would lose the names from kallsyms */
            continue;
        if (elf && elf->has_code &&
            (!mmap->build_id || elf_probe_has_build_id(elf, mmap->build_id) ||
             (is_named && !elf->build_id)))
            return g_steal_pointer(&elf);
        if (is_named)
            input_warn(options, "not using %s: it is not the kernel that was traced",
                       options->vmlinux);
    }
    return NULL;
}

static bool send_code(struct kernel_images *images, const struct kernel_code *code,
                      struct sent_image *sent, GError **error)
{
    struct auxtrace_image image = {
        .path = sent->name,
        .build_id = code->record.mmap.build_id,
        .raw = true,
        .bytes = code->bytes,
        .symbols = code->symbols,
        .symbol_count = code->symbol_count,
    };
    enum auxtrace_result answer = AUXTRACE_BAD_INPUT;
    g_autoptr(ElfProbe) elf = find_file(images, code);
    if (elf) {
        struct auxtrace_image both = image;
        both.debug = file_part(elf->file, 0, elf->file->size);
        if (!feed_image(images->feed, &both, elf->file->path, &answer, error))
            return false;
        sent->is_anchored = answer == AUXTRACE_OK && code->anchored;
    }
    if (answer != AUXTRACE_OK && !feed_image(images->feed, &image, sent->name, &answer, error))
        return false;
    sent->has_code = answer == AUXTRACE_OK;
    return true;
}

/*
 * Identifies the code, so that it is not sent twice. NULL for the kernel's text, which comes only
 * once, and for bytes that are in a file.
 */
static char *content_key(const struct kernel_code *code)
{
    if (code->kind == IMAGE_KERNEL || (code->bytes.size > 0 && !code->bytes.data))
        return NULL;
    g_autofree char *checksum =
        g_compute_checksum_for_data(G_CHECKSUM_SHA256, code->bytes.data, code->bytes.size);
    return g_strconcat(checksum, code->record.mmap.path, NULL);
}

/* Takes the key, and a copy of the name. */
static void remember(struct kernel_images *images, char *key, struct sent_image sent)
{
    if (g_hash_table_size(images->by_content) == MAX_REMEMBERED_IMAGES)
        g_hash_table_remove_all(images->by_content);
    sent.name = g_strdup(sent.name);
    g_hash_table_insert(images->by_content, key, g_memdup2(&sent, sizeof sent));
}

/* Sends the code, unless the daemon still has it. The name is left in `last_name`. */
static bool supply(struct kernel_images *images, const struct kernel_code *code,
                   struct sent_image *sent, GError **error)
{
    const struct auxtrace_mmap *mmap = &code->record.mmap;
    g_autofree char *key = content_key(code);
    const struct sent_image *earlier = key ? g_hash_table_lookup(images->by_content, key) : NULL;
    char *name = earlier ? g_strdup(earlier->name) : unique_name(images, mmap->path);
    g_free(images->last_name);
    *sent = earlier ? *earlier : (struct sent_image){0};
    sent->name = images->last_name = name;
    if (sent->has_code &&
        !feed_renew_image(images->feed, name, mmap->build_id, &sent->has_code, error))
        return false;
    if (!sent->has_code && code->bytes.size > 0 && !send_code(images, code, sent, error))
        return false;
    if (key)
        remember(images, g_steal_pointer(&key), *sent);
    return true;
}

bool kernel_images_map(struct kernel_images *images, struct kernel_code *code, GError **error)
{
    struct auxtrace_mmap *mmap = &code->record.mmap;
    struct sent_image sent;
    if (!supply(images, code, &sent, error))
        return false;
    if (sent.is_anchored) {
        *mmap = *code->anchored;
        mmap->anchor = g_string_chunk_insert_const(images->strings, mmap->anchor);
    }
    mmap->path = sent.name;
    if (mmap->build_id)
        mmap->build_id = g_string_chunk_insert_const(images->strings, mmap->build_id);
    if (!sent.has_code)
        code->bytes = (struct auxtrace_bytes){0};
    return feed_sideband(images->feed, &code->record, error);
}
