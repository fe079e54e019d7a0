/* Reads little-endian numbers from untrusted bytes that have an address. */
#pragma once

#include "daemon/image/image.h"

/* Reading past the end gives zeros, and sets `failed`. */
struct byte_reader {
    const uint8_t *bytes;
    uint64_t left;
    uint64_t address;
    bool failed;
};

static inline struct byte_reader byte_reader_in(const struct segment *segment, uint64_t address)
{
    uint64_t within = segment ? address - segment->address : 0;
    if (!segment || within >= segment->size)
        return (struct byte_reader){.failed = true};
    return (struct byte_reader){segment->bytes + within, segment->size - within, address, false};
}

/* Splits off the next bytes. */
static inline struct byte_reader byte_reader_take(struct byte_reader *reader, uint64_t size)
{
    if (reader->failed || size > reader->left)
        return *reader = (struct byte_reader){.failed = true};
    struct byte_reader part = {reader->bytes, size, reader->address, false};
    reader->bytes += size;
    reader->left -= size;
    reader->address += size;
    return part;
}

static inline uint64_t byte_reader_number(struct byte_reader *reader, size_t size)
{
    struct byte_reader part = byte_reader_take(reader, size);
    uint64_t value = 0;
    for (size_t i = 0; i < part.left; i++)
        value |= (uint64_t)part.bytes[i] << 8 * i;
    return value;
}
