/* Where the splitter cuts raw trace, however the trace arrives. */
#include "daemon/decode/coresight/etm/unit.h"
#include "daemon/store/splitter.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    KIB = 1024,
    ATOM = 0xf7,
};

/* Atoms, and now and then a sync point at which a new decoder can start. */
static GByteArray *make_trace(size_t size, size_t sync_period)
{
    static const uint8_t sync_point[] = {
        [11] = 0x80, 0x01, 0x00,                   /* A-Sync, Trace Info */
        0x85,        0,    0,    0, 0, 0, 0, 0, 0, /* an address with a context */
        0x91,        1,    0,    0, 0,
    };
    GByteArray *trace = g_byte_array_set_size(g_byte_array_new(), (guint)size);
    memset(trace->data, ATOM, size);
    for (size_t at = 0; at + sizeof sync_point <= size; at += sync_period)
        memcpy(trace->data + at, sync_point, sizeof sync_point);
    return trace;
}

static struct stream make_stream(void)
{
    struct stream stream = {.unit.protocol = &coresight_protocol};
    etm_unit_store(&(struct etm_unit){.version = ETM_VERSION_ETM4,
                                      .trcconfigr = 0x41,
                                      .trcidr0 = 0x28000ea1,
                                      .trcidr1 = 0x4100f403,
                                      .trcidr2 = 0x488},
                   &stream.unit);
    stream.decoder_type = coresight_protocol.choose_decoder(&stream.unit, false);
    return stream;
}

static int make_file(const GByteArray *trace)
{
    int fd = memfd_create("trace", 0);
    g_assert_cmpint(write(fd, trace->data, trace->len), ==, trace->len);
    return fd;
}

/* Checks the chunks' bytes, and gives their sizes. A plus shows that the decoder must go on. */
static char *describe_chunks(const struct split *split, const GByteArray *trace)
{
    GString *text = g_string_new(NULL);
    size_t done = 0;
    bool goes_on = false;
    for (guint i = 0; i < split->chunks->len; i++) {
        const struct chunk *chunk = split->chunks->pdata[i];
        g_assert_cmpuint(done + chunk->size, <=, trace->len);
        g_assert_cmpint(memcmp(chunk->bytes, trace->data + done, chunk->size), ==, 0);
        g_assert_true(chunk->resumes == goes_on);
        g_assert_true(chunk->ends_buffer == (i + 1 == split->chunks->len));
        g_string_append_printf(text, "%zu%s ", chunk->size, chunk->goes_on ? "+" : "");
        goes_on = chunk->goes_on;
        done += chunk->size;
    }
    g_assert_cmpuint(done, ==, split->received_bytes);
    return g_strchomp(g_string_free(text, false));
}

static char *split_in_parts(const GByteArray *trace, size_t part_size, bool as_text)
{
    struct stream stream = make_stream();
    struct splitter *splitter = splitter_new(&(struct splitter_setup){.owner = &stream});
    g_autoptr(GPtrArray) chunks = g_ptr_array_new_with_free_func((GDestroyNotify)chunk_free);
    struct split split = {.chunks = chunks};
    int fd = make_file(trace);
    for (size_t done = 0; done < trace->len; done += part_size) {
        size_t size = MIN(part_size, trace->len - done);
        g_autofree char *text = as_text ? g_base64_encode(trace->data + done, size) : NULL;
        g_assert_true(splitter_add(splitter, &(struct blob){text, fd, done, size}, &split, NULL));
    }
    splitter_finish(splitter, false, &split);
    splitter_free(splitter);
    close(fd);
    return describe_chunks(&split, trace);
}

static void test_cuts_depend_on_the_bytes_alone(void)
{
    static const struct {
        size_t size;
        size_t sync_period;
        const char *chunks;
    } cases[] = {
        {100, 4000, "100"},
        {64 * KIB + 127, 4000, "65663"},
        {64 * KIB + 128, 4000, "36000 29664"},
        {130000, 4000, "36000 36000 58000"},
        {130000, 37800, "37800 37800 54400"}, /* too near the end of the first search */
        {130000, 50000, "50000 50000 30000"},
        {130000, 64 * KIB, "65536 64464"},
        {170000, 100000, "65536+ 34464 65536+ 4464"},
    };
    static const size_t part_sizes[] = {1 << 20, 37 * KIB, 999};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GByteArray) trace = make_trace(cases[i].size, cases[i].sync_period);
        for (size_t way = 0; way < 2 * G_N_ELEMENTS(part_sizes); way++) {
            g_autofree char *chunks = split_in_parts(trace, part_sizes[way / 2], way % 2);
            g_assert_cmpstr(chunks, ==, cases[i].chunks);
        }
    }
}

static void test_a_file_that_is_cut_short_keeps_what_was_read(void)
{
    g_autoptr(GByteArray) trace = make_trace(100000, 4000);
    struct stream stream = make_stream();
    struct splitter *splitter = splitter_new(&(struct splitter_setup){.owner = &stream});
    g_autoptr(GPtrArray) chunks = g_ptr_array_new_with_free_func((GDestroyNotify)chunk_free);
    struct split split = {.chunks = chunks};
    g_autoptr(GError) error = NULL;
    struct blob file = {.fd = make_file(trace), .size = 200000};
    g_assert_false(splitter_add(splitter, &file, &split, &error));
    g_assert_cmpstr(error->message, ==, "the file is cut short: it has no byte at offset 100000");
    splitter_finish(splitter, true, &split);
    g_autofree char *text = describe_chunks(&split, trace);
    g_assert_cmpstr(text, ==, "36000 37888");
    g_assert_true(((struct chunk *)chunks->pdata[1])->lost_after);
    splitter_free(splitter);
    close(file.fd);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/cuts", test_cuts_depend_on_the_bytes_alone);
    g_test_add_func("/cut-short", test_a_file_that_is_cut_short_keeps_what_was_read);
    return g_test_run();
}
