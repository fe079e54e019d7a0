/*
 * Mutates a trace case. Changing bytes at random seldom gives several valid packets in a row, which
 * is what it takes to break a decoder, so half of the time this writes a new trace from packets.
 */
#include "tests/fuzz/trace_case.h"

#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

/*
 * A packet is pairs of hexadecimal digits, where "." is any digit, "s" is one below 4, and "L" and
 * "W" are the 8 and the 4 bytes of an address in the case's code.
 */
struct dialect {
    const char *sync;
    const char *packets;
};

static const struct dialect etm4 = {
    "000000000000000000000080",
    "0100 0100 01040s 010140 010f........ 04 85Ls. 85L30 86L00 82Ws. 85Lf0........ 81.. 80 9dL 9eL "
    "9aW 95s. 96s. 9s f6 f7 f7 f. d. c. 06.. 06.. 06..9dL 06..85Ls. 06..70 06..95s. 060170 06319d "
    "07 05 02s. 03s.s. 0a 0b 0c.. 0es.s. 1. 2d0s 2d01 2d01 2e0s 2f0s 2effffffff.. 2dffffffff.. 3s "
    "3. 7. 88 0003 0005 a.0s ac0s af a5s.0s bs b4s. b8L 09 .. ....",
};

static const struct dialect etm3 = {
    "000000000080",
    "08..W 0821W 08........21W 70s...W 7080 8. 8. c. a. .1 .3 .5 81s. 818080804... 8180808080 "
    "ffffffff.... 04.. 04ffffffff.. 0c 3c.. 42.. 46ffffffffffffffff.. 6e........ 66 76 7e 62 00 "
    "0000000000000000 2. 5. .. .. ....",
};

static const struct dialect ptm = {
    "000000000080",
    "08W.. 08W01 08W21........ 8. 8. c. a. .1 .3 .5 81s. 814... 818080804... 8180808080 "
    "ffffffff...... 72.. 7281s. 72ffffffff.... 0c 3c.. 42.. 46ffffffffffffffff.... 6e........ 66 "
    "76 "
    "fcffffff.. 00 0000000000000000 .. .. ....",
};

static void add_address(GByteArray *trace, GRand *random, const struct trace_case *input,
                        guint size)
{
    const struct region *region = &input->regions[g_rand_int_range(random, 0, 2)];
    uint64_t address = region->address + (g_rand_int(random) % (region->code.size + 1) & ~3U);
    if (has_etm4_packets(&input->unit))
        address = (address & ~0xffffULL) | (address >> 2 & 0x7f) | (address >> 1 & 0x7f00);
    else
        address |= g_rand_boolean(random);
    address = GUINT64_TO_LE(address);
    g_byte_array_append(trace, (const uint8_t *)&address, size);
}

static int digit_of(char pattern, GRand *random)
{
    if (pattern == '.' || pattern == 's')
        return g_rand_int_range(random, 0, pattern == '.' ? 16 : 4);
    return g_ascii_xdigit_value(pattern);
}

static void add_packet(GByteArray *trace, GRand *random, const struct trace_case *input,
                       const char *pattern)
{
    while (*pattern) {
        if (*pattern == 'L' || *pattern == 'W') {
            add_address(trace, random, input, *pattern++ == 'L' ? 8 : 4);
            continue;
        }
        uint8_t byte = (uint8_t)(digit_of(pattern[0], random) << 4 | digit_of(pattern[1], random));
        g_byte_array_append(trace, &byte, 1);
        pattern += 2;
    }
}

static GByteArray *write_trace(GRand *random, const struct trace_case *input)
{
    const struct dialect *dialect = has_etm4_packets(&input->unit)           ? &etm4
                                    : g_str_equal(input->unit.format, "ptm") ? &ptm
                                                                             : &etm3;
    g_auto(GStrv) packets = g_strsplit(dialect->packets, " ", -1);
    int count = (int)g_strv_length(packets);
    /* Few kinds of packet at a time, so that long patterns of them are likely. */
    const char *chosen[12];
    int kinds = g_rand_int_range(random, 2, G_N_ELEMENTS(chosen) + 1);
    for (int i = 0; i < kinds; i++)
        chosen[i] = packets[g_rand_int_range(random, 0, count)];
    GByteArray *trace = g_byte_array_new();
    for (int stretch = 0; stretch < 8; stretch++) {
        add_packet(trace, random, input, dialect->sync);
        add_packet(trace, random, input, packets[g_rand_int_range(random, 0, 3)]);
        if (dialect == &etm4 && g_rand_boolean(random))
            add_packet(trace, random, input, g_rand_boolean(random) ? "85L30" : "86L20");
        for (int i = g_rand_int_range(random, 1, 24); i > 0; i--)
            add_packet(trace, random, input, chosen[g_rand_int_range(random, 0, kinds)]);
    }
    return trace;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    struct trace_case input = trace_case_read((struct span){data, size});
    if (g_rand_boolean(random) || input.trace.size == 0)
        return LLVMFuzzerMutate(data, size, max_size);
    g_autoptr(GByteArray) trace = write_trace(random, &input);
    size_t head = size - input.trace.size;
    size_t length = MIN(trace->len, MAX(max_size, head) - head);
    memcpy(data + head, trace->data, length);
    return head + length;
}
