/* Holds the direct sample writer against jansson, on random samples with awkward names. */
#include "daemon/render/sample_writer.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

enum {
    NAMES = 16,
    RING = 16,
    USUAL_PLACES = 4,
    MEMORY_SIZE = 64 << 10,
};

static GRand *generator;
static struct name names[NAMES];
static struct dso dsos[NAMES];
static struct symbol symbols[NAMES];
static struct thread threads[2];

/*
 * In some rounds the samples repeat themselves, or nearly do, so that the writer's caches matter.
 */
static bool repeats;
static struct place usual_places[USUAL_PLACES];
static int64_t now;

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

static int64_t any_time(void)
{
    return below(4) ? (int64_t)(any_bits() >> 1) : NO_TIME;
}

/* It mostly moves on a little, and so passes from one run of leading digits to the next. */
static int64_t next_time(void)
{
    static const int64_t starts[] = {NO_TIME, 0, 9000, 99000, INT64_MAX - 1000000};
    if (below(32) == 0)
        now = starts[below(G_N_ELEMENTS(starts))];
    else if (now < INT64_MAX - 1000)
        now += below(1200) - 200;
    return MAX(now, NO_TIME);
}

static struct place new_place(void)
{
    return (struct place){
        .ip = any_bits(),
        .dso = below(4) ? &dsos[below(NAMES)] : NULL,
        .symbol = below(4) ? &symbols[below(NAMES)] : NULL,
        .offset = (uint32_t)any_bits(),
    };
}

static struct place any_place(void)
{
    struct place fresh = new_place();
    if (!repeats)
        return fresh;
    struct place place = usual_places[below(USUAL_PLACES)];
    int changed = below(32);
    return (struct place){
        .ip = changed == 0 ? fresh.ip : place.ip,
        .dso = changed == 1 ? fresh.dso : place.dso,
        .symbol = changed == 2 ? fresh.symbol : place.symbol,
        .offset = changed == 3 ? fresh.offset : place.offset,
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

/* A record, with room for all that it can point to. */
struct parts {
    struct record record;
    struct place place;
    struct place target;
    struct call_record call;
    struct gap_record gap;
    struct place frames[8];
    struct callchain chain;
    struct taken_branch ring[RING];
    struct last_branches last;
};

/* Each of these makes a random part of a record, and returns what jansson makes of the same. */

static json_t *make_branch(struct parts *parts)
{
    static const char *const flag_names[] = {"call",     "return",      "conditional",
                                             "indirect", "syscall",     "interrupt",
                                             "async",    "trace_begin", "trace_end"};
    parts->target = any_place();
    unsigned flags = (unsigned)any_bits() % (repeats ? 2 : 1 << G_N_ELEMENTS(flag_names));
    parts->record.type = RECORD_BRANCH;
    parts->record.branch = (struct branch_record){&parts->target, flags};

    json_t *sample = json_pack("{ss s[]}", "type", "branch", "flags");
    for (unsigned bit = 0; bit < G_N_ELEMENTS(flag_names); bit++) {
        if (flags >> bit & 1)
            json_array_append_new(json_object_get(sample, "flags"), json_string(flag_names[bit]));
    }
    json_object_update_new(sample, place_json(&parts->place, false));
    json_object_update_new(sample, place_json(&parts->target, true));
    return sample;
}

static json_t *make_instruction(struct parts *parts)
{

    json_int_t period = (json_int_t)(any_bits() >> 1);
    parts->record.type = RECORD_INSTRUCTION;
    parts->record.period = period;

    json_t *sample = json_pack("{ss sI}", "type", "instruction", "period", period);
    json_object_update_new(sample, place_json(&parts->place, false));
    return sample;
}

static json_t *make_call(struct parts *parts)
{
    const struct call_record *call = parts->record.call = &parts->call;
    parts->record.type = RECORD_CALL;
    parts->call = (struct call_record){any_bits(),
                                       below(2) ? any_bits() >> 1 : UINT64_MAX,
                                       (uint32_t)any_bits(),
                                       any_time(),
                                       any_bits() >> 1,
                                       any_bits() >> 1,
                                       any_bits() >> 1,
                                       below(2) ? any_bits() >> 1 : 0,
                                       below(2),
                                       below(2),
                                       below(2),
                                       below(2),
                                       below(2)};

    json_t *sample = json_pack(
        "{ss so so* sI so so sI sI sI sb sb sb sb sb}", "type", "call", "site",
        call->site ? address_json(call->site) : json_null(), "start",
        call->start == UINT64_MAX ? NULL : address_json(call->start), "depth",
        (json_int_t)call->depth, "entry_time", number_json(call->entry_time, NO_TIME), "exit_time",
        number_json(parts->record.time, NO_TIME), "first_instruction",
        (json_int_t)call->first_instruction, "instructions", (json_int_t)call->instructions,
        "taken_branches", (json_int_t)call->taken_branches, "call_seen", call->call_seen,
        "return_seen", call->return_seen, "jumped", call->jumped, "entry_measured",
        call->entry_measured, "exit_measured", call->exit_measured);
    parts->record.is_timed = below(2);
    if (!parts->record.is_timed)
        json_object_set_new(sample, "timed", json_false());
    if (call->off_cpu > 0)
        json_object_set_new(sample, "off_cpu", json_integer((json_int_t)call->off_cpu));
    json_object_update_new(sample, place_json(&parts->place, false));
    return sample;
}

static json_t *make_wait(struct parts *parts)
{
    struct record *record = &parts->record;
    record->type = RECORD_WAIT;
    record->time = MAX(record->time, 1);
    record->off_cpu = 1 + any_bits() % (uint64_t)record->time;
    return json_pack("{ss sI sI}", "type", "wait", "entry_time",
                     (json_int_t)record->time - (json_int_t)record->off_cpu, "off_cpu",
                     (json_int_t)record->off_cpu);
}

static json_t *make_gap(struct parts *parts)
{
    struct gap_record gap = parts->gap =
        (struct gap_record){below(GAP_REASON_COUNT), any_bits() >> 1, any_bits() >> 1};
    parts->record.type = RECORD_GAP;
    parts->record.gap = &parts->gap;

    json_t *sample = json_pack(
        "{ss ss sb so* so*}", "type", "gap", "reason", gap_reason_name(gap.reason), "lost",
        gap_is_loss(gap.reason), "bytes", gap.bytes ? json_integer((json_int_t)gap.bytes) : NULL,
        "samples", gap.dropped ? json_integer((json_int_t)gap.dropped) : NULL);
    if (parts->place.ip)
        json_object_update_new(sample, place_json(&parts->place, false));
    return sample;
}

static json_t *make_callchain(struct parts *parts)
{
    struct place *chain = parts->frames;
    uint32_t count = 1 + below(G_N_ELEMENTS(parts->frames));
    bool rooted = below(2);
    json_t *frames = json_array();
    for (size_t i = 0; i < count; i++) {
        chain[i] = any_place();
        json_array_append_new(frames, place_json(&chain[i], false));
    }
    parts->chain = (struct callchain){chain, count, rooted};
    parts->record.callchain = &parts->chain;
    return json_pack("{so sb}", "callchain", frames, "rooted", rooted);
}

static json_t *make_branches(struct parts *parts)
{
    struct taken_branch *ring = parts->ring;
    size_t head = below(100), count = below(RING + 1);
    json_t *newest_first = json_array();
    for (size_t i = 0; i < count; i++, head++) {
        struct taken_branch branch = ring[head % RING] =
            (struct taken_branch){any_place().ip, any_place().ip};
        json_array_insert_new(
            newest_first, 0,
            json_pack("{so so}", "from", address_json(branch.from), "to", address_json(branch.to)));
    }
    parts->last = (struct last_branches){ring, RING - 1, head, count};
    parts->record.last_branches = &parts->last;
    return json_pack("{so}", "branches", newest_first);
}

static json_t *write_sample(struct sample_writer *writer, const struct name *capture, int64_t track)
{
    static json_t *(*const makers[])(struct parts *) = {make_branch, make_instruction, make_call,
                                                        make_wait, make_gap};
    /* Each part of the origin stays the same about half the time, as the writer keeps its text. */
    struct record_origin origin = {&threads[below(2)], below(2) ? &names[below(NAMES)] : NULL,
                                   below(2) ? any_id() : 0};
    if (repeats && below(16) > 0)
        origin = (struct record_origin){&threads[0], &names[1], 0};
    struct parts parts = {.record = {.time = repeats ? next_time() : any_time(),
                                     .origin = &origin,
                                     .place = &parts.place},
                          .place = any_place()};
    json_t *sample = makers[below(G_N_ELEMENTS(makers))](&parts);
    enum record_type type = parts.record.type;
    if ((type == RECORD_BRANCH || type == RECORD_INSTRUCTION) && below(2))
        json_object_update_new(sample, make_callchain(&parts));
    if ((type == RECORD_BRANCH || type == RECORD_INSTRUCTION) && below(2))
        json_object_update_new(sample, make_branches(&parts));
    sample_writer_add(writer, &parts.record);

    if (track != NO_ID && parts.gap.dropped == 0)
        json_object_set_new(sample, "track", json_integer(track));
    json_object_update_new(sample, json_pack("{ss so so so ss? so}", "capture", capture->text,
                                             "cpu", number_json(origin.cpu, NO_ID), "pid",
                                             number_json(origin.thread->pid, NO_ID), "tid",
                                             number_json(origin.thread->tid, NO_ID), "comm",
                                             origin.comm ? origin.comm->text : NULL, "time",
                                             number_json(parts.record.time, NO_TIME)));
    return sample;
}

static void check_reply(struct sample_writer *writer, json_t *samples)
{
    json_auto_t *expected =
        json_pack("{sb s{sO}}", "continues", true, "parameters", "samples", samples);
    size_t size = 0, lines = 1;
    g_autofree char *reply = sample_writer_take_reply(writer, &size);
    g_assert_cmpuint(size, ==, strlen(reply) + 1);
    json_auto_t *written = json_loads(reply, JSON_REJECT_DUPLICATES, NULL);
    if (!json_equal(written, expected))
        g_assert_cmpstr(reply, ==, json_dumps(expected, JSON_COMPACT));
    for (const char *at = reply; *at; at++)
        lines += *at == '\n';
    g_assert_cmpuint(lines, ==, json_array_size(samples) + 2); /* each has a line to itself */
}

static void check_lines(struct sample_writer *writer, const char *memory, const json_t *samples)
{
    const char *end = memory + sample_writer_end_lines(writer);
    for (size_t i = 0; i < json_array_size(samples); i++) {
        const char *newline = memchr(memory, '\n', end - memory);
        g_assert_nonnull(newline);
        json_auto_t *written = json_loadb(memory, newline - memory, JSON_REJECT_DUPLICATES, NULL);
        g_assert_true(json_equal(written, json_array_get(samples, i)));
        memory = newline + 1;
    }
    g_assert_true(memory == end);
}

/* A reply; or lines, which stay lines, become a reply, or outgrow their memory. */
static void check_batch(struct sample_writer *writer, const struct name *capture, int64_t track)
{
    size_t size = below(2) ? MEMORY_SIZE : (size_t)below(MEMORY_SIZE / 16) + 1;
    g_autofree char *memory = below(2) ? g_malloc(size) : NULL;
    if (memory)
        sample_writer_begin_lines(writer, memory, size);
    else
        sample_writer_begin_reply(writer);
    json_auto_t *samples = json_array();
    for (int left = 1 + below(8); left > 0; left--)
        json_array_append_new(samples, write_sample(writer, capture, track));
    if (memory && writer->json.data == memory && below(2))
        check_lines(writer, memory, samples);
    else
        check_reply(writer, samples);
}

static void test_against_jansson(void)
{
    g_autoptr(GRand) random = generator = g_rand_new_with_seed(1);
    g_autoptr(GStringChunk) storage = g_string_chunk_new(4096);
    make_names(storage);
    for (unsigned round = 0; round < 300; round++) {
        for (size_t i = 0; i < G_N_ELEMENTS(threads); i++)
            threads[i] = (struct thread){.pid = any_id(), .tid = any_id()};
        for (size_t i = 0; i < USUAL_PLACES; i++)
            usual_places[i] = new_place();
        repeats = round % 50 == 0;
        const struct name *capture = &names[below(NAMES)];
        int64_t track = any_id();
        const struct naming naming = {0};
        struct sample_writer writer;
        sample_writer_init(&writer, &naming, capture, track);
        for (int left = repeats ? 200 : 1; left > 0; left--)
            check_batch(&writer, capture, track);
        sample_writer_clear(&writer);
    }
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
