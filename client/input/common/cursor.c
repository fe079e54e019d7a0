#include "client/input/common/cursor.h"

#include <glib.h>
#include <string.h>

struct cursor cursor_over(const void *bytes, size_t size)
{
    return (struct cursor){.at = bytes, .left = size};
}

static struct cursor overrun(struct cursor *cursor)
{
    cursor->left = 0;
    cursor->overrun = true;
    return *cursor;
}

struct cursor cursor_take(struct cursor *cursor, uint64_t size)
{
    if (cursor->overrun || size > cursor->left)
        return overrun(cursor);
    struct cursor part = cursor_over(cursor->at, size);
    cursor->at += size;
    cursor->left -= size;
    return part;
}

struct cursor cursor_take_last(struct cursor *cursor, uint64_t size)
{
    if (cursor->overrun || size > cursor->left)
        return overrun(cursor);
    cursor->left -= size;
    return cursor_over(cursor->at + cursor->left, size);
}

void cursor_skip(struct cursor *cursor, uint64_t size)
{
    cursor_take(cursor, size);
}

static uint64_t read_number(struct cursor *cursor, size_t size)
{
    struct cursor field = cursor_take(cursor, size);
    uint64_t value = 0;
    for (size_t i = 0; i < field.left; i++)
        value |= (uint64_t)field.at[i] << (8 * i);
    return value;
}

uint8_t cursor_u8(struct cursor *cursor)
{
    return (uint8_t)read_number(cursor, sizeof(uint8_t));
}

uint16_t cursor_u16(struct cursor *cursor)
{
    return (uint16_t)read_number(cursor, sizeof(uint16_t));
}

uint32_t cursor_u32(struct cursor *cursor)
{
    return (uint32_t)read_number(cursor, sizeof(uint32_t));
}

int32_t cursor_i32(struct cursor *cursor)
{
    return (int32_t)cursor_u32(cursor);
}

uint64_t cursor_u64(struct cursor *cursor)
{
    return read_number(cursor, sizeof(uint64_t));
}

bool cursor_starts_with(struct cursor cursor, const char *magic)
{
    return cursor.left >= strlen(magic) && memcmp(cursor.at, magic, strlen(magic)) == 0;
}

char *cursor_to_hex(struct cursor cursor)
{
    GString *text = g_string_new(NULL);
    while (cursor.left > 0)
        g_string_append_printf(text, "%02x", cursor_u8(&cursor));
    return g_string_free(text, false);
}

const char *cursor_string(struct cursor *cursor)
{
    const uint8_t *terminator = cursor->left ? memchr(cursor->at, '\0', cursor->left) : NULL;
    if (!terminator) {
        overrun(cursor);
        return "";
    }
    return (const char *)cursor_take(cursor, terminator + 1 - cursor->at).at;
}
