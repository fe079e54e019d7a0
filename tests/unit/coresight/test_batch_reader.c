/* Each scanner of batches, and the reader's own choice among them, against etm4_parse(). */
#include "tests/unit/coresight/batch_oracle.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    LONGEST_TRACE = 4 * BATCH_MAX_BYTES,
    MOST_LEFT_AT_END = 128, /* bytes that a scanner may leave to etm4_parse() */
};

enum form {
    ATOMS,
    MANY_ATOMS,
    MATCHED_ADDRESS,
    SHORT_ADDRESS,
    LONG_ADDRESS,
    SHORT_TIMESTAMP,
    LONG_TIMESTAMP,
    IGNORED,
    BATCHED_FORMS,
    TOP_BIT_TIMESTAMP = BATCHED_FORMS, /* its ninth byte looks as if more followed */
    CORE_STATE,
    ANY_BYTE,
    FORMS,
};

static batch_scanner *scanner;
static uint8_t *unreadable; /* the page after the trace */

static uint8_t one_of(GRand *random, const char *bytes)
{
    return (uint8_t)bytes[g_rand_int(random) % strlen(bytes)];
}

static void add_byte(GByteArray *trace, unsigned value)
{
    g_byte_array_append(trace, &(uint8_t){(uint8_t)value}, 1);
}

/* Many look like headers, which is what could lead a scanner astray. */
static uint8_t payload_byte(GRand *random)
{
    return g_rand_boolean(random) ? (uint8_t)g_rand_int(random)
                                  : one_of(random, "\x02\x82\x95\x9d\xf7\x0c\x04");
}

static void add_timestamp(GByteArray *trace, GRand *random, int size, unsigned last_top_bit)
{
    add_byte(trace, 0x02);
    for (int i = 1; i <= size; i++)
        add_byte(trace, (payload_byte(random) & 0x7f) | (i < size ? 0x80 : last_top_bit));
}

static void add_packet(GByteArray *trace, GRand *random, enum form form)
{
    static const char *const headers[FORMS] = {
        [MANY_ATOMS] = "\xd4\xf4\xd0\xe9",
        [MATCHED_ADDRESS] = "\x90\x91\x92",
        [SHORT_ADDRESS] = "\x95\x96",
        [LONG_ADDRESS] = "\x9a\x9b\x9d\x9e",
        [IGNORED] = "\x0c\x0d\x10\x1f\x70\x7f\x80\x88",
    };
    if (headers[form]) {
        uint8_t packet[ETM4_MAX_PACKET_SIZE] = {one_of(random, headers[form])};
        for (size_t i = 1; i < 9; i++)
            packet[i] = payload_byte(random);
        int size = etm4_parse(&oracle_config, &(struct etm4_packet_state){0}, packet,
                              packet + sizeof packet, &(struct etm4_packet){0});
        g_byte_array_append(trace, packet, (guint)size);
    } else if (form == SHORT_TIMESTAMP) {
        add_timestamp(trace, random, g_rand_int_range(random, 1, 5), 0);
    } else if (form == LONG_TIMESTAMP) {
        add_timestamp(trace, random, g_rand_int_range(random, 5, 10), 0);
    } else if (form == TOP_BIT_TIMESTAMP) {
        add_timestamp(trace, random, 9, 0x80);
    } else if (form == CORE_STATE) {
        add_byte(trace, 0x81);
        add_byte(trace, g_rand_int(random) & 0x10);
    } else {
        add_byte(trace, g_rand_int(random) | (form == ATOMS ? 0xc0 : 0));
    }
}

/* `forms` has a bit for each that may be used. */
static GByteArray *random_trace(GRand *random, unsigned forms, size_t size)
{
    GByteArray *trace = g_byte_array_new();
    while (trace->len < size) {
        enum form form = g_rand_int_range(random, 0, FORMS);
        if (forms >> form & 1 && (form < BATCHED_FORMS || g_rand_int_range(random, 0, 16) == 0))
            add_packet(trace, random, form);
    }
    return g_byte_array_set_size(trace, (guint)size);
}

/* A read past the end is a crash. Returns how many bytes were in batches. */
static size_t check(const uint8_t *trace, size_t size, bool aarch64)
{
    return check_batch_reader(scanner, aarch64, memcpy(unreadable - size, trace, size), unreadable);
}

/* A trace of one form fills a batch's list for it as far as any can. */
static void test_every_mix_of_forms(GRand *random)
{
    for (unsigned forms = 1; forms < 1 << BATCHED_FORMS; forms++) {
        size_t size = (size_t)g_rand_int_range(random, BATCH_MAX_BYTES, 2 * BATCH_MAX_BYTES);
        g_autoptr(GByteArray) trace = random_trace(random, forms, size);
        g_assert_cmpuint(check(trace->data, size, g_rand_boolean(random)), >=,
                         size - MOST_LEFT_AT_END);
    }
}

static void test_one_byte_over_and_over(GRand *random G_GNUC_UNUSED)
{
    static const uint8_t bytes[] = {0xd4, 0xf4, 0x92, 0x02, 0x95};
    uint8_t trace[LONGEST_TRACE];
    for (size_t i = 0; i < G_N_ELEMENTS(bytes); i++) {
        memset(trace, bytes[i], sizeof trace);
        g_assert_cmpuint(check(trace, sizeof trace, true), >=, sizeof trace - MOST_LEFT_AT_END);
    }
}

/* Timestamps that rise, as real ones do, and at most one that goes back. */
static void test_one_timestamp_that_goes_back(GRand *random)
{
    enum {
        COUNT = 70
    };
    for (unsigned back = 0; back <= COUNT; back++) {
        g_autoptr(GByteArray) trace = g_byte_array_new();
        uint64_t counter = 0;
        for (unsigned i = 0; i < COUNT; i++) {
            uint64_t earlier = counter;
            uint64_t step = (uint64_t)g_rand_int(random) >> g_rand_int_range(random, 8, 33);
            counter = i == 0 ? UINT32_MAX - (1 << 24) : i == back ? counter - 1 : counter + step;
            add_byte(trace, 0x02);
            unsigned shift = 0;
            for (; (counter ^ earlier) >> (shift + 7); shift += 7)
                add_byte(trace, (unsigned)(counter >> shift) | 0x80);
            add_byte(trace, (counter >> shift) & 0x7f);
        }
        for (unsigned i = 0; i < MOST_LEFT_AT_END; i++)
            add_packet(trace, random, ATOMS);
        check(trace->data, trace->len, true);
    }
}

static void test_packets_that_end_a_batch(GRand *random)
{
    for (unsigned round = 0; round < 100; round++) {
        unsigned forms = g_rand_int(random) | 1 << g_rand_int_range(random, BATCHED_FORMS, FORMS);
        g_autoptr(GByteArray) trace = random_trace(random, forms, BATCH_MAX_BYTES + round);
        check(trace->data, trace->len, round % 2);
    }
}

static void test_every_header_at_every_place(GRand *random)
{
    for (unsigned place = 0; place < 70; place++) {
        g_autoptr(GByteArray) trace = random_trace(random, 1 << MATCHED_ADDRESS, 170);
        for (unsigned i = 1; i < 12; i++)
            trace->data[place + i] = payload_byte(random);
        for (unsigned header = place % 2; header < 256; header += 2) {
            trace->data[place] = (uint8_t)header;
            check(trace->data, trace->len, g_rand_boolean(random));
        }
    }
}

/* The end is at a fixed address, so each cut also has another alignment. */
static void test_every_cut(GRand *random)
{
    static const unsigned mixes[] = {(1 << BATCHED_FORMS) - 1, 1 << LONG_ADDRESS,
                                     1 << LONG_TIMESTAMP | 1 << TOP_BIT_TIMESTAMP};
    for (size_t i = 0; i < G_N_ELEMENTS(mixes); i++) {
        g_autoptr(GByteArray) trace = random_trace(random, mixes[i], LONGEST_TRACE);
        for (size_t size = 0; size < 200; size++) {
            check(trace->data, size, true);
            check(trace->data, BATCH_MAX_BYTES - 32 + size, false);
        }
    }
}

static void test_any_bytes(GRand *random)
{
    uint8_t trace[300];
    for (unsigned round = 0; round < 300; round++) {
        for (size_t i = 0; i < sizeof trace; i++)
            trace[i] = (uint8_t)(payload_byte(random) | (round % 2 && i % 29 != 0 ? 0x80 : 0));
        check(trace, sizeof trace, round % 3);
    }
}

struct named_scanner {
    const char *name;
    batch_scanner *scan;
    bool is_chosen; /* by the reader itself */
};

struct test_case {
    struct named_scanner scanner;
    void (*test)(GRand *random);
};

static void run_case(const void *user_data)
{
    const struct test_case *test_case = user_data;
    scanner = test_case->scanner.scan;
    if (!scanner && !test_case->scanner.is_chosen) {
        g_test_skip("this processor cannot run that scanner");
        return;
    }
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    test_case->test(random);
}

static void make_unreadable_page(void)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t room = LONGEST_TRACE + -(size_t)LONGEST_TRACE % page;
    uint8_t *memory = mmap(NULL, room + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    g_assert_no_errno(mprotect(memory, room, PROT_READ | PROT_WRITE));
    unreadable = memory + room;
}

int main(int argc, char **argv)
{
    const struct named_scanner scanners[] = {
        {"plain", batch_scan_plain, false},
        {"avx2", batch_scan_by_avx2(), false},
        {"avx512", batch_scan_by_avx512(), false},
        {"chosen", NULL, true},
    };
    static const struct {
        const char *name;
        void (*test)(GRand *random);
    } tests[] = {
        {"forms", test_every_mix_of_forms},
        {"full", test_one_byte_over_and_over},
        {"going-back", test_one_timestamp_that_goes_back},
        {"other-packets", test_packets_that_end_a_batch},
        {"headers", test_every_header_at_every_place},
        {"cuts", test_every_cut},
        {"any-bytes", test_any_bytes},
    };
    struct test_case cases[G_N_ELEMENTS(scanners)][G_N_ELEMENTS(tests)];
    g_test_init(&argc, &argv, NULL);
    make_unreadable_page();
    for (size_t i = 0; i < G_N_ELEMENTS(scanners); i++) {
        for (size_t j = 0; j < G_N_ELEMENTS(tests); j++) {
            g_autofree char *path = g_strdup_printf("/%s/%s", scanners[i].name, tests[j].name);
            cases[i][j] = (struct test_case){scanners[i], tests[j].test};
            g_test_add_data_func(path, &cases[i][j], run_case);
        }
    }
    return g_test_run();
}
