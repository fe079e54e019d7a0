#include "client/input/snapshot/sync_scan.h"

enum {
    READ_BYTES = 1 << 20,
    FORMATTER_FRAME_BYTES = 16,
    PORT_SYNC_WORD = 0x7fffffff,
    PORT_SYNC_HALFWORD = 0x7fff,
    TRIGGER_ID = 0x7d,
    ETM4_SYNC_ZEROS = 11,
    OLDER_SYNC_ZEROS = 5,
    SYNC_END = 0x80,
    ETM4_TRACE_INFO = 0x01,
    OLDER_I_SYNC = 0x08,
    INFO_CYCLE_COUNTS = 0x01,
    INFO_MORE_THAN_BRANCHES = 0x3e,
};

struct sync_finder {
    uint64_t zeros;
    enum {
        SEEKING,
        AFTER_SYNC,
        AFTER_TRACE_INFO,
        BEFORE_INFO_SECTION,
    } state;
};

struct sync_scanner {
    struct sync_scan *scan;
    bool takes_any;
    struct sync_finder raw;
    struct sync_finder framed[SYNC_SCAN_IDS];
    bool has_id[SYNC_SCAN_IDS];
    unsigned id;
    uint32_t recent; /* the last four bytes, newest highest */
    uint8_t formatter_frame[FORMATTER_FRAME_BYTES];
    unsigned filled;
};

static void find_sync(struct sync_finder *finder, struct sync_points *points, uint8_t byte,
                      bool takes_any)
{
    bool is_long = finder->zeros >= ETM4_SYNC_ZEROS;
    switch (finder->state) {
    case SEEKING:
        if (byte == SYNC_END && finder->zeros >= OLDER_SYNC_ZEROS)
            finder->state = AFTER_SYNC;
        else
            finder->zeros = byte == 0 ? finder->zeros + 1 : 0;
        return;
    case AFTER_SYNC:
        if (byte == OLDER_I_SYNC || (takes_any && !is_long))
            points->older++;
        else if (is_long && (byte == ETM4_TRACE_INFO || takes_any))
            points->etm4++;
        finder->state = is_long && byte == ETM4_TRACE_INFO ? AFTER_TRACE_INFO : SEEKING;
        break;
    case AFTER_TRACE_INFO:
        finder->state = (byte & 0x81) == 0x01 ? BEFORE_INFO_SECTION : SEEKING;
        break;
    case BEFORE_INFO_SECTION:
        /* Only the first trace info packet is used, so that later damage changes nothing. */
        if (points->etm4 == 1) {
            points->counts_cycles = byte & INFO_CYCLE_COUNTS;
            points->traces_more = byte & INFO_MORE_THAN_BRANCHES;
        }
        finder->state = SEEKING;
        break;
    }
    finder->zeros = byte == 0;
}

static void take_data(struct sync_scanner *scanner, uint8_t byte)
{
    unsigned id = scanner->id;
    if (id > 0 && id < SYNC_SCAN_IDS)
        find_sync(&scanner->framed[id], &scanner->scan->framed[id], byte, scanner->takes_any);
}

static void change_id(struct sync_scanner *scanner, unsigned id)
{
    scanner->id = id;
    if (id >= SYNC_SCAN_IDS) {
        scanner->scan->has_reserved_id |= id != TRIGGER_ID;
        return;
    }
    scanner->scan->id_count += !scanner->has_id[id];
    scanner->has_id[id] = true;
}

/*
 * Each even byte is an ID or data, and has a flag in the last byte. For data, the flag is its bit
 * 0. For an ID, it says that the next byte still belongs to the old ID.
 */
static void take_formatter_frame(struct sync_scanner *scanner)
{
    const uint8_t *formatter_frame = scanner->formatter_frame;
    for (unsigned at = 0; at < FORMATTER_FRAME_BYTES; at += 2) {
        bool is_id = formatter_frame[at] & 1;
        uint8_t flag = formatter_frame[FORMATTER_FRAME_BYTES - 1] >> at / 2 & 1;
        if (!is_id)
            take_data(scanner, formatter_frame[at] | flag);
        else if (!flag)
            change_id(scanner, formatter_frame[at] >> 1);
        if (at + 2 < FORMATTER_FRAME_BYTES)
            take_data(scanner, formatter_frame[at + 1]);
        if (is_id && flag)
            change_id(scanner, formatter_frame[at] >> 1);
    }
}

static void take_as_framed(struct sync_scanner *scanner, uint8_t byte)
{
    scanner->recent = scanner->recent >> 8 | (uint32_t)byte << 24;
    scanner->formatter_frame[scanner->filled++] = byte;
    if (scanner->recent == PORT_SYNC_WORD) {
        scanner->scan->has_port_sync = true;
        scanner->filled = 0;
    } else if (scanner->filled % 2 == 0 && scanner->recent >> 16 == PORT_SYNC_HALFWORD) {
        scanner->filled -= 2;
    } else if (scanner->filled == FORMATTER_FRAME_BYTES) {
        take_formatter_frame(scanner);
        scanner->filled = 0;
    }
}

void sync_scan_file(struct sync_scan *scan, struct file *file, bool takes_any)
{
    *scan = (struct sync_scan){0};
    struct sync_scanner scanner = {.scan = scan, .takes_any = takes_any};
    for (uint64_t offset = 0; offset < file->size; offset += READ_BYTES) {
        struct cursor bytes = file_read(file, offset, READ_BYTES);
        for (size_t i = 0; i < bytes.left; i++) {
            find_sync(&scanner.raw, &scan->raw, bytes.at[i], takes_any);
            take_as_framed(&scanner, bytes.at[i]);
        }
    }
}

uint64_t sync_scan_count_framed(const struct sync_scan *scan)
{
    uint64_t count = 0;
    for (unsigned id = 0; id < SYNC_SCAN_IDS; id++)
        count += sync_points_count(&scan->framed[id]);
    return count;
}
