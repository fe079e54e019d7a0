/* ETMv4 and ETE packets: known encodings, and what must hold for any bytes at all. */
#include "daemon/decode/coresight/etm4/packet.h"

#include <glib.h>
#include <string.h>

#define SYNC "\0\0\0\0\0\0\0\0\0\0\0\x80"
#define TRACE_INFO "\x01\x01\x00"
#define ADDRESS_AND_CORE_STATE "\x82\x01\x02\x03\x04\x10"

static const struct etm4_config etm4 = {.vmid_bytes = 4, .context_id_bytes = 4};
static const struct etm4_config ete = {
    .ete = true,
    .has_q = true,
    .cycle_counts_commit = true,
    .vmid_bytes = 4,
    .context_id_bytes = 4,
    .max_speculation = 32,
};

static int parse_bytes(const struct etm4_config *config, struct etm4_packet_state *packet_state,
                       const void *bytes, size_t size, struct etm4_packet *packet)
{
    g_autofree uint8_t *exact = g_memdup2(bytes, size); /* so that ASan sees a read past it */
    return etm4_parse(config, packet_state, exact, exact + size, packet);
}

static struct etm4_packet parse_whole(const struct etm4_config *config,
                                      struct etm4_packet_state *packet_state, const char *bytes,
                                      size_t size)
{
    struct etm4_packet packet;
    g_assert_cmpint(parse_bytes(config, packet_state, bytes, size, &packet), ==, size);
    return packet;
}

#define PARSE(config, packet_state, literal)                                                       \
    parse_whole(config, packet_state, literal, sizeof(literal) - 1)

static void test_addresses_are_compressed_against_the_last_three(void)
{
    struct etm4_packet_state packet_state = {.aarch64 = true};
    const uint64_t full = 0xffff800012340404, low32 = 0xffff8000abcd0008;
    g_assert_cmphex(
        PARSE(&etm4, &packet_state, "\x9d\x01\x02\x34\x12\x00\x80\xff\xff").address.value, ==,
        full);
    g_assert_cmphex(PARSE(&etm4, &packet_state, "\x9a\x02\x00\xcd\xab").address.value, ==, low32);
    g_assert_cmphex(PARSE(&etm4, &packet_state, "\x95\x7f").address.value, ==, 0xffff8000abcd01fc);
    g_assert_cmphex(PARSE(&etm4, &packet_state, "\x92").address.value, ==, full);
    g_assert_cmphex(PARSE(&etm4, &packet_state, "\x92").address.value, ==, low32);
    g_assert_cmphex(PARSE(&etm4, &packet_state, "\x95\x80\x01").address.value, ==,
                    0xffff8000abcc0200);

    struct etm4_address thumb = PARSE(&etm4, &packet_state, "\x96\x81\x12").address;
    g_assert_cmphex(thumb.value, ==, 0xffff8000abcc1202);
    g_assert_true(thumb.thumb);

    g_assert_cmpint(PARSE(&etm4, &packet_state, TRACE_INFO).type, ==, ETM4_TRACE_INFO);
    g_assert_cmphex(PARSE(&etm4, &packet_state, "\x90").address.value, ==, 0);
}

static void test_context(void)
{
    struct etm4_packet_state packet_state = {0};
    struct etm4_core_state both =
        PARSE(&etm4, &packet_state, "\x81\xd2\x07\0\0\0\x34\x12\0\0").core_state;
    g_assert_cmpuint(both.exception_level, ==, 2);
    g_assert_true(both.aarch64 && both.ids.has_vmid && both.ids.has_context_id);
    g_assert_cmpuint(both.ids.vmid, ==, 7);
    g_assert_cmphex(both.ids.context_id, ==, 0x1234);

    struct etm4_core_state bare = PARSE(&etm4, &packet_state, "\x81\x00").core_state;
    g_assert_false(bare.aarch64 || bare.ids.has_vmid || bare.ids.has_context_id);
}

static void test_timestamps_replace_low_bits(void)
{
    struct etm4_packet_state packet_state = {0};
    g_assert_cmphex(
        PARSE(&etm4, &packet_state, "\x02\xff\xff\xff\xff\xff\xff\xff\xff\xff").timestamp, ==,
        UINT64_MAX);
    g_assert_cmphex(PARSE(&etm4, &packet_state, "\x02\x05").timestamp, ==, 0xffffffffffffff85);
    g_assert_cmphex(PARSE(&etm4, &packet_state, "\x03\x80\x00\x81\x01").timestamp, ==,
                    0xffffffffffffc000);
}

static void test_an_exception_takes_its_address(void)
{
    struct etm4_packet_state packet_state = {0};
    struct etm4_packet irq = PARSE(&etm4, &packet_state, "\x06\x1d\x95\x04");
    g_assert_cmpint(irq.type, ==, ETM4_EXCEPTION);
    g_assert_cmpuint(irq.exception, ==, 14);
    g_assert_cmphex(irq.address.value, ==, 0x10);
    g_assert_false(irq.at_target);
    g_assert_true(PARSE(&etm4, &packet_state, "\x06\x5c\x90").at_target);
}

static void test_atoms(void)
{
    static const struct {
        char header;
        const char *atoms;
    } cases[] = {
        {'\xf6', "N"},
        {'\xf7', "E"},
        {'\xd9', "EN"},
        {'\xfe', "NEE"},
        {'\xdc', "NEEE"},
        {'\xdf', "ENEN"},
        {'\xd6', "NENEN"},
        {'\xf5', "NEEEE"},
        {'\xc0', "EEEE"},
        {'\xe1', "EEEEN"},
        {'\xf4', "EEEEEEEEEEEEEEEEEEEEEEEN"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct etm4_packet packet =
            parse_whole(&etm4, &(struct etm4_packet_state){0}, &cases[i].header, 1);
        g_autoptr(GString) atoms = g_string_new(NULL);
        for (uint32_t rest = packet.atoms; rest > 1; rest >>= 1)
            g_string_append_c(atoms, rest & 1 ? 'E' : 'N');
        g_assert_cmpstr(atoms->str, ==, cases[i].atoms);
    }
    for (unsigned header = 0; header < 256; header++)
        g_assert_cmpint(etm4_atoms[header] != 0, ==, header >= 0xc0);
}

static void test_speculation(void)
{
    struct etm4_packet_state packet_state = {0};
    struct etm4_packet commit = PARSE(&ete, &packet_state, "\x2d\x81\x01");
    g_assert_cmpint(commit.type, ==, ETM4_COMMIT);
    g_assert_cmpuint(commit.count, ==, 129);
    struct etm4_packet cancel = PARSE(&ete, &packet_state, "\x2f\x03");
    g_assert_cmpint(cancel.type, ==, ETM4_CANCEL);
    g_assert_cmpuint(cancel.count, ==, 3);
    g_assert_true(cancel.mispredict);
    g_assert_cmpint(PARSE(&ete, &packet_state, "\x00\x03").type, ==, ETM4_DISCARD);
}

static void test_what_a_unit_cannot_send_is_invalid(void)
{
    static const uint8_t packets[][3] = {{0x0a}, {0x2f, 1}, {0xa0, 1}, {0xb0}, {0, 0, 1}, {0x93}};
    for (size_t i = 0; i < G_N_ELEMENTS(packets); i++) {
        struct etm4_packet packet;
        g_assert_cmpint(parse_bytes(&etm4, &(struct etm4_packet_state){0}, packets[i], 3, &packet),
                        ==, ETM4_INVALID);
    }
}

static void assert_same_history(const struct etm4_packet_state *a,
                                const struct etm4_packet_state *b)
{
    for (size_t i = 0; i < G_N_ELEMENTS(a->addresses); i++)
        g_assert_cmphex(a->addresses[i].value, ==, b->addresses[i].value);
    g_assert_cmphex(a->timestamp, ==, b->timestamp);
    g_assert_cmpint(a->aarch64, ==, b->aarch64);
}

/* A buffer may end anywhere, so a part of a packet must ask for more and change nothing. */
static void test_any_bytes(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct etm4_packet_state packet_state = {0};
    for (unsigned round = 0; round < 20000; round++) {
        const struct etm4_config *config = round & 256 ? &ete : &etm4;
        uint8_t bytes[ETM4_MAX_PACKET_SIZE] = {(uint8_t)round};
        for (size_t i = 1; i < sizeof bytes; i++)
            bytes[i] = (uint8_t)(g_rand_int(random) | (round & 512 ? 0x80 : 0));

        const struct etm4_packet_state before = packet_state;
        struct etm4_packet packet;
        int size = parse_bytes(config, &packet_state, bytes, sizeof bytes, &packet);
        g_assert_cmpint(size, !=, ETM4_INCOMPLETE);
        if (size == ETM4_INVALID)
            assert_same_history(&packet_state, &before);
        for (int cut = 1; cut <= size; cut++) {
            struct etm4_packet_state again = before;
            g_assert_cmpint(parse_bytes(config, &again, bytes, (size_t)cut, &packet), ==,
                            cut == size ? size : ETM4_INCOMPLETE);
            assert_same_history(&again, cut == size ? &packet_state : &before);
        }
    }
}

static void test_sync_is_found_at_any_offset(void)
{
    enum {
        SIZE = 100
    };
    for (size_t offset = 0; offset + ETM4_SYNC_SIZE <= SIZE; offset++) {
        g_autofree uint8_t *bytes = memset(g_malloc(SIZE), offset % 2 ? 0 : 0x80, SIZE);
        uint8_t *sync = memset(bytes + offset, 0, ETM4_SYNC_SIZE);
        sync[ETM4_SYNC_SIZE - 1] = 0x80;
        g_assert_true(etm4_find_sync(bytes, bytes + SIZE) == sync);
        g_assert_null(etm4_find_sync(sync + 1, bytes + SIZE));
        g_assert_null(etm4_find_sync(bytes, sync + ETM4_SYNC_SIZE - 1));
    }
}

#define IS_CLEAN(config, literal) is_clean(config, (const uint8_t *)(literal), sizeof(literal) - 1)

static bool is_clean(const struct etm4_config *config, const uint8_t *bytes, size_t size)
{
    return etm4_is_clean_sync(config, bytes, bytes + size);
}

static void test_clean_sync(void)
{
    g_assert_true(IS_CLEAN(&etm4, SYNC TRACE_INFO ADDRESS_AND_CORE_STATE));
    g_assert_true(IS_CLEAN(&etm4, SYNC TRACE_INFO "\x04" ADDRESS_AND_CORE_STATE));
    g_assert_false(IS_CLEAN(&etm4, SYNC TRACE_INFO "\xf7" ADDRESS_AND_CORE_STATE));
    g_assert_false(IS_CLEAN(&etm4, SYNC TRACE_INFO "\x9a\x01\x02\x03\x04\xf7"));
    g_assert_false(IS_CLEAN(&etm4, SYNC TRACE_INFO));
    g_assert_true(IS_CLEAN(&ete, SYNC TRACE_INFO ADDRESS_AND_CORE_STATE));
    g_assert_false(IS_CLEAN(&ete, SYNC "\x01\x04\x02" ADDRESS_AND_CORE_STATE)); /* 2 speculative */
}

#define FIRST_TIMESTAMP(literal) first_timestamp(literal, sizeof(literal) - 1)

static uint64_t first_timestamp(const char *literal, size_t size)
{
    g_autofree uint8_t *bytes = g_memdup2(literal, size);
    return etm4_first_timestamp(&etm4, bytes, bytes + size);
}

static void test_first_timestamp(void)
{
    g_assert_cmpuint(FIRST_TIMESTAMP(SYNC TRACE_INFO "\x02\x07\x02\x09"), ==, 7);
    /* A stream begins with Trace On, and code may run before it has a time. */
    g_assert_cmpuint(FIRST_TIMESTAMP(SYNC TRACE_INFO "\x04" ADDRESS_AND_CORE_STATE "\xf7\x02\x07"),
                     ==, 7);
    g_assert_cmpuint(FIRST_TIMESTAMP("\x02\x05" SYNC TRACE_INFO "\x02\x07"), ==, 7);
    g_assert_cmpuint(FIRST_TIMESTAMP(SYNC "\x84\x02\x05" SYNC TRACE_INFO "\x02\x07"), ==, 7);
    g_assert_cmpuint(FIRST_TIMESTAMP(SYNC TRACE_INFO "\x02\x87"), ==, 0);
    g_assert_cmpuint(FIRST_TIMESTAMP(SYNC), ==, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/addresses", test_addresses_are_compressed_against_the_last_three);
    g_test_add_func("/context", test_context);
    g_test_add_func("/timestamps", test_timestamps_replace_low_bits);
    g_test_add_func("/exception", test_an_exception_takes_its_address);
    g_test_add_func("/atoms", test_atoms);
    g_test_add_func("/speculation", test_speculation);
    g_test_add_func("/invalid", test_what_a_unit_cannot_send_is_invalid);
    g_test_add_func("/any-bytes", test_any_bytes);
    g_test_add_func("/find-sync", test_sync_is_found_at_any_offset);
    g_test_add_func("/clean-sync", test_clean_sync);
    g_test_add_func("/first-timestamp", test_first_timestamp);
    return g_test_run();
}
