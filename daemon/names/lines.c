#include "daemon/names/lines.h"

#include "daemon/base/lock.h"
#include "daemon/base/log.h"
#include "daemon/image/debug_info.h"
#include "daemon/names/memo.h"
#include "daemon/names/services/helper.h"

#include <string.h>

enum {
    HELPER_SLOTS = 32,
    MAX_FAILURES = 2, /* after which an image has no lines */
    PART_BYTES = 256 << 10,
};

/* Room for one helper. The least recently used one makes way for another image's. */
struct helper_slot {
    uint64_t assigned_image; /* an image's serial; this and `last_use` are under `slots_lock` */
    uint64_t last_use;
    struct mutex lock;
    uint64_t loaded_image; /* the serial of the image whose DWARF the helper has */
    struct helper helper;
};

static struct mutex slots_lock = MUTEX_OF(LOCK_HELPER_SLOTS);
static struct helper_slot slots[HELPER_SLOTS] = {
    [0 ... HELPER_SLOTS - 1] = {.lock = {PTHREAD_MUTEX_INITIALIZER, LOCK_LINES_HELPER},
                                .helper.service = SERVICE_LINES},
};

static struct helper_slot *slot_for(const struct image *image)
{
    static uint64_t uses;
    WITH_MUTEX(&slots_lock);
    struct helper_slot *chosen = slots;
    for (struct helper_slot *slot = slots;
         slot < slots + HELPER_SLOTS && chosen->assigned_image != image->serial; slot++) {
        if (slot->assigned_image == image->serial || slot->last_use < chosen->last_use)
            chosen = slot;
    }
    chosen->assigned_image = image->serial;
    chosen->last_use = ++uses;
    return chosen;
}

static bool send_piece(int fd, const struct debug_info *info, const struct debug_piece *piece)
{
    g_autofree uint8_t *part = g_malloc(PART_BYTES);
    uint64_t header[] = {piece->offset, piece->size};
    bool is_sent = piece->size == 0 || helper_write(fd, header, sizeof header);
    for (uint64_t done = 0; is_sent && done < piece->size; done += PART_BYTES) {
        size_t size = MIN(PART_BYTES, piece->size - done);
        is_sent = debug_info_read(info, piece, done, part, size) && helper_write(fd, part, size);
    }
    return is_sent;
}

static bool set_up(int fd, const void *user_data)
{
    const struct debug_info *info = user_data;
    bool is_sent = helper_write(fd, &info->file_size, sizeof info->file_size);
    for (guint i = 0; is_sent && i < info->pieces->len; i++)
        is_sent = send_piece(fd, info, &g_array_index(info->pieces, struct debug_piece, i));
    uint64_t end[2] = {0};
    return is_sent && helper_write(fd, end, sizeof end);
}

/* Returns false if no helper could start. */
static bool ask(struct image *image, const uint64_t *addresses, size_t count, GString *reply)
{
    if (image->line_failures >= MAX_FAILURES)
        return true;
    struct helper_slot *slot = slot_for(image);
    WITH_MUTEX(&slot->lock);
    if (image->line_failures >= MAX_FAILURES)
        return true;
    if (slot->loaded_image != image->serial)
        helper_stop(&slot->helper);
    slot->loaded_image = image->serial;
    enum helper_result result = helper_ask(&slot->helper, set_up, image->debug_info, addresses,
                                           count * sizeof *addresses, reply);
    if (result != HELPER_ANSWERED)
        g_string_truncate(reply, 0);
    if (result == HELPER_FAILED && ++image->line_failures == MAX_FAILURES)
        log_line(LOG_WARNING,
                 "no more source lines for the image with build ID %s: its DWARF is damaged, or "
                 "takes too much time or memory",
                 image->build_id ? image->build_id : "(none)");
    return result != HELPER_UNAVAILABLE;
}

bool lines_find(struct image *image, uint64_t offset, GString *frames)
{
    g_string_truncate(frames, 0);
    const struct segment *segment = image_segment_at(image, offset);
    return !segment ||
           ask(image, &(uint64_t){segment->address + (offset - segment->offset)}, 1, frames);
}

/* Gives the helper's reply for a block of several instructions, or nothing. */
static void find_groups(struct image *image, const struct block *block, GString *groups)
{
    struct memo_key key = {
        .subject = image->serial,
        .place = block->offset,
        .form = MEMO_LINE_GROUPS | (uint64_t)block->mode << 8 | (uint64_t)block->size << 16 |
                (uint64_t)block->instructions << 32,
    };
    const struct segment *segment = image_segment_at(image, block->offset);
    if (!segment || memo_recall(key, groups))
        return;
    uint64_t addresses[BLOCK_MAX_INSTRUCTIONS];
    for (uint32_t i = 0; i < block->instructions; i++)
        addresses[i] = segment->address + (block->offset - segment->offset) +
                       block_instruction_start(block, i);
    if (ask(image, addresses, block->instructions, groups))
        memo_keep(key, groups->str);
}

void lines_share_block(struct image *image, const struct block *block,
                       uint8_t shares[BLOCK_MAX_INSTRUCTIONS])
{
    g_autoptr(GString) groups = g_string_new(NULL);
    if (block->instructions > 1)
        find_groups(image, block, groups);
    memset(shares, 0, block->instructions);
    for (uint32_t i = 0; i < block->instructions; i++) {
        uint32_t first = i < groups->len ? (uint8_t)groups->str[i] - 1U : 0;
        shares[MIN(first, i)]++;
    }
}
