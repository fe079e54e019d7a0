#include "client/input/saved/saved_file.h"

#include "client/base/member.h"

#include <inttypes.h>
#include <zstd.h>

enum {
    NEWEST_VERSION = 1,
    MAGIC_BYTES = sizeof SAVED_FILE_MAGIC - 1,
    RECORD_HEADER_BYTES = 12,
    MAX_JSON_BYTES = 4 << 20,
    MAX_DATA_BYTES = 16 << 20,
    /* All of a file is in memory at once, so a small one must not unpack to gigabytes. */
    MAX_RATIO = 100,
    SKIPPED_HEADER_BYTES = 8,
    PACKING_LEVEL = 3,
};

struct record_header {
    uint32_t json_size;
    uint32_t data_size;
    uint32_t packed_size; /* 0 at the end */
};

static void write_u32(struct output *output, size_t value)
{
    uint32_t bytes = GUINT32_TO_LE((uint32_t)value);
    output_bytes(output, (const char *)&bytes, sizeof bytes);
}

/* A frame that zstd skips. */
static void write_padding(struct output *output, size_t size)
{
    g_autofree char *zeros = g_malloc0(size);
    write_u32(output, ZSTD_MAGIC_SKIPPABLE_START);
    write_u32(output, size - SKIPPED_HEADER_BYTES);
    output_bytes(output, zeros, size - SKIPPED_HEADER_BYTES);
}

void saved_file_write_part(struct output *output, const json_t *part, struct cursor data)
{
    g_autoptr(GString) plain = g_string_new(NULL);
    wire_append(plain, part);
    size_t json_size = plain->len;
    g_string_append_len(plain, (const char *)data.at, (gssize)data.left);

    size_t room = ZSTD_compressBound(plain->len);
    g_autofree char *packed = g_malloc(room);
    ZSTD_CCtx *packer = ZSTD_createCCtx();
    ZSTD_CCtx_setParameter(packer, ZSTD_c_compressionLevel, PACKING_LEVEL);
    ZSTD_CCtx_setParameter(packer, ZSTD_c_checksumFlag, 1);
    size_t size = ZSTD_compress2(packer, packed, room, plain->str, plain->len);
    ZSTD_freeCCtx(packer);
    if (ZSTD_isError(size))
        g_error("cannot compress: %s", ZSTD_getErrorName(size));

    size_t least = plain->len / MAX_RATIO;
    size_t padding = size < least ? least - size + SKIPPED_HEADER_BYTES : 0;
    write_u32(output, json_size);
    write_u32(output, data.left);
    write_u32(output, size + padding);
    output_bytes(output, packed, size);
    if (padding > 0)
        write_padding(output, padding);
}

void saved_file_write_head(struct output *output, const json_t *head)
{
    output_text(output, SAVED_FILE_MAGIC);
    write_u32(output, (size_t)member_number(head, "version"));
    saved_file_write_part(output, head, (struct cursor){0});
}

void saved_file_write_end(struct output *output)
{
    output_bytes(output, (const char[RECORD_HEADER_BYTES]){0}, RECORD_HEADER_BYTES);
}

static bool refuse_damage(const struct saved_reader *reader, uint64_t offset, GError **error)
{
    return file_refuse(reader->file->path, error, "the saved capture is damaged near byte %" PRIu64,
                       offset);
}

static bool read_header(const struct saved_reader *reader, uint64_t offset,
                        struct record_header *header, GError **error)
{
    struct cursor bytes = file_read(reader->file, offset, RECORD_HEADER_BYTES);
    header->json_size = cursor_u32(&bytes);
    header->data_size = cursor_u32(&bytes);
    header->packed_size = cursor_u32(&bytes);
    if (bytes.overrun)
        return file_refuse(reader->file->path, error, "the saved capture is cut short");
    uint64_t plain_size = (uint64_t)header->json_size + header->data_size;
    return (header->json_size <= MAX_JSON_BYTES && header->data_size <= MAX_DATA_BYTES &&
            header->packed_size >= plain_size / MAX_RATIO &&
            header->packed_size <= ZSTD_COMPRESSBOUND(MAX_JSON_BYTES + MAX_DATA_BYTES) &&
            (plain_size == 0) == (header->packed_size == 0)) ||
           refuse_damage(reader, offset, error);
}

static bool check_complete(const struct saved_reader *reader, GError **error)
{
    struct record_header header = {.packed_size = 1};
    uint64_t offset = reader->offset;
    for (; header.packed_size > 0; offset += RECORD_HEADER_BYTES + header.packed_size) {
        if (!read_header(reader, offset, &header, error))
            return false;
    }
    return offset == reader->file->size || refuse_damage(reader, offset, error);
}

static void drop_part(struct saved_reader *reader)
{
    json_decref(g_steal_pointer(&reader->part));
    g_clear_pointer(&reader->unpacked, g_free);
}

bool saved_reader_next(struct saved_reader *reader, GError **error)
{
    drop_part(reader);
    struct record_header header;
    if (!read_header(reader, reader->offset, &header, error))
        return false;
    if (header.packed_size == 0)
        return true;

    struct cursor packed =
        file_read(reader->file, reader->offset + RECORD_HEADER_BYTES, header.packed_size);
    size_t size = (size_t)header.json_size + header.data_size;
    reader->unpacked = g_malloc(size);
    if (ZSTD_decompress(reader->unpacked, size, packed.at, packed.left) == size)
        reader->part = json_loadb(reader->unpacked, header.json_size, 0, NULL);
    if (!json_is_object(reader->part))
        return refuse_damage(reader, reader->offset, error);
    reader->data = cursor_over((const char *)reader->unpacked + header.json_size, header.data_size);
    reader->offset += RECORD_HEADER_BYTES + header.packed_size;
    return true;
}

static bool is_head_valid(json_t *head, uint32_t version)
{
    json_int_t stated = 0;
    json_t *labels = NULL;
    json_int_t clock[2] = {0};
    if (json_unpack(head, "{sI so sb s?{sI sI}}", "version", &stated, "labels", &labels, "timed",
                    &(int){0}, "wall_clock", "position", &clock[0], "time", &clock[1]) != 0)
        return false;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(labels, key, value) {
        if (!json_is_string(value))
            return false;
    }
    return version > 0 && stated == version && json_is_object(labels) && clock[0] >= 0 &&
           clock[1] >= 0;
}

bool saved_reader_open(struct saved_reader *reader, struct file *file, GError **error)
{
    struct cursor version = file_read(file, MAGIC_BYTES, sizeof(uint32_t));
    *reader =
        (struct saved_reader){file, cursor_u32(&version), .offset = MAGIC_BYTES + sizeof(uint32_t)};
    if (reader->version > NEWEST_VERSION)
        return file_refuse(file->path, error,
                           "the saved capture has format version %u, and this auxtrace reads only "
                           "up to %d: use a newer one",
                           reader->version, NEWEST_VERSION);
    if (!check_complete(reader, error) || !saved_reader_next(reader, error))
        return false;
    reader->head = g_steal_pointer(&reader->part);
    return is_head_valid(reader->head, reader->version) ||
           refuse_damage(reader, MAGIC_BYTES, error);
}

void saved_reader_clear(struct saved_reader *reader)
{
    drop_part(reader);
    json_decref(g_steal_pointer(&reader->head));
}
