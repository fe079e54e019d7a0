#include "client/input/perf/records.h"

#include <inttypes.h>
#include <linux/perf_event.h>
#include <string.h>
#include <zstd.h>

#include "client/input/common/unpack.h"

enum {
    HEADER_BYTES = sizeof(struct perf_event_header),
    UNPACKED_BYTES = 256 << 10,
    MAX_UNPACKED_PAYLOAD = 1 << 30,
};

/* Together, the compressed records are one zstd stream. A record inside it can span several. */
struct compressed_records {
    ZSTD_DStream *zstd;
    ZSTD_inBuffer input;
    bool may_have_more; /* the last output filled the buffer */
    uint8_t buffer[UNPACKED_BYTES];
    size_t start;
    size_t end;
};

struct perf_records {
    const struct input_options *options;
    const char *name;
    struct file *file; /* either this or `reader` is set */
    struct pipe_reader *reader;
    uint64_t offset; /* of the current record, or of the compressed one that holds it */
    uint64_t next;
    uint64_t end;
    struct compressed_records *inner; /* NULL before the first compressed record */
    bool is_inner;                    /* the current record came from a compressed one */
    struct cursor body;
    bool has_ended;
    struct file *scratch; /* or NULL */
};

static struct perf_records *records_new(const char *name, const struct input_options *options)
{
    struct perf_records *records = g_new(struct perf_records, 1);
    *records = (struct perf_records){.options = options, .name = name};
    return records;
}

struct perf_records *perf_records_of_file(struct file *file, const struct input_options *options)
{
    struct perf_records *records = records_new(file->path, options);
    records->file = file;
    return records;
}

struct perf_records *perf_records_of_pipe(struct pipe_reader *reader,
                                          const struct input_options *options)
{
    struct perf_records *records = records_new(reader->name, options);
    records->reader = reader;
    records->next = reader->offset;
    records->end = UINT64_MAX;
    return records;
}

static void forget_inner(struct perf_records *records)
{
    if (records->inner)
        ZSTD_freeDStream(records->inner->zstd);
    g_clear_pointer(&records->inner, g_free);
}

void perf_records_free(struct perf_records *records)
{
    if (!records)
        return;
    forget_inner(records);
    file_free(records->scratch);
    g_free(records);
}

static uint64_t add_saturating(uint64_t a, uint64_t b)
{
    return a + MIN(b, UINT64_MAX - a);
}

void perf_records_seek(struct perf_records *records, uint64_t offset, uint64_t size)
{
    forget_inner(records);
    records->next = size > 0 ? offset : 0;
    records->end = add_saturating(records->next, size);
    records->has_ended = false;
}

const char *perf_records_name(const struct perf_records *records)
{
    return records->name;
}

static bool stop_cut_short(struct perf_records *records, uint64_t offset)
{
    input_warn(records->options, "%s: cut short at offset %" PRIu64 "; decoding what is there",
               perf_records_name(records), offset);
    records->has_ended = true;
    return false;
}

static bool stop_damaged(struct perf_records *records, const char *cause)
{
    input_warn(records->options,
               "%s: damaged at offset %" PRIu64 ": %s; decoding what comes before it",
               perf_records_name(records), records->offset, cause);
    records->has_ended = true;
    return false;
}

/* Returns the record's size. */
static uint32_t read_header(struct cursor bytes, struct perf_record *record)
{
    *record = (struct perf_record){.type = cursor_u32(&bytes)};
    record->misc = cursor_u16(&bytes);
    uint32_t size = cursor_u16(&bytes);
    return record->type >= RECORD_FIRST_OF_SIMPLEPERF ? (uint32_t)record->misc << 16 | size : size;
}

static struct cursor peek(struct perf_records *records, size_t size)
{
    if (records->file)
        return file_read(records->file, records->next, size);
    pipe_reader_skip(records->reader, records->next - records->reader->offset);
    return pipe_reader_peek(records->reader, size);
}

static bool next_outer(struct perf_records *records, struct perf_record *record)
{
    if (records->file && records->next > records->file->size)
        return stop_cut_short(records, records->file->size);
    if (records->file && records->next >= records->end)
        return false;
    records->offset = records->next;
    struct cursor head = peek(records, HEADER_BYTES);
    uint64_t reached = records->file ? records->offset : records->reader->offset;
    if (head.left == 0 && records->reader && reached == records->offset)
        return false;
    if (head.left < HEADER_BYTES)
        return stop_cut_short(records, reached + head.left);
    uint32_t size = read_header(head, record);
    if (size < HEADER_BYTES)
        return stop_damaged(records, "a record is smaller than its own header");
    uint32_t wanted = MIN(size, UINT16_MAX); /* longer ones are skipped */
    record->body = peek(records, wanted);
    if (record->body.left < wanted)
        return stop_cut_short(records, reached + record->body.left);
    cursor_skip(&record->body, HEADER_BYTES);
    records->next += size;
    struct cursor fields = record->body;
    if (record->type == RECORD_HEADER_TRACING_DATA)
        records->next += cursor_u32(&fields);
    return true;
}

static bool unpack_more(struct perf_records *records)
{
    struct compressed_records *inner = records->inner;
    if (inner->input.pos == inner->input.size && !inner->may_have_more)
        return false;
    inner->end -= inner->start;
    memmove(inner->buffer, inner->buffer + inner->start, inner->end);
    inner->start = 0;
    ZSTD_outBuffer output = {inner->buffer, UNPACKED_BYTES, inner->end};
    size_t result = ZSTD_decompressStream(inner->zstd, &output, &inner->input);
    if (ZSTD_isError(result)) {
        g_autofree char *cause = g_strconcat("zstd says: ", ZSTD_getErrorName(result), NULL);
        return stop_damaged(records, cause);
    }
    inner->end = output.pos;
    inner->may_have_more = output.pos == output.size;
    return true;
}

static bool next_inner(struct perf_records *records, struct perf_record *record)
{
    struct compressed_records *inner = records->inner;
    do {
        struct cursor rest = cursor_over(inner->buffer + inner->start, inner->end - inner->start);
        if (rest.left < HEADER_BYTES)
            continue;
        uint32_t size = read_header(rest, record);
        if (size < HEADER_BYTES || size > UINT16_MAX || record->type == RECORD_AUXTRACE)
            return stop_damaged(records, "it unpacks to an impossible record");
        if (size <= rest.left) {
            record->body = cursor_over(rest.at + HEADER_BYTES, size - HEADER_BYTES);
            inner->start += size;
            return true;
        }
    } while (unpack_more(records));
    return false;
}

static bool begin_unpacking(struct perf_records *records, struct perf_record *record)
{
    struct cursor data = record->body;
    if (record->type == RECORD_COMPRESSED2)
        data = cursor_take(&record->body, cursor_u64(&record->body));
    if (data.overrun)
        return stop_damaged(records, "a compressed record is shorter than its data");
    if (!records->inner) {
        records->inner = g_new0(struct compressed_records, 1);
        records->inner->zstd = ZSTD_createDStream();
    }
    records->inner->input = (ZSTD_inBuffer){data.at, data.left, 0};
    return true;
}

static bool next_of_either(struct perf_records *records, struct perf_record *record)
{
    while (!records->has_ended) {
        records->is_inner = records->inner && next_inner(records, record);
        if (records->is_inner)
            return true;
        if (records->has_ended || !next_outer(records, record))
            break;
        if (record->type != RECORD_COMPRESSED && record->type != RECORD_COMPRESSED2)
            return true;
        begin_unpacking(records, record);
    }
    if (!records->has_ended && records->inner && records->inner->start < records->inner->end)
        stop_cut_short(records, records->next);
    records->has_ended = true;
    return false;
}

bool perf_records_next(struct perf_records *records, struct perf_record *record)
{
    if (!next_of_either(records, record))
        return false;
    record->offset = records->offset;
    records->body = record->body;
    return true;
}

static bool begin_keeping(struct perf_records *records, struct auxtrace_bytes *kept, GError **error)
{
    if (!records->scratch)
        records->scratch = file_new_scratch(perf_records_name(records), records->reader, error);
    if (records->scratch)
        *kept = file_part(records->scratch, records->scratch->size, 0);
    return records->scratch != NULL;
}

static bool end_keeping(const struct perf_records *records, struct auxtrace_bytes *kept)
{
    kept->size = records->scratch->size - kept->offset;
    return true;
}

bool perf_records_keep_payload(struct perf_records *records, uint64_t size,
                               struct auxtrace_bytes *kept, GError **error)
{
    uint64_t start = records->next;
    records->next = add_saturating(start, size);
    if (records->reader) {
        pipe_reader_skip(records->reader, start - records->reader->offset);
        return begin_keeping(records, kept, error) &&
               pipe_reader_copy(records->reader, size, records->scratch, error) &&
               end_keeping(records, kept);
    }
    struct file *file = records->file;
    size = MIN(size, file->size - MIN(start, file->size));
    /* Unlike perf, simpleperf compresses the trace too. */
    if (records->inner &&
        cursor_starts_with(file_read(file, start, MIN(size, HEADER_BYTES)), UNPACK_ZSTD_MAGIC))
        return begin_keeping(records, kept, error) &&
               unpack_part(file, start, size, records->scratch, MAX_UNPACKED_PAYLOAD,
                           records->options, error) &&
               end_keeping(records, kept);
    *kept = file_part(file, start, size);
    return true;
}

bool perf_records_keep_body(struct perf_records *records, struct auxtrace_bytes *kept,
                            GError **error)
{
    if (records->reader || records->is_inner)
        return begin_keeping(records, kept, error) &&
               file_append(records->scratch, records->body, error) && end_keeping(records, kept);
    *kept = file_part(records->file, records->offset + HEADER_BYTES, records->body.left);
    return true;
}

uint64_t perf_records_next_offset(const struct perf_records *records)
{
    return records->next;
}

uint64_t perf_records_kept_bytes(const struct perf_records *records)
{
    return records->scratch ? records->scratch->size : 0;
}

void perf_records_discard_before(struct perf_records *records, uint64_t offset)
{
    if (records->scratch)
        file_discard_before(records->scratch, offset);
}
