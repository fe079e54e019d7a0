#include "client/input/kernel/kernel_watch.h"

#include <string.h>

#include "client/input/kernel/static_keys.h"

enum {
    INSTRUCTION_BYTES = sizeof(uint32_t), /* see may_branch in traced_arch.h */
    PIECE_BYTES = 64 << 10,
    MAX_CHANGES_IN_FUNCTION = 4, /* more than this means that the function has been freed */
};

struct watched_region {
    struct watched_code code;
    uint64_t end;
    struct pipe_moment read; /* when its bytes were read */
    int64_t last_position;   /* of the records about it, which must stay in order */
    int64_t *checked;        /* for each piece, the position at which it was last compared */
    char *path;              /* its record's */
};

/* An instruction that differs from what was first sent, or has only just changed back. */
struct code_change {
    uint64_t address;
    uint32_t opcode;
    struct pipe_moment seen;
    bool is_pending; /* the daemon has been told only that it is unknown */
    GList link;
};

struct kernel_watch {
    struct feed *feed;
    const struct traced_arch *arch;
    struct kernel_images *images;
    struct kcore *kcore;
    GTree *regions; /* by address */
    GTree *changes; /* likewise */
    GQueue pending; /* oldest first */
    struct static_keys *keys;
    int64_t keys_checked;
    struct throttle keys_throttle;
    uint64_t next_address; /* of the sweep */
    struct throttle sweep_throttle;
};

static int compare_addresses(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static void free_region(void *pointer)
{
    struct watched_region *region = pointer;
    g_bytes_unref(region->code.bytes);
    g_free(region->path);
    g_free(region->checked);
    g_free(region);
}

struct kernel_watch *kernel_watch_new(struct feed *feed, const struct traced_arch *arch,
                                      struct kernel_images *images, struct kcore *kcore)
{
    struct kernel_watch *watch = g_new(struct kernel_watch, 1);
    *watch = (struct kernel_watch){
        .feed = feed,
        .arch = arch,
        .images = images,
        .kcore = kcore,
        .regions = g_tree_new_full(compare_addresses, NULL, NULL, free_region),
        .changes = g_tree_new_full(compare_addresses, NULL, NULL, g_free),
        .keys = static_keys_read(kcore),
    };
    return watch;
}

void kernel_watch_free(struct kernel_watch *watch)
{
    if (!watch)
        return;
    static_keys_free(watch->keys);
    g_tree_unref(watch->changes);
    g_tree_unref(watch->regions);
    g_free(watch);
}

void kernel_watch_add(struct kernel_watch *watch, const struct watched_code *code,
                      struct pipe_moment now)
{
    size_t size = g_bytes_get_size(code->bytes) / INSTRUCTION_BYTES * INSTRUCTION_BYTES;
    if (size == 0 || code->address % INSTRUCTION_BYTES)
        return;
    struct watched_region *region = g_new(struct watched_region, 1);
    *region = (struct watched_region){*code,
                                      code->address + size,
                                      now,
                                      code->record.position,
                                      g_new(int64_t, size / PIECE_BYTES + 1),
                                      g_strdup(code->record.mmap.path)};
    region->code.record.mmap.path = region->path;
    g_bytes_ref(code->bytes);
    for (size_t i = 0; i <= size / PIECE_BYTES; i++)
        region->checked[i] = now.position;
    g_tree_replace(watch->regions, &region->code.address, region);
}

static void *value_of(GTreeNode *node)
{
    return node ? g_tree_node_value(node) : NULL;
}

/* The value with the highest key that is not above the address, or NULL. */
static void *last_up_to(GTree *tree, uint64_t address)
{
    GTreeNode *above = g_tree_upper_bound(tree, &address);
    return value_of(above ? g_tree_node_previous(above) : g_tree_node_last(tree));
}

/* The region that holds the address or, failing that, the next; or NULL. */
static struct watched_region *region_from(const struct kernel_watch *watch, uint64_t address)
{
    struct watched_region *region = last_up_to(watch->regions, address);
    return region && address < region->end ? region
                                           : value_of(g_tree_upper_bound(watch->regions, &address));
}

static struct code_change *change_from(const struct kernel_watch *watch, uint64_t address)
{
    return value_of(g_tree_lower_bound(watch->changes, &address));
}

static uint32_t opcode_as_sent(const struct watched_region *region, uint64_t address)
{
    uint32_t opcode = 0;
    const uint8_t *bytes = g_bytes_get_data(region->code.bytes, NULL);
    memcpy(&opcode, bytes + (address - region->code.address), sizeof opcode);
    return opcode;
}

static bool send(struct kernel_watch *watch, struct watched_region *region,
                 struct auxtrace_sideband record, int64_t position, GError **error)
{
    record.position = region->last_position = MAX(region->last_position, position);
    return feed_sideband(watch->feed, &record, error);
}

static bool send_poke(struct kernel_watch *watch, struct watched_region *region,
                      struct auxtrace_poke poke, int64_t position, GError **error)
{
    struct auxtrace_sideband record = region->code.record;
    record.type = AUXTRACE_POKE;
    record.poke = poke;
    return send(watch, region, record, position, error);
}

static void forget_change(struct kernel_watch *watch, struct code_change *change)
{
    if (change->is_pending)
        g_queue_unlink(&watch->pending, &change->link);
    g_tree_remove(watch->changes, &change->address);
}

static void forget_region(struct kernel_watch *watch, struct watched_region *region)
{
    for (struct code_change *change = NULL;
         (change = change_from(watch, region->code.address)) && change->address < region->end;)
        forget_change(watch, change);
    g_tree_remove(watch->regions, &region->code.address);
}

static bool make_region_unknown(struct kernel_watch *watch, struct watched_region *region,
                                int64_t position, GError **error)
{
    struct auxtrace_poke all = {region->code.address, NULL, region->end - region->code.address};
    bool is_sent = send_poke(watch, region, all, position, error);
    forget_region(watch, region);
    return is_sent;
}

bool kernel_watch_release(struct kernel_watch *watch, uint64_t address, uint64_t size,
                          struct pipe_moment now, GError **error)
{
    for (struct watched_region *region = NULL;
         (region = region_from(watch, address)) && region->code.address < address + size;) {
        /*
         * If a function was replaced this soon, the bytes that we read may have been the
         * replacement's.
         */
        if (!region->code.is_function || pipe_has_passed(region->read, now))
            forget_region(watch, region);
        else if (!make_region_unknown(watch, region, 0, error))
            return false;
    }
    return true;
}

/* `since` is the last position at which the instruction was known to match the daemon's copy. */
static bool note_opcode(struct kernel_watch *watch, struct watched_region *region, uint64_t address,
                        uint32_t opcode, int64_t since, struct pipe_moment now, GError **error)
{
    struct code_change *change = g_tree_lookup(watch->changes, &address);
    uint32_t old = change ? change->opcode : opcode_as_sent(region, address);
    bool matters = change || watch->arch->may_branch(old) || watch->arch->may_branch(opcode);
    /* Memory that has been freed reads as zeros. */
    if (opcode == old || opcode == 0 || !matters)
        return true;
    if (!change) {
        change = g_new(struct code_change, 1);
        *change = (struct code_change){.address = address, .link.data = change};
        g_tree_insert(watch->changes, &change->address, change);
    }
    bool was_pending = change->is_pending;
    if (was_pending)
        g_queue_unlink(&watch->pending, &change->link);
    g_queue_push_tail_link(&watch->pending, &change->link);
    change->opcode = opcode;
    change->seen = now;
    change->is_pending = true;
    struct auxtrace_poke unknown = {address, NULL, INSTRUCTION_BYTES};
    return was_pending || send_poke(watch, region, unknown, since, error);
}

/*
 * Maps the original code again, from the previous changed instruction to the next, so that the
 * mapping is not left in fragments.
 */
static bool restore(struct kernel_watch *watch, struct watched_region *region, uint64_t address,
                    int64_t position, GError **error)
{
    const struct code_change *before = last_up_to(watch->changes, address);
    const struct code_change *after = change_from(watch, address);
    uint64_t start = MAX(region->code.address, before ? before->address + INSTRUCTION_BYTES : 0);
    uint64_t end = MIN(region->end, after ? after->address : UINT64_MAX);
    struct auxtrace_sideband record = region->code.record;
    record.mmap.offset += record.mmap.anchor ? 0 : start - record.mmap.address;
    record.mmap.address = start;
    record.mmap.length = end - start;
    return send(watch, region, record, position, error);
}

static bool send_change(struct kernel_watch *watch, struct code_change *change, int64_t position,
                        GError **error)
{
    uint64_t address = change->address;
    struct watched_region *region = region_from(watch, address);
    if (change->opcode == opcode_as_sent(region, address)) {
        forget_change(watch, change);
        return restore(watch, region, address, position, error);
    }
    g_queue_unlink(&watch->pending, &change->link);
    change->is_pending = false;
    struct auxtrace_poke poke = {address, &change->opcode, sizeof change->opcode};
    return !kernel_images_admit_poke(watch->images, address, change->opcode) ||
           send_poke(watch, region, poke, position, error);
}

static size_t count_differences(const uint8_t *a, const uint8_t *b, size_t size)
{
    size_t count = 0;
    for (size_t at = 0; at < size; at += INSTRUCTION_BYTES)
        count += memcmp(a + at, b + at, INSTRUCTION_BYTES) != 0;
    return count;
}

/* Compares the piece that starts at the address. It may free the region. */
static bool check_piece(struct kernel_watch *watch, struct watched_region *region, uint64_t start,
                        struct pipe_moment now, GError **error)
{
    uint8_t memory[PIECE_BYTES];
    size_t size = MIN(region->end - start, PIECE_BYTES);
    if (!kcore_read(watch->kcore, start, memory, size))
        return true;
    int64_t *checked = &region->checked[(start - region->code.address) / PIECE_BYTES];
    int64_t since = *checked;
    *checked = now.position;
    const uint8_t *sent = g_bytes_get_data(region->code.bytes, NULL);
    sent += start - region->code.address;
    bool differs = memcmp(memory, sent, size) != 0;
    if (differs && region->code.is_function &&
        count_differences(memory, sent, size) > MAX_CHANGES_IN_FUNCTION)
        return make_region_unknown(watch, region, since, error);
    const struct code_change *change = change_from(watch, start);
    uint64_t next_change = change ? change->address : UINT64_MAX;
    for (size_t at = 0; at < size && (differs || next_change - start < size);
         at += INSTRUCTION_BYTES) {
        if (start + at != next_change && memcmp(memory + at, sent + at, INSTRUCTION_BYTES) == 0)
            continue;
        uint32_t opcode = 0;
        memcpy(&opcode, memory + at, sizeof opcode);
        if (!note_opcode(watch, region, start + at, opcode, since, now, error))
            return false;
        change = change_from(watch, start + at + INSTRUCTION_BYTES);
        next_change = change ? change->address : UINT64_MAX;
    }
    return true;
}

/* Compares the code piece by piece, from where it last stopped, and covers it at most once. */
static bool sweep(struct kernel_watch *watch, struct pipe_moment now, GError **error)
{
    uint64_t first = watch->next_address;
    for (bool has_wrapped = false; !has_wrapped || watch->next_address < first;) {
        struct watched_region *region = region_from(watch, watch->next_address);
        if (!region) {
            watch->next_address = 0;
            if (has_wrapped)
                break;
            has_wrapped = true;
            continue;
        }
        if (!throttle_start(&watch->sweep_throttle, now))
            break;
        uint64_t within = MAX(watch->next_address, region->code.address) - region->code.address;
        uint64_t start = region->code.address + within / PIECE_BYTES * PIECE_BYTES;
        watch->next_address = start + MIN(region->end - start, PIECE_BYTES);
        if (!check_piece(watch, region, start, now, error))
            return false;
        throttle_stop(&watch->sweep_throttle);
    }
    return true;
}

/*
 * A sweep of a large kernel takes many rounds, so static keys, which change most, are checked
 * separately.
 */
static bool check_keys(struct kernel_watch *watch, struct pipe_moment now, GError **error)
{
    if (!throttle_start(&watch->keys_throttle, now))
        return true;
    int64_t since = watch->keys_checked ? watch->keys_checked : now.position;
    watch->keys_checked = now.position;
    g_autoptr(GArray) sites = static_keys_poll(watch->keys, watch->kcore);
    for (guint i = 0; i < sites->len; i++) {
        uint64_t address = g_array_index(sites, uint64_t, i);
        struct watched_region *region = region_from(watch, address);
        uint32_t opcode = 0;
        if (region && address >= region->code.address &&
            kcore_read(watch->kcore, address, &opcode, sizeof opcode) &&
            !note_opcode(watch, region, address, opcode, since, now, error))
            return false;
    }
    throttle_stop(&watch->keys_throttle);
    return true;
}

bool kernel_watch_poll(struct kernel_watch *watch, struct pipe_moment now, GError **error)
{
    if (!check_keys(watch, now, error) || !sweep(watch, now, error))
        return false;
    while (watch->pending.head) {
        struct code_change *oldest = watch->pending.head->data;
        if (!pipe_has_passed(oldest->seen, now))
            break;
        if (!send_change(watch, oldest, now.position, error))
            return false;
    }
    return true;
}
