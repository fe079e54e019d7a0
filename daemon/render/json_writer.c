#include "daemon/render/json_writer.h"

#include "proto/wire.h"

enum {
    FIRST_CAPACITY = 4096,
    /* Up to this size a buffer grows eightfold, so that a batch of samples moves only twice. */
    SMALL_SIZE = 64 << 10,
};

const char json_digit_pairs[] = "00010203040506070809101112131415161718192021222324"
                                "25262728293031323334353637383940414243444546474849"
                                "50515253545556575859606162636465666768697071727374"
                                "75767778798081828384858687888990919293949596979899";

void json_writer_clear(struct json_writer *writer)
{
    if (!writer->is_borrowed)
        g_free(writer->data);
    *writer = (struct json_writer){.is_for_terminal = writer->is_for_terminal};
}

void json_writer_grow(struct json_writer *writer, size_t needed)
{
    size_t roomy = writer->size * (writer->size < SMALL_SIZE ? 8 : 2);
    writer->capacity = MAX(needed, MAX(roomy, FIRST_CAPACITY));
    writer->data = writer->is_borrowed
                       ? memcpy(g_malloc(writer->capacity), writer->data, writer->size)
                       : g_realloc(writer->data, writer->capacity);
    writer->is_borrowed = false;
}

char *json_writer_take(struct json_writer *writer, size_t *size)
{
    g_assert(!writer->is_borrowed);
    *json_writer_reserve(writer, 0) = '\0';
    *size = writer->size + 1;
    /*
     * The text may wait a long time for its reader, so the spare room is given back. A small one is
     * copied: shrunk in place, it would leave a hole just too small for the next writer.
     */
    char *text = *size < SMALL_SIZE ? g_memdup2(writer->data, *size)
                                    : g_realloc(g_steal_pointer(&writer->data), *size);
    json_writer_clear(writer);
    return text;
}

/* Writes what comes before a value, and returns a cursor with room for the value. */
static inline char *begin_value(struct json_writer *writer, const char *key, size_t room)
{
    size_t key_size = key ? strlen(key) : 0;
    char *at = json_writer_reserve(writer, key_size + room);
    /* No value ends with an opening bracket, so the last byte tells whether this is the first. */
    if (writer->size > 0 && at[-1] != '{' && at[-1] != '[')
        at = JSON_PUT(at, ",");
    return key ? JSON_PUT(json_put_bytes(JSON_PUT(at, "\""), key, key_size), "\":") : at;
}

void json_writer_begin_object(struct json_writer *writer, const char *key)
{
    json_writer_advance(writer, JSON_PUT(begin_value(writer, key, 0), "{"));
}

void json_writer_end_object(struct json_writer *writer)
{
    json_writer_advance(writer, JSON_PUT(json_writer_reserve(writer, 0), "}"));
}

void json_writer_begin_array(struct json_writer *writer, const char *key)
{
    json_writer_advance(writer, JSON_PUT(begin_value(writer, key, 0), "["));
}

void json_writer_end_array(struct json_writer *writer)
{
    json_writer_advance(writer, JSON_PUT(json_writer_reserve(writer, 0), "]"));
}

void json_writer_null(struct json_writer *writer, const char *key)
{
    json_writer_advance(writer, JSON_PUT(begin_value(writer, key, 0), "null"));
}

void json_writer_bool(struct json_writer *writer, const char *key, bool value)
{
    json_writer_advance(writer, json_put_bool(begin_value(writer, key, 0), value));
}

void json_writer_number(struct json_writer *writer, const char *key, int64_t value)
{
    char *at = begin_value(writer, key, 0);
    if (value < 0)
        at = JSON_PUT(at, "-");
    json_writer_advance(writer,
                        json_put_number(at, value < 0 ? -(uint64_t)value : (uint64_t)value));
}

void json_writer_id(struct json_writer *writer, const char *key, int64_t value)
{
    json_writer_advance(writer, json_put_id(begin_value(writer, key, 0), value));
}

void json_writer_address(struct json_writer *writer, const char *key, uint64_t address)
{
    json_writer_advance(writer, json_put_address(begin_value(writer, key, 0), address));
}

char *json_put_name_as_jansson(char *at, const struct name *name)
{
    /* None of jansson's escapes is longer than the name's own. */
    g_autoptr(json_t) string = json_string_nocheck(name->text);
    return at + json_dumpb(string, at, name->json_length + strlen("\"\""), JSON_ENCODE_ANY);
}

void json_writer_name(struct json_writer *writer, const char *key, const struct name *name)
{
    char *at = begin_value(writer, key, json_name_room(name));
    json_writer_advance(writer, json_put_name(at, writer, name));
}

/* How many of the first bytes are ASCII that needs no escape. */
static size_t plain_length(const char *text)
{
    const unsigned char *at = (const unsigned char *)text;
    while (*at >= ' ' && *at <= '~' && *at != '"' && *at != '\\')
        at++;
    return (size_t)((const char *)at - text);
}

void json_writer_text(struct json_writer *writer, const char *key, const char *text)
{
    if (!text) {
        json_writer_null(writer, key);
        return;
    }
    struct name name = {text, text, plain_length(text)};
    g_autoptr(GStringChunk) storage = NULL;
    if (text[name.json_length] != '\0') {
        storage = g_string_chunk_new(64);
        name = name_make(storage, text);
    }
    json_writer_name(writer, key, &name);
}

static int append_piece(const char *piece, size_t size, void *writer)
{
    json_writer_advance(writer, json_put_bytes(json_writer_reserve(writer, size), piece, size));
    return 0;
}

void json_writer_tree(struct json_writer *writer, const char *key, const struct json_t *tree)
{
    json_writer_advance(writer, begin_value(writer, key, 0));
    json_dump_callback(tree, append_piece, writer, JSON_COMPACT | JSON_ENCODE_ANY);
}

void json_writer_move(struct json_writer *writer, const char *key, struct json_writer *value)
{
    char *at = begin_value(writer, key, value->size);
    json_writer_advance(writer, json_put_bytes(at, value->data, value->size));
    value->size = 0;
}
