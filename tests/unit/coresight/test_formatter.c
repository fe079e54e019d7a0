/* The CoreSight formatter's 16-byte frames. */
#include "daemon/decode/coresight/framing/formatter.h"

#include <glib.h>
#include <string.h>

/* Each run as "ID:BYTES ", in hexadecimal. */
static char *unpack_to_text(const uint8_t *bytes, uint8_t *id)
{
    struct formatter_frame frame;
    formatter_unpack(bytes, id, &frame);
    GString *text = g_string_new(NULL);
    for (const struct formatter_piece *piece = frame.pieces;
         piece < frame.pieces + frame.piece_count; piece++) {
        g_string_append_printf(text, "%02x:", piece->id);
        for (unsigned i = 0; i < piece->size; i++)
            g_string_append_printf(text, "%02x", frame.data[piece->start + i]);
        g_string_append_c(text, ' ');
    }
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
    uint8_t id = FORMATTER_NO_ID;
    g_autofree char *text = unpack_to_text(bytes, &id);
    g_assert_cmpstr(text, ==, "ff:a1a1 10:b0b1 12:c0c1 00:000000 10:d0 ");
    g_assert_cmphex(id, ==, 0x14);
}

static void test_barrier(void)
{
    uint8_t bytes[FORMATTER_FRAME_SIZE], data[FORMATTER_FRAME_SIZE];
    for (size_t i = 0; i < FORMATTER_FRAME_SIZE; i++)
        bytes[i] = i % 4 == 3 ? 0x7f : 0xff;
    g_assert_true(formatter_is_barrier(bytes));
    g_assert_cmpuint(formatter_unpack_plain(bytes, 1, data), ==, 0);
    for (size_t i = 0; i < FORMATTER_FRAME_SIZE; i++) {
        bytes[i] ^= 0x10;
        g_assert_false(formatter_is_barrier(bytes));
        bytes[i] ^= 0x10;
    }
}

static void test_any_bytes_make_a_frame(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    uint8_t id = FORMATTER_NO_ID;
    for (unsigned round = 0; round < 20000; round++) {
        uint8_t bytes[FORMATTER_FRAME_SIZE];
        unsigned id_bytes = 0, data_bytes = 0;
        for (size_t i = 0; i < FORMATTER_FRAME_SIZE; i++) {
            bytes[i] = (uint8_t)g_rand_int(random);
            id_bytes += i % 2 == 0 && bytes[i] & 1;
        }
        struct formatter_frame frame;
        formatter_unpack(bytes, &id, &frame);
        g_assert_cmpuint(frame.piece_count, <=, G_N_ELEMENTS(frame.pieces));
        for (unsigned i = 0; i < frame.piece_count; i++) {
            g_assert_cmpuint(frame.pieces[i].start, ==, data_bytes);
            data_bytes += frame.pieces[i].size;
        }
        g_assert_cmpuint(data_bytes + id_bytes, ==, FORMATTER_FRAME_DATA_SIZE);
    }
}

static void test_the_quick_way_agrees_and_stops_at_an_id(void)
{
    enum {
        FRAMES = 21
    };
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t round = 0; round < 8 * (FRAMES + 1); round++) {
        uint8_t bytes[FRAMES * FORMATTER_FRAME_SIZE], data[FRAMES * FORMATTER_FRAME_DATA_SIZE + 1];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (uint8_t)(g_rand_int(random) & (i % 2 ? 0xff : 0xfe));
        size_t plain = round / 8;
        if (plain < FRAMES)
            bytes[plain * FORMATTER_FRAME_SIZE + round % 8 * 2] |= 1;

        g_assert_cmpuint(formatter_unpack_plain(bytes, FRAMES, data), ==, plain);
        for (size_t i = 0; i < plain; i++) {
            struct formatter_frame frame;
            formatter_unpack(bytes + i * FORMATTER_FRAME_SIZE, &(uint8_t){0x10}, &frame);
            g_assert_cmpmem(data + i * FORMATTER_FRAME_DATA_SIZE, FORMATTER_FRAME_DATA_SIZE,
                            frame.data, frame.pieces[0].size);
        }
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/ids", test_an_id_applies_at_once_or_after_a_byte);
    g_test_add_func("/barrier", test_barrier);
    g_test_add_func("/any-bytes", test_any_bytes_make_a_frame);
    g_test_add_func("/plain", test_the_quick_way_agrees_and_stops_at_an_id);
    return g_test_run();
}
