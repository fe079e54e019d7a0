#include "daemon/render/sample_writer.h"

/* Writes a comma and a key, as in MEMBER(at, PERIOD). */
#define MEMBER(at, key) JSON_PUT(at, "," SAMPLE_MEMBER(SAMPLE_KEY_##key))

enum {
    /* The last four digits of a time are written for each sample, and the others are kept. */
    TIME_STEP = 10000,
};

/* As `earliest_time`, it suits no time. */
#define NO_TIME_DIGITS (UINT64_MAX - 2 * (uint64_t)TIME_STEP)

G_STATIC_ASSERT(4 * TEXT_PIECE <= JSON_FIXED_ROOM);

void sample_writer_init(struct sample_writer *writer, const struct naming *naming,
                        const struct name *capture, int64_t track)
{
    *writer = (struct sample_writer){
        .json.is_for_terminal = true,
        .code = {&writer->json, naming, &writer->cache},
        .capture = capture,
        .track = track,
        .origin_text.is_for_terminal = true,
    };
}

void sample_writer_clear(struct sample_writer *writer)
{
    json_writer_clear(&writer->json);
    json_writer_clear(&writer->origin_text);
    code_writer_clear(&writer->code);
    text_cache_clear(&writer->cache);
}

void sample_writer_begin_reply(struct sample_writer *writer)
{
    struct json_writer *json = &writer->json;
    writer->writes_lines = false;
    json_writer_advance(json, JSON_PUT(json_writer_reserve(json, 0), SAMPLE_BATCH_HEAD));
}

void sample_writer_begin_lines(struct sample_writer *writer, char *memory, size_t size)
{
    writer->writes_lines = true;
    writer->json.data = memory;
    writer->json.capacity = size;
    writer->json.is_borrowed = memory != NULL;
}

static bool keeps_origin(const struct sample_writer *writer, const struct record_origin *origin)
{
    return origin->thread == writer->origin.thread && origin->comm == writer->origin.comm &&
           origin->cpu == writer->origin.cpu;
}

static void set_origin(struct sample_writer *writer, const struct record_origin *origin)
{
    struct json_writer *text = &writer->origin_text;
    writer->origin = *origin;
    text->size = 0;
    char *at =
        json_writer_reserve(text, json_name_room(writer->capture) + json_name_room(origin->comm));
    at = json_put_name(MEMBER(at, CAPTURE), text, writer->capture);
    at = json_put_id(MEMBER(at, CPU), origin->cpu);
    at = json_put_id(MEMBER(at, PID), origin->thread->pid);
    at = json_put_id(MEMBER(at, TID), origin->thread->tid);
    at = json_put_name(MEMBER(at, COMM), text, origin->comm);
    json_writer_advance(text, MEMBER(at, TIME));
    writer->size_before_time = text->size;
}

/* A time that is short or unknown has no digits to keep. */
static void update_origin_text(struct sample_writer *writer, const struct record *record)
{
    if (!keeps_origin(writer, record->origin))
        set_origin(writer, record->origin);
    struct json_writer *text = &writer->origin_text;
    text->size = writer->size_before_time;
    char *at = json_writer_reserve(text, 0);
    writer->earliest_time = NO_TIME_DIGITS;
    if (record->time >= TIME_STEP) {
        uint64_t steps = (uint64_t)record->time / TIME_STEP;
        writer->earliest_time = steps * TIME_STEP;
        at = json_put_number(at, steps);
    }
    memset(at, 0, TEXT_PIECE);
    json_writer_advance(text, at);
}

/* Writes a sample as far as its time. Returns a cursor with `room` to spare. */
static inline __attribute__((always_inline)) char *begin_sample(struct sample_writer *writer,
                                                                const char *type,
                                                                const struct record *record,
                                                                size_t room)
{
    uint64_t time = (uint64_t)record->time;
    bool is_long = record->time >= TIME_STEP;
    bool keeps_time = G_LIKELY(is_long) ? time - writer->earliest_time < TIME_STEP
                                        : writer->earliest_time == NO_TIME_DIGITS;
    if (G_UNLIKELY(!keeps_time || !keeps_origin(writer, record->origin)))
        update_origin_text(writer, record);
    struct padded_text origin = {writer->origin_text.data, writer->origin_text.size};
    size_t rest = (uint32_t)(time - writer->earliest_time);

    char *at = json_writer_reserve(&writer->json, origin.size + room);
    at = JSON_PUT(at, "{" SAMPLE_MEMBER(SAMPLE_KEY_TYPE) "\"");
    at = JSON_PUT(json_put_bytes(at, type, strlen(type)), "\"");
    at = padded_text_put(at, origin);
    if (G_UNLIKELY(!is_long))
        return json_put_id(at, (int64_t)time);
    at = json_put_bytes(at, json_digit_pairs + 2 * (rest / 100), 2);
    return json_put_bytes(at, json_digit_pairs + 2 * (rest % 100), 2);
}

/* Writes a place at a cursor, after a comma. Returns a new cursor. */
static char *put_place(struct sample_writer *writer, char *at, const struct place *place)
{
    json_writer_advance(&writer->json, JSON_PUT(at, ","));
    code_writer_place(&writer->code, place);
    return json_writer_reserve(&writer->json, 0);
}

/* The same for a record's own place, with its details. */
static char *put_detailed_place(struct sample_writer *writer, char *at, const struct record *record)
{
    at = put_place(writer, at, record->place);
    if (G_LIKELY(!naming_wants_details(writer->code.naming)))
        return at;
    code_writer_details(&writer->code, record->place, record->type != RECORD_CALL);
    return json_writer_reserve(&writer->json, 0);
}

static char *put_flags(char *at, unsigned flags)
{
    /*
     * In the order of enum branch_record_flag. The texts have one size, which makes copying quick.
     */
    static const struct {
        char text[16];
        size_t size;
    } names[] = {
#define FLAG(name) {"\"" SAMPLE_FLAG_##name "\"", sizeof(SAMPLE_FLAG_##name) + 1}
        FLAG(CALL),      FLAG(RETURN), FLAG(CONDITIONAL), FLAG(INDIRECT),  FLAG(SYSCALL),
        FLAG(INTERRUPT), FLAG(ASYNC),  FLAG(TRACE_BEGIN), FLAG(TRACE_END),
#undef FLAG
    };
    at = JSON_PUT(MEMBER(at, FLAGS), "[");
    for (unsigned rest = flags; rest; rest &= rest - 1) {
        if (rest != flags)
            at = JSON_PUT(at, ",");
        memcpy(at, names[__builtin_ctz(rest)].text, sizeof names[0].text);
        at += names[__builtin_ctz(rest)].size;
    }
    return JSON_PUT(at, "]");
}

/* Each of these leaves its sample open, and returns the cursor. */

static __attribute__((noinline)) char *
write_new_branch(struct sample_writer *writer, const struct record *record, struct text_key key)
{
    struct json_writer *json = &writer->json;
    char *at = begin_sample(writer, SAMPLE_TYPE_BRANCH, record, 0);
    size_t start = (size_t)(at - json->data);
    json_writer_advance(json, JSON_PUT(put_detailed_place(writer, at, record), ","));
    code_writer_target(&writer->code, record->branch.target);
    at = put_flags(json_writer_reserve(json, 0), record->branch.flags);
    /* Details depend on more than the key holds. */
    if (!naming_wants_details(writer->code.naming))
        text_cache_add(&writer->cache, key, json->data + start, at);
    return at;
}

/* All that follows a branch's time is cached as one text. */
static inline char *write_branch(struct sample_writer *writer, const struct record *record)
{
    const struct place *from = record->place;
    const struct place *to = record->branch.target;
#define BRANCH_KEY                                                                                 \
    TEXT_KEY(((const uint64_t[]){from->ip, to->ip, (uintptr_t)from->dso, (uintptr_t)from->symbol,  \
                                 from->offset, (uintptr_t)to->dso, (uintptr_t)to->symbol,          \
                                 to->offset, record->branch.flags}))
    /* The key is spelt out twice, so that it need not be in memory for the search. */
    struct padded_text text = text_cache_find(&writer->cache, BRANCH_KEY);
    if (G_UNLIKELY(!text.bytes))
        return write_new_branch(writer, record, BRANCH_KEY);
#undef BRANCH_KEY
    return padded_text_put(begin_sample(writer, SAMPLE_TYPE_BRANCH, record, text.size), text);
}

static char *write_instruction(struct sample_writer *writer, const struct record *record)
{
    char *at = begin_sample(writer, SAMPLE_TYPE_INSTRUCTION, record, 0);
    return json_put_number(MEMBER(put_detailed_place(writer, at, record), PERIOD), record->period);
}

static char *write_call(struct sample_writer *writer, const struct record *record)
{
    const struct call_record *call = record->call;
    char *at = begin_sample(writer, SAMPLE_TYPE_CALL, record, 0);
    at = MEMBER(put_detailed_place(writer, at, record), SITE);
    at = call->site ? json_put_address(at, call->site) : JSON_PUT(at, "null");
    if (call->start != UINT64_MAX)
        at = json_put_address(MEMBER(at, START), call->start);
    at = json_put_number(MEMBER(at, DEPTH), call->depth);
    at = json_put_id(MEMBER(at, ENTRY_TIME), call->entry_time);
    at = json_put_id(MEMBER(at, EXIT_TIME), record->time);
    at = json_put_number(MEMBER(at, FIRST_INSTRUCTION), call->first_instruction);
    at = json_put_number(MEMBER(at, INSTRUCTIONS), call->instructions);
    at = json_put_number(MEMBER(at, TAKEN_BRANCHES), call->taken_branches);
    if (!record->is_timed)
        at = json_put_bool(MEMBER(at, TIMED), false);
    if (call->off_cpu > 0)
        at = json_put_number(MEMBER(at, OFF_CPU), call->off_cpu);
    at = json_put_bool(MEMBER(at, CALL_SEEN), call->call_seen);
    at = json_put_bool(MEMBER(at, RETURN_SEEN), call->return_seen);
    at = json_put_bool(MEMBER(at, JUMPED), call->jumped);
    at = json_put_bool(MEMBER(at, ENTRY_MEASURED), call->entry_measured);
    return json_put_bool(MEMBER(at, EXIT_MEASURED), call->exit_measured);
}

static char *write_wait(struct sample_writer *writer, const struct record *record)
{
    char *at = begin_sample(writer, SAMPLE_TYPE_WAIT, record, 0);
    at = json_put_id(MEMBER(at, ENTRY_TIME), record->time - (int64_t)record->off_cpu);
    return json_put_number(MEMBER(at, OFF_CPU), record->off_cpu);
}

static char *write_gap(struct sample_writer *writer, const struct record *record)
{
    const struct gap_record *gap = record->gap;
    const char *reason = gap_reason_name(gap->reason);
    char *at = begin_sample(writer, SAMPLE_TYPE_GAP, record, 0);
    at = json_put_bytes(JSON_PUT(MEMBER(at, REASON), "\""), reason, strlen(reason));
    at = json_put_bool(MEMBER(JSON_PUT(at, "\""), LOST), gap_is_loss(gap->reason));
    if (record->place->ip != 0)
        at = put_place(writer, at, record->place);
    if (gap->bytes != 0)
        at = json_put_number(MEMBER(at, BYTES), gap->bytes);
    if (gap->dropped != 0)
        at = json_put_number(MEMBER(at, SAMPLES), gap->dropped);
    return at;
}

/* An entry takes less time to write than to find in the cache. */
static void write_last_branches(struct json_writer *json, struct last_branches last)
{
    enum {
        ENTRY_ROOM = 64
    };
    char *at = JSON_PUT(MEMBER(json_writer_reserve(json, last.count * ENTRY_ROOM), BRANCHES), "[");
    for (size_t i = 0; i < last.count; i++) {
        struct taken_branch branch = last_branches_at(&last, i);
        at = json_put_hex(JSON_PUT(at, "{" SAMPLE_MEMBER(SAMPLE_KEY_FROM) "\"0x"), branch.from);
        at = json_put_hex(JSON_PUT(at, "\"," SAMPLE_MEMBER(SAMPLE_KEY_TO) "\"0x"), branch.to);
        at = JSON_PUT(at, "\"},");
    }
    json_writer_advance(json, JSON_PUT(last.count > 0 ? at - 1 : at, "]"));
}

/* Adds a record's callchain and last branches at a cursor. Returns a new cursor. */
static char *put_history(struct sample_writer *writer, const char *at, const struct record *record)
{
    json_writer_advance(&writer->json, at);
    if (record->callchain)
        code_writer_callchain(&writer->code, record->callchain, SIZE_MAX);
    if (record->last_branches)
        write_last_branches(&writer->json, *record->last_branches);
    return json_writer_reserve(&writer->json, 0);
}

void sample_writer_add(struct sample_writer *writer, const struct record *record)
{
    struct json_writer *json = &writer->json;
    char *at = NULL;
    switch (record->type) {
    case RECORD_BRANCH:
        at = write_branch(writer, record);
        break;
    case RECORD_INSTRUCTION:
        at = write_instruction(writer, record);
        break;
    case RECORD_CALL:
        at = write_call(writer, record);
        break;
    case RECORD_WAIT:
        at = write_wait(writer, record);
        break;
    default:
        at = write_gap(writer, record);
        break;
    }
    if (record->callchain || record->last_branches)
        at = put_history(writer, at, record);
    /* A gap for dropped samples has no track, as it may be of many merged threads. */
    if (writer->track != NO_ID && !(record->type == RECORD_GAP && record->gap->dropped > 0))
        at = json_put_id(MEMBER(at, TRACK), writer->track);
    json_writer_advance(json, writer->writes_lines ? JSON_PUT(at, "}\n")
                                                   : JSON_PUT(at, "}" SAMPLE_BATCH_SEPARATOR));
}

static void turn_lines_into_reply(struct sample_writer *writer)
{
    struct json_writer *json = &writer->json;
    struct json_writer lines = *json;
    *json = (struct json_writer){.is_for_terminal = true};
    json_writer_reserve(json, lines.size);
    sample_writer_begin_reply(writer);
    for (const char *line = lines.data, *end = line + lines.size; line < end;) {
        size_t size = (size_t)((const char *)memchr(line, '\n', (size_t)(end - line)) - line);
        char *at = json_put_bytes(json_writer_reserve(json, size), line, size);
        json_writer_advance(json, JSON_PUT(at, SAMPLE_BATCH_SEPARATOR));
        line += size + 1;
    }
    json_writer_clear(&lines);
}

char *sample_writer_take_reply(struct sample_writer *writer, size_t *size)
{
    struct json_writer *json = &writer->json;
    if (writer->writes_lines)
        turn_lines_into_reply(writer);
    json->size -= strlen(SAMPLE_BATCH_SEPARATOR);
    json_writer_advance(json, JSON_PUT(json_writer_reserve(json, 0), SAMPLE_BATCH_TAIL));
    return json_writer_take(json, size);
}

size_t sample_writer_end_lines(struct sample_writer *writer)
{
    size_t size = writer->json.size;
    json_writer_clear(&writer->json);
    return size;
}
