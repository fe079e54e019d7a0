/* Holds the direct sample writer against jansson, on random samples with awkward names. */
#include "daemon/replay/samples/sample_writer.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

enum {
    NAMES = 16,
    RING = 16
};

static GRand *generator;
static struct name names[NAMES];
static struct dso dsos[NAMES];
static struct symbol symbols[NAMES];

static int below(int limit)
{
    return g_rand_int_range(generator, 0, limit);
}

/* Every length is about as likely. */
static uint64_t any_bits(void)
{
    uint64_t bits = (uint64_t)g_rand_int(generator) << 32 | g_rand_int(generator);
    return below(16) == 0 ? 0 : bits >> below(64);
}

static int32_t any_id(void)
{
    return below(4) == 0 ? NO_ID : (int32_t)(any_bits() & INT32_MAX);
}

static struct place any_place(void)
{
    return (struct place){
        .ip = any_bits(),
        .dso = below(4) ? &dsos[below(NAMES)] : NULL,
        .symbol = below(4) ? &symbols[below(NAMES)] : NULL,
        .offset = (uint32_t)any_bits(),
    };
}

static void make_names(GStringChunk *storage)
{
    static const char *const fixed[] = {"", "main", "a\"b\\c\n\x1b[0m\x7f", "größe 🙂", "\xc3"};
    for (size_t i = 0; i < NAMES; i++) {
        g_autoptr(GString) bytes = g_string_new(i < G_N_ELEMENTS(fixed) ? fixed[i] : NULL);
        for (int left = i < G_N_ELEMENTS(fixed) ? 0 : 1 << (i - 4); left > 0; left--)
            g_string_append_c(bytes, (char)(1 + below(255)));
        dsos[i].path = symbols[i].name = names[i] = name_make(storage, bytes->str);
    }
}

static json_t *address_json(uint64_t address)
{
    return json_sprintf("0x%" PRIx64, address);
}

static json_t *number_json(int64_t value, int64_t unknown)
{
    return value == unknown ? json_null() : json_integer(value);
}

static json_t *place_json(const struct place *place, bool is_target)
{
    return json_pack("{so ss? so ss?}", is_target ? "addr" : "ip", address_json(place->ip),
                     is_target ? "addr_sym" : "sym",
                     place->symbol ? place->symbol->name.text : NULL,
                     is_target ? "addr_symoff" : "symoff",
                     place->symbol ? json_integer((json_int_t)place->offset) : json_null(),
                     is_target ? "addr_dso" : "dso", place->dso ? place->dso->path.text : NULL);
}

/* Each of these writes a random part of a sample, and returns what jansson makes of the same. */

static json_t *write_branch(struct sample_writer *writer, const GString *origin, int64_t time)
{
    static const char *const flag_names[] = {"call",     "return",      "conditional",
                                             "indirect", "syscall",     "interrupt",
                                             "async",    "trace_begin", "trace_end"};
    struct place from = any_place(), to = any_place();
    unsigned flags = (unsigned)any_bits() % (1 << G_N_ELEMENTS(flag_names));
    sample_begin_branch(writer, origin, time, &from, &to, flags);

    json_t *sample = json_pack("{ss s[]}", "type", "branch", "flags");
    for (unsigned bit = 0; bit < G_N_ELEMENTS(flag_names); bit++) {
        if (flags >> bit & 1)
            json_array_append_new(json_object_get(sample, "flags"), json_string(flag_names[bit]));
    }
    json_object_update_new(sample, place_json(&from, false));
    json_object_update_new(sample, place_json(&to, true));
    return sample;
}

static json_t *write_instruction(struct sample_writer *writer, const GString *origin, int64_t time)
{
    struct place place = any_place();
    json_int_t period = (json_int_t)(any_bits() >> 1);
    sample_begin_instruction(writer, origin, time, &place, period);

    json_t *sample = json_pack("{ss sI}", "type", "instruction", "period", period);
    json_object_update_new(sample, place_json(&place, false));
    return sample;
}

static json_t *write_gap(struct sample_writer *writer, const GString *origin, int64_t time)
{
    struct flow_gap gap = {
        .reason = below(GAP_REASON_COUNT), .bytes = any_bits() >> 1, .place = any_place()};
    json_int_t dropped = (json_int_t)(any_bits() >> 1);
    sample_begin_gap(writer, origin, time, &gap, dropped);

    json_t *sample = json_pack("{ss ss sb so* so*}", "type", "gap", "reason",
                               gap_reason_name(gap.reason), "lost", gap_is_loss(gap.reason),
                               "bytes", gap.bytes ? json_integer((json_int_t)gap.bytes) : NULL,
                               "samples", dropped ? json_integer(dropped) : NULL);
    if (gap.place.ip)
        json_object_update_new(sample, place_json(&gap.place, false));
    return sample;
}

static json_t *write_callchain(struct sample_writer *writer)
{
    struct place chain[8];
    size_t count = 1 + below(G_N_ELEMENTS(chain));
    bool rooted = below(2);
    json_t *frames = json_array();
    for (size_t i = 0; i < count; i++) {
        chain[i] = any_place();
        json_array_append_new(frames, place_json(&chain[i], false));
    }
    sample_add_callchain(writer, chain, count, rooted);
    return json_pack("{so sb}", "callchain", frames, "rooted", rooted);
}

static json_t *write_branches(struct sample_writer *writer)
{
    struct taken_branch ring[RING];
    size_t head = below(100), count = below(RING + 1);
    json_t *newest_first = json_array();
    for (size_t i = 0; i < count; i++, head++) {
        struct taken_branch branch = ring[head % RING] =
            (struct taken_branch){any_bits(), any_bits()};
        json_array_insert_new(
            newest_first, 0,
            json_pack("{so so}", "from", address_json(branch.from), "to", address_json(branch.to)));
    }
    sample_add_branches(writer, ring, RING - 1, head, count);
    return json_pack("{so}", "branches", newest_first);
}

static json_t *write_sample(struct sample_writer *writer)
{
    const struct name *capture = &names[below(NAMES)];
    const struct name *comm = below(4) ? &names[below(NAMES)] : NULL;
    struct thread thread = {.pid = any_id(), .tid = any_id()};
    int32_t cpu = any_id();
    int64_t time = below(4) ? (int64_t)(any_bits() >> 1) : NO_TIME;
    g_autoptr(GString) origin = g_string_new(NULL);
    sample_format_origin(origin, capture, cpu, &thread, comm);

    int kind = below(3);
    json_t *sample = kind == 0   ? write_branch(writer, origin, time)
                     : kind == 1 ? write_instruction(writer, origin, time)
                                 : write_gap(writer, origin, time);
    if (kind != 2 && below(2))
        json_object_update_new(sample, write_callchain(writer));
    if (kind != 2 && below(2))
        json_object_update_new(sample, write_branches(writer));
    sample_end(writer);
    json_object_update_new(sample,
                           json_pack("{ss so so so ss? so}", "capture", capture->text, "cpu",
                                     number_json(cpu, NO_ID), "pid", number_json(thread.pid, NO_ID),
                                     "tid", number_json(thread.tid, NO_ID), "comm",
                                     comm ? comm->text : NULL, "time", number_json(time, NO_TIME)));
    return sample;
}

static void test_against_jansson(void)
{
    g_autoptr(GRand) random = generator = g_rand_new_with_seed(1);
    g_autoptr(GStringChunk) storage = g_string_chunk_new(4096);
    make_names(storage);
    struct sample_writer writer = {.naming = &(struct naming){0}};
    for (unsigned round = 0; round < 300; round++) {
        json_t *samples = json_array();
        size_t count = 1 + below(8), size = 0, lines = 1;
        for (size_t i = 0; i < count; i++)
            json_array_append_new(samples, write_sample(&writer));
        json_auto_t *expected =
            json_pack("{sb s{so}}", "continues", true, "parameters", "samples", samples);

        g_autofree char *reply = sample_writer_take(&writer, &size);
        g_assert_cmpuint(size, ==, strlen(reply) + 1);
        json_auto_t *written = json_loads(reply, JSON_REJECT_DUPLICATES, NULL);
        if (!json_equal(written, expected))
            g_assert_cmpstr(reply, ==, json_dumps(expected, JSON_COMPACT));
        for (const char *at = reply; *at; at++)
            lines += *at == '\n';
        g_assert_cmpuint(lines, ==, count + 2); /* each sample has a line to itself */
    }
    g_assert_null(sample_writer_take(&writer, &(size_t){0}));
}

static void test_names_become_valid_text(void)
{
    g_autoptr(GStringChunk) storage = g_string_chunk_new(64);
    g_assert_cmpstr(name_make(storage, "größe \"x\"").text, ==, "größe \"x\"");
    g_assert_cmpstr(name_make(storage, "a\xffz").text, ==, "a\xef\xbf\xbdz");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/against-jansson", test_against_jansson);
    g_test_add_func("/names", test_names_become_valid_text);
    return g_test_run();
}
