#include "daemon/arch/arm/alternatives.h"

#include "daemon/arch/arm/a64.h"

/* The layout of struct alt_instr. */
enum {
    FIELD_ORIGINAL = 0,
    FIELD_REPLACEMENT = 4, /* or a function that does the patching, if its size is 0 */
    FIELD_FEATURE = 8,
    FIELD_ORIGINAL_SIZE = 10,
    FIELD_REPLACEMENT_SIZE = 11,
    ENTRY_BYTES = 12,
    FEATURE_MASK = 0x7fff,
};

enum {
    SEEN_ORIGINAL = 1,
    SEEN_REPLACEMENT = 2,
};

struct alternative_entry {
    uint64_t original;
    uint64_t replacement;
    uint64_t group;
    unsigned size;
    bool has_callback;
    bool becomes_nops;
};

static struct alternative_entry read_entry(const struct kernel_table *table, uint64_t at,
                                           uint64_t patch_nops)
{
    const uint8_t *bytes = table->bytes + at;
    struct alternative_entry entry = {
        .original = kernel_table_target(table, at + FIELD_ORIGINAL, 4),
        .replacement = kernel_table_target(table, at + FIELD_REPLACEMENT, 4),
        .group = (bytes[FIELD_FEATURE] | bytes[FIELD_FEATURE + 1] << 8) & FEATURE_MASK,
        .size = bytes[FIELD_ORIGINAL_SIZE],
        .has_callback = bytes[FIELD_REPLACEMENT_SIZE] == 0,
    };
    entry.becomes_nops = entry.has_callback && patch_nops != 0 && entry.replacement == patch_nops;
    /*
     * Any other patching function has conditions beyond the CPU feature, so it gets its own group.
     */
    if (entry.has_callback && !entry.becomes_nops)
        entry.group |= (entry.replacement | 1) << 32;
    return entry;
}

/*
 * The replacement's instruction as it will be once it is copied over the original. A branch out of
 * the replacement is adjusted to keep its target.
 */
static uint32_t moved_replacement(const struct image *image, const struct alternative_entry *entry,
                                  unsigned at)
{
    uint32_t opcode = a64_at(image, entry->replacement + at);
    if (a64_distance_field(opcode).bits == 0)
        return opcode;
    uint64_t target = entry->replacement + at + a64_distance(opcode);
    if (target - entry->replacement <= entry->size)
        return opcode;
    return a64_with_distance(opcode, target - (entry->original + at));
}

static void add_instruction(struct alternatives *alternatives, const struct image *image,
                            const struct alternative_entry *entry, unsigned at)
{
    /* A patching function is assumed to do only one thing to a branch: turn it into a nop. */
    struct alternative one = {
        .address = entry->original + at,
        .group = entry->group,
        .original = a64_at(image, entry->original + at),
        .replacement = entry->has_callback ? A64_NOP : moved_replacement(image, entry, at),
    };
    if (one.original == 0 || one.original == one.replacement)
        return;
    if (a64_is_traced(one.original) || a64_is_traced(one.replacement) ||
        one.replacement == SITE_FORM_UNKNOWN)
        g_array_append_val(alternatives->list, one);
    else if (!entry->has_callback)
        g_array_append_val(alternatives->evidence, one);
}

/*
 * Whether the image already has the entry's replacement. That shows that it was patched, as no
 * kernel replaces a branch by the same branch, or nops by nops.
 */
static bool is_applied(const struct image *image, const struct alternative_entry *entry)
{
    bool has_branch = false;
    for (unsigned at = 0; at < entry->size; at += A64_SIZE) {
        uint32_t wanted = entry->has_callback ? A64_NOP : moved_replacement(image, entry, at);
        if (a64_at(image, entry->original + at) != wanted)
            return false;
        has_branch |= a64_is_traced(wanted);
    }
    return has_branch || (entry->becomes_nops && entry->size > 0);
}

struct alternatives alternatives_read(const struct kernel_table *table, const struct image *image,
                                      uint64_t patch_nops, struct reservation *reservation)
{
    struct alternatives alternatives = {
        .list = g_array_new(false, false, sizeof(struct alternative)),
        .evidence = g_array_new(false, false, sizeof(struct alternative)),
    };
    for (uint64_t at = 0; at + ENTRY_BYTES <= table->size; at += ENTRY_BYTES) {
        struct alternative_entry entry = read_entry(table, at, patch_nops);
        if (!reservation_add(reservation, entry.size / A64_SIZE * PATCH_SITE_BYTES))
            break;
        alternatives.are_applied |= is_applied(image, &entry);
        for (unsigned within = 0; within + A64_SIZE <= entry.size; within += A64_SIZE)
            add_instruction(&alternatives, image, &entry, within);
    }
    return alternatives;
}

void alternatives_clear(struct alternatives *alternatives)
{
    g_clear_pointer(&alternatives->list, g_array_unref);
    g_clear_pointer(&alternatives->evidence, g_array_unref);
}

static unsigned seen_of(GHashTable *seen, const struct alternative *one)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(seen, GSIZE_TO_POINTER(one->group)));
}

static void note_forms(GHashTable *seen, const GArray *list, const struct image *image,
                       uint64_t start, uint64_t end)
{
    for (guint i = 0; i < list->len; i++) {
        const struct alternative *one = &g_array_index(list, struct alternative, i);
        if (one->address < start || one->address >= end)
            continue;
        uint32_t opcode = a64_at(image, one->address);
        unsigned forms = seen_of(seen, one) | (opcode == one->original ? SEEN_ORIGINAL : 0) |
                         (opcode == one->replacement ? SEEN_REPLACEMENT : 0);
        g_hash_table_insert(seen, GSIZE_TO_POINTER(one->group), GUINT_TO_POINTER(forms));
    }
}

void alternatives_follow_memory(struct alternatives *alternatives, struct image *image,
                                uint64_t start, uint64_t end)
{
    g_autoptr(GHashTable) seen = patch_groups_new();
    note_forms(seen, alternatives->list, image, start, end);
    note_forms(seen, alternatives->evidence, image, start, end);
    guint kept = 0;
    for (guint i = 0; i < alternatives->list->len; i++) {
        struct alternative one = g_array_index(alternatives->list, struct alternative, i);
        unsigned forms = seen_of(seen, &one);
        if ((one.address >= start && one.address < end) || forms == SEEN_ORIGINAL)
            continue;
        if (forms == SEEN_REPLACEMENT && one.replacement != SITE_FORM_UNKNOWN)
            a64_store(a64_find(image, one.address, NULL), one.replacement);
        else
            g_array_index(alternatives->list, struct alternative, kept++) = one;
    }
    g_array_set_size(alternatives->list, kept);
}

void alternatives_add_sites(const struct alternatives *alternatives, struct image *image)
{
    for (guint i = 0; i < alternatives->list->len; i++) {
        const struct alternative *one = &g_array_index(alternatives->list, struct alternative, i);
        struct patch_site site = {
            .group = one->group,
            .forms = {one->original, one->replacement},
            .form_count = 2,
            .expected = image->sites.is_unpatched ? SITE_NO_EXPECTATION : 0,
            .kind = SITE_ALTERNATIVE,
        };
        a64_find(image, one->address, &site.offset);
        g_array_append_val(image->sites.list, site);
    }
}
