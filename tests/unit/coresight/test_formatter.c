/* The CoreSight formatter's 16-byte frames. */
#include "daemon/decode/coresight/framing/formatter.h"

#include <string.h>

static void fill_with_barrier(uint8_t *bytes)
{
    for (size_t i = 0; i < FORMATTER_FRAME_SIZE; i++)
        bytes[i] = i % 4 == 3 ? 0x7f : 0xff;
}

static struct deframed unpack(struct formatter *formatter, const uint8_t *bytes, size_t count)
{
    struct deframed out = {.bytes = g_byte_array_new()};
    formatter_unpack(formatter, bytes, count, &out);
    return out;
}

static void clear_deframed(struct deframed *out)
{
    g_byte_array_unref(out->bytes);
    g_free(out->pieces);
}

/* Each piece as "ID:BYTES ", in hexadecimal. */
static char *unpack_to_text(struct formatter *formatter, const uint8_t *bytes)
{
    struct deframed out = unpack(formatter, bytes, 1);
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < out.piece_count; i++) {
        const struct deframed_piece *piece = &out.pieces[i];
        g_string_append_printf(text, "%02x:", (uint8_t)piece->trace_id);
        for (unsigned at = 0; at < piece->size; at++)
            g_string_append_printf(text, "%02x", out.bytes->data[piece->start + at]);
        g_string_append_c(text, ' ');
    }
    g_string_append_printf(text, "and %u of framing", (unsigned)out.framing_bytes);
    clear_deframed(&out);
    return g_string_free(text, false);
}

static void test_an_id_applies_at_once_or_after_a_byte(void)
{
    static const uint8_t bytes[FORMATTER_FRAME_SIZE] = {
        0xa0,           0xa1, /* before any ID; the flag is bit 0 of the first */
        0x21,           0xb0, /* ID 0x10, at once */
        0x25,           0xb1, /* ID 0x12, after this byte */
        0xc0,           0xc1, /* no flag */
        0x01,           0x00, /* padding */
        0x00,           0x00, /* and more */
        0x21,           0xd0, /* ID 0x10 again */
        0x29,                 /* ID 0x14, for the next frame */
        1 << 0 | 1 << 2       /* the flags */
    };
    struct formatter formatter = {.id = PIECE_OF_NOBODY};
    g_autofree char *text = unpack_to_text(&formatter, bytes);
    g_assert_cmpstr(text, ==, "ff:a1a1 10:b0b1 12:c0c1 10:d0 and 9 of framing");
    g_assert_cmphex(formatter.id, ==, 0x14);
}

static void test_barrier(void)
{
    uint8_t bytes[FORMATTER_FRAME_SIZE];
    fill_with_barrier(bytes);
    g_assert_true(formatter_is_barrier(bytes));
    struct formatter formatter = {.id = 0x10};
    g_autofree char *text = unpack_to_text(&formatter, bytes);
    g_assert_cmpstr(text, ==, "fe: and 16 of framing");
    g_assert_cmpint(formatter.id, ==, PIECE_OF_NOBODY);
    for (size_t i = 0; i < FORMATTER_FRAME_SIZE; i++) {
        bytes[i] ^= 0x10;
        g_assert_false(formatter_is_barrier(bytes));
        bytes[i] ^= 0x10;
    }
}

/* A byte of trace, or a loss. */
struct owned_byte {
    int32_t id;
    uint8_t value;
    uint64_t frame_offset;
};

static void add_byte(GArray *all, const struct formatter *formatter, int32_t id, unsigned value)
{
    struct owned_byte byte = {id, (uint8_t)value, formatter->offset};
    if (id != 0)
        g_array_append_val(all, byte);
}

/* Unpacks one formatter frame, byte by byte. */
static void unpack_plainly(struct formatter *formatter, const uint8_t *bytes, GArray *all)
{
    bool is_barrier = formatter_is_barrier(bytes);
    if (is_barrier) {
        add_byte(all, formatter, PIECE_OF_LOSS, 0);
        formatter->id = PIECE_OF_NOBODY;
    }
    for (unsigned at = 0; !is_barrier && at < FORMATTER_FRAME_SIZE; at += 2) {
        unsigned flag = bytes[FORMATTER_FRAME_SIZE - 1] >> at / 2 & 1;
        int32_t old_id = formatter->id;
        if (bytes[at] & 1)
            formatter->id = bytes[at] >> 1;
        else
            add_byte(all, formatter, old_id, bytes[at] | flag);
        if (at + 1 < FORMATTER_FRAME_DATA_SIZE)
            add_byte(all, formatter, flag ? old_id : formatter->id, bytes[at + 1]);
    }
    formatter->offset += FORMATTER_FRAME_SIZE;
}

static void check_pieces(const struct deframed *out, const GArray *expected, size_t input_size)
{
    guint next = 0;
    size_t trace_bytes = 0;
    for (size_t i = 0; i < out->piece_count; i++) {
        const struct deframed_piece *piece = &out->pieces[i];
        g_assert_cmpuint(next + MAX(piece->size, 1), <=, expected->len);
        const struct owned_byte *bytes = &g_array_index(expected, struct owned_byte, next);
        next += MAX(piece->size, 1);
        g_assert_cmpint(piece->trace_id, ==, bytes->id);
        g_assert_true((piece->size == 0) == (piece->trace_id == PIECE_OF_LOSS));
        g_assert_true(piece->size == 0 || piece->offset == bytes->frame_offset);
        g_assert_cmpuint(piece->start + MAX(piece->size, DEFRAMED_SLACK), <=, out->bytes->len);
        for (unsigned at = 0; at < piece->size; at++) {
            g_assert_cmpint(piece->trace_id, ==, bytes[at].id);
            g_assert_cmphex(out->bytes->data[piece->start + at], ==, bytes[at].value);
        }
        trace_bytes += piece->size;
    }
    g_assert_cmpuint(next, ==, expected->len);
    g_assert_cmpuint(trace_bytes + out->framing_bytes, ==, input_size);
}

/* About one in `id_period` of the even bytes is an ID, and half of those are for padding. */
static void fill_randomly(uint8_t *bytes, GRand *random, int id_period)
{
    for (size_t i = 0; i < FORMATTER_FRAME_SIZE; i++) {
        bytes[i] = (uint8_t)(g_rand_int(random) & (i % 2 ? 0xff : 0xfe));
        if (i % 2 == 0 && g_rand_int_range(random, 0, id_period) == 0)
            bytes[i] = g_rand_boolean(random) ? bytes[i] | 1 : 1;
    }
    if (g_rand_int_range(random, 0, 200) == 0)
        fill_with_barrier(bytes);
}

static void test_any_bytes_unpack_as_they_do_one_by_one(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct formatter quick = {.id = PIECE_OF_NOBODY};
    struct formatter plain = quick;
    for (unsigned round = 0; round < 120; round++) {
        size_t count = (size_t)g_rand_int_range(random, 1, 1200);
        g_autofree uint8_t *bytes = g_malloc(count * FORMATTER_FRAME_SIZE);
        g_autoptr(GArray) expected = g_array_new(false, false, sizeof(struct owned_byte));
        for (size_t i = 0; i < count; i++) {
            fill_randomly(bytes + i * FORMATTER_FRAME_SIZE, random, 1 << round % 12);
            unpack_plainly(&plain, bytes + i * FORMATTER_FRAME_SIZE, expected);
        }
        struct deframed out = unpack(&quick, bytes, count);
        check_pieces(&out, expected, count * FORMATTER_FRAME_SIZE);
        g_assert_cmpint(quick.id, ==, plain.id);
        g_assert_cmpuint(quick.offset, ==, plain.offset);
        clear_deframed(&out);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/ids", test_an_id_applies_at_once_or_after_a_byte);
    g_test_add_func("/barrier", test_barrier);
    g_test_add_func("/any-bytes", test_any_bytes_unpack_as_they_do_one_by_one);
    return g_test_run();
}
