#include "client/input/perf/sideband.h"

#include <linux/perf_event.h>
#include <string.h>
#include <sys/mman.h>

#include "client/input/code/traced_machine.h"
#include "client/input/perf/features.h"

/* MMAP2 has this much for a device and inode, or else for a build ID. */
enum {
    FILE_IDENTITY_BYTES = 24
};

static bool take_thread(struct cursor *body, struct auxtrace_sideband *sideband)
{
    sideband->pid = cursor_i32(body);
    sideband->tid = cursor_i32(body);
    return sideband->pid >= 0 && sideband->tid >= 0;
}

static const char *keep_build_id(struct cursor identity, GStringChunk *strings)
{
    uint8_t size = cursor_u8(&identity);
    cursor_skip(&identity, 3);
    g_autofree char *text = perf_features_format_build_id(cursor_take(&identity, size));
    return text ? g_string_chunk_insert_const(strings, text) : NULL;
}

/*
 * perf ends the kernel's name with a symbol, such as _text, and gives that symbol's address as the
 * offset. simpleperf gives no offset, and starts the mapping at the symbol. Both numbers are 0 if
 * kptr_restrict hid them.
 */
static void anchor_kernel(struct auxtrace_mmap *mmap, const char *name)
{
    const char *symbol = strchr(mmap->path, ']') + 1;
    mmap->path = name;
    if (mmap->offset == 0)
        mmap->offset = mmap->address;
    if (mmap->offset != 0)
        mmap->anchor = g_str_equal(symbol, "_stext") ? "_stext" : "_text";
}

static bool is_of_a_kernel(const struct perf_record *record)
{
    int mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    return mode == PERF_RECORD_MISC_KERNEL || mode == PERF_RECORD_MISC_GUEST_KERNEL;
}

/* Reads what follows the pid and tid. False unless the record maps code. */
static bool take_mapping(struct perf_record *record, GStringChunk *strings,
                         struct perf_sideband *sideband)
{
    struct auxtrace_mmap *mmap = &sideband->record.mmap;
    struct cursor *body = &record->body;
    *mmap = (struct auxtrace_mmap){.address = cursor_u64(body)};
    uint64_t length = cursor_u64(body);
    mmap->length = MIN(length, UINT64_MAX - mmap->address);
    mmap->offset = cursor_u64(body);
    bool executable = !(record->misc & PERF_RECORD_MISC_MMAP_DATA);
    if (record->type == PERF_RECORD_MMAP2) {
        struct cursor identity = cursor_take(body, FILE_IDENTITY_BYTES);
        if (record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
            mmap->build_id = keep_build_id(identity, strings);
        } else {
            cursor_skip(&identity, 2 * sizeof(uint32_t)); /* device */
            sideband->inode = cursor_u64(&identity);
        }
        /* perf gives the kernel and its modules no protection bits, not even PROT_EXEC. */
        executable = (cursor_u32(body) & PROT_EXEC) || (executable && is_of_a_kernel(record));
        cursor_skip(body, sizeof(uint32_t)); /* flags */
    }
    mmap->path = g_string_chunk_insert_const(strings, cursor_string(body));
    return executable && mmap->length > 0 && *mmap->path;
}

static bool convert_mmap(struct perf_record *record, GStringChunk *strings,
                         struct perf_sideband *sideband)
{
    struct auxtrace_mmap *mmap = &sideband->record.mmap;
    sideband->record.type = AUXTRACE_MMAP;
    bool has_thread = take_thread(&record->body, &sideband->record);
    if (!take_mapping(record, strings, sideband))
        return false;
    int mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    if (!is_of_a_kernel(record))
        return has_thread && mode != PERF_RECORD_MISC_GUEST_USER;

    sideband->record.pid = sideband->record.tid = AUXTRACE_NONE;
    if (mode == PERF_RECORD_MISC_KERNEL) {
        if (g_str_has_prefix(mmap->path, KERNEL_PATH))
            anchor_kernel(mmap, KERNEL_PATH);
        return true;
    }
    sideband->kind = PERF_SIDEBAND_GUEST_KERNEL;
    if (!g_pattern_match_simple("[guest.kernel.kallsyms*]*", mmap->path))
        return false;
    anchor_kernel(mmap, GUEST_KERNEL_PATH);
    return true;
}

static bool convert_symbol(struct cursor *body, GStringChunk *strings,
                           struct perf_sideband *sideband)
{
    struct auxtrace_mmap *mmap = &sideband->record.mmap;
    sideband->kind = PERF_SIDEBAND_KERNEL_SYMBOL;
    sideband->record.type = AUXTRACE_MMAP;
    *mmap = (struct auxtrace_mmap){.address = cursor_u64(body)};
    uint64_t length = cursor_u32(body);
    mmap->length = MIN(length, UINT64_MAX - mmap->address);
    cursor_skip(body, sizeof(uint16_t)); /* its kind */
    bool is_gone = cursor_u16(body) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;
    mmap->path = g_string_chunk_insert_const(strings, cursor_string(body));
    return !is_gone && mmap->length > 0 && *mmap->path;
}

static bool convert_poke(struct cursor *body, GStringChunk *strings, struct perf_sideband *sideband)
{
    struct auxtrace_poke *poke = &sideband->record.poke;
    sideband->record.type = AUXTRACE_POKE;
    poke->address = cursor_u64(body);
    uint16_t old_size = cursor_u16(body);
    poke->size = cursor_u16(body);
    cursor_skip(body, old_size);
    struct cursor bytes = cursor_take(body, poke->size);
    poke->data = g_string_chunk_insert_len(strings, (const char *)bytes.at, (gssize)bytes.left);
    if (old_size == 0)
        sideband->kind = PERF_SIDEBAND_NEW_CODE;
    return poke->size > 0 && poke->size <= UINT64_MAX - poke->address;
}

static bool convert_comm(struct perf_record *record, GStringChunk *strings,
                         struct auxtrace_sideband *sideband)
{
    sideband->type = AUXTRACE_COMM;
    bool has_thread = take_thread(&record->body, sideband);
    sideband->comm.name = g_string_chunk_insert_const(strings, cursor_string(&record->body));
    sideband->comm.exec = record->misc & PERF_RECORD_MISC_COMM_EXEC;
    return has_thread;
}

static bool convert_fork_or_exit(struct perf_record *record, struct auxtrace_sideband *sideband)
{
    sideband->pid = cursor_i32(&record->body);
    sideband->parent.pid = cursor_i32(&record->body);
    sideband->tid = cursor_i32(&record->body);
    sideband->parent.tid = cursor_i32(&record->body);
    bool has_thread = sideband->pid >= 0 && sideband->tid >= 0;
    if (record->type == PERF_RECORD_EXIT) {
        sideband->type = AUXTRACE_EXIT;
        return has_thread;
    }
    sideband->type = AUXTRACE_FORK;
    /* perf sets this flag on the FORK that it makes up for a thread that was already running. */
    if (record->misc & PERF_RECORD_MISC_FORK_EXEC)
        sideband->position = 0;
    return has_thread && sideband->parent.pid >= 0 && sideband->parent.tid >= 0;
}

static bool convert(struct perf_record *record, GStringChunk *strings,
                    struct perf_sideband *sideband)
{
    switch (record->type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        return convert_mmap(record, strings, sideband);
    case PERF_RECORD_KSYMBOL:
        return convert_symbol(&record->body, strings, sideband);
    case PERF_RECORD_TEXT_POKE:
        return convert_poke(&record->body, strings, sideband);
    case PERF_RECORD_COMM:
        return convert_comm(record, strings, &sideband->record);
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        return convert_fork_or_exit(record, &sideband->record);
    default:
        return false;
    }
}

bool perf_sideband_convert(struct perf_record *record, int64_t position, GStringChunk *strings,
                           struct perf_sideband *sideband)
{
    *sideband = (struct perf_sideband){
        .record = {.pid = AUXTRACE_NONE,
                   .tid = AUXTRACE_NONE,
                   .cpu = AUXTRACE_NONE,
                   .position = position},
    };
    return convert(record, strings, sideband) && !record->body.overrun;
}
