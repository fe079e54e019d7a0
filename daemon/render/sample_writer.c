#include "daemon/render/sample_writer.h"

/* Writes a comma and a key, as in MEMBER(at, PERIOD). */
#define MEMBER(at, key) JSON_PUT(at, "," SAMPLE_MEMBER(SAMPLE_KEY_##key))

void sample_writer_init(struct sample_writer *writer, const struct naming *naming,
                        const struct name *capture, int64_t track)
{
    *writer = (struct sample_writer){
        .json.is_for_terminal = true,
        .code = {&writer->json, naming},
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
}

/* Writes a sample as far as its time. Returns a cursor with `room` to spare. */
static inline __attribute__((always_inline)) char *begin_sample(struct sample_writer *writer,
                                                                const char *type,
                                                                const struct record *record,
                                                                size_t room)
{
    const struct record_origin *origin = record->origin;
    if (G_UNLIKELY(origin->thread != writer->origin.thread || origin->comm != writer->origin.comm ||
                   origin->cpu != writer->origin.cpu))
        set_origin(writer, origin);
    char *at = json_writer_reserve(&writer->json, writer->origin_text.size + room);
    at = writer->json.size == 0 ? JSON_PUT(at, SAMPLE_BATCH_HEAD)
                                : JSON_PUT(at, SAMPLE_BATCH_SEPARATOR);
    at = JSON_PUT(at, "{" SAMPLE_MEMBER(SAMPLE_KEY_TYPE) "\"");
    at = JSON_PUT(json_put_bytes(at, type, strlen(type)), "\"");
    at = json_put_bytes(at, writer->origin_text.data, writer->origin_text.size);
    return json_put_id(at, record->time);
}

/* Writes a sample as far as its place and that place's details. Returns a cursor as above. */
static inline __attribute__((always_inline)) char *
begin_sample_at_place(struct sample_writer *writer, const char *type, const struct record *record,
                      size_t room)
{
    struct place_names names = code_writer_names(&writer->code, record->place);
    char *at = begin_sample(writer, type, record, code_writer_room(names) + room);
    at = code_writer_put_place(&writer->code, JSON_PUT(at, ","), record->place, names);
    json_writer_advance(&writer->json, at);
    if (G_UNLIKELY(naming_wants_details(writer->code.naming)))
        code_writer_details(&writer->code, record->place, record->type != RECORD_CALL);
    return json_writer_reserve(&writer->json, room);
}

static char *put_flags(char *at, unsigned flags)
{
    /* In the order of enum branch_record_flag. The texts have one size, which makes copying quick.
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

/* Each of these four leaves its sample open, and returns the cursor. */

static char *write_branch(struct sample_writer *writer, const struct record *record)
{
    const struct place *target = record->branch.target;
    struct place_names names = code_writer_names(&writer->code, target);
    char *at = begin_sample_at_place(writer, SAMPLE_TYPE_BRANCH, record, code_writer_room(names));
    at = code_writer_put_place_as(&writer->code, JSON_PUT(at, ","), target, names,
                                  PLACE_KEYS(SAMPLE_KEY_ADDR, SAMPLE_KEY_ADDR_SYM,
                                             SAMPLE_KEY_ADDR_SYMOFF, SAMPLE_KEY_ADDR_DSO));
    return put_flags(at, record->branch.flags);
}

static char *write_instruction(struct sample_writer *writer, const struct record *record)
{
    char *at = begin_sample_at_place(writer, SAMPLE_TYPE_INSTRUCTION, record, 0);
    return json_put_number(MEMBER(at, PERIOD), record->period);
}

static char *write_call(struct sample_writer *writer, const struct record *record)
{
    const struct call_record *call = record->call;
    char *at = MEMBER(begin_sample_at_place(writer, SAMPLE_TYPE_CALL, record, 0), SITE);
    at = call->site ? json_put_address(at, call->site) : JSON_PUT(at, "null");
    if (call->start != UINT64_MAX)
        at = json_put_address(MEMBER(at, START), call->start);
    at = json_put_number(MEMBER(at, DEPTH), call->depth);
    at = json_put_id(MEMBER(at, ENTRY_TIME), call->entry_time);
    at = json_put_id(MEMBER(at, EXIT_TIME), record->time);
    at = json_put_number(MEMBER(at, FIRST_INSTRUCTION), call->first_instruction);
    at = json_put_number(MEMBER(at, INSTRUCTIONS), call->instructions);
    at = json_put_number(MEMBER(at, TAKEN_BRANCHES), call->taken_branches);
    at = json_put_bool(MEMBER(at, CALL_SEEN), call->call_seen);
    at = json_put_bool(MEMBER(at, RETURN_SEEN), call->return_seen);
    at = json_put_bool(MEMBER(at, JUMPED), call->jumped);
    at = json_put_bool(MEMBER(at, ENTRY_MEASURED), call->entry_measured);
    return json_put_bool(MEMBER(at, EXIT_MEASURED), call->exit_measured);
}

static char *write_gap(struct sample_writer *writer, const struct record *record)
{
    const struct gap_record *gap = record->gap;
    const char *reason = gap_reason_name(gap->reason);
    struct place_names names = code_writer_names(&writer->code, record->place);
    char *at = begin_sample(writer, SAMPLE_TYPE_GAP, record, code_writer_room(names));
    at = json_put_bytes(JSON_PUT(MEMBER(at, REASON), "\""), reason, strlen(reason));
    at = json_put_bool(MEMBER(JSON_PUT(at, "\""), LOST), gap_is_loss(gap->reason));
    if (record->place->ip != 0)
        at = code_writer_put_place(&writer->code, JSON_PUT(at, ","), record->place, names);
    if (gap->bytes != 0)
        at = json_put_number(MEMBER(at, BYTES), gap->bytes);
    if (gap->dropped != 0)
        at = json_put_number(MEMBER(at, SAMPLES), gap->dropped);
    return at;
}

static void write_last_branches(struct json_writer *json, struct last_branches last)
{
    enum {
        ENTRY_ROOM = 64
    };
    char *at = JSON_PUT(MEMBER(json_writer_reserve(json, last.count * ENTRY_ROOM), BRANCHES), "[");
    for (size_t i = 0; i < last.count; i++) {
        struct taken_branch branch = last_branches_at(&last, i);
        if (i > 0)
            at = JSON_PUT(at, ",");
        at = json_put_address(JSON_PUT(at, "{" SAMPLE_MEMBER(SAMPLE_KEY_FROM)), branch.from);
        at = JSON_PUT(json_put_address(MEMBER(at, TO), branch.to), "}");
    }
    json_writer_advance(json, JSON_PUT(at, "]"));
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
    default:
        at = write_gap(writer, record);
        break;
    }
    json_writer_advance(json, at);
    if (record->callchain)
        code_writer_callchain(&writer->code, record->callchain, SIZE_MAX);
    if (record->last_branches)
        write_last_branches(json, *record->last_branches);
    at = json_writer_reserve(json, 0);
    /* A gap for dropped samples has no track, as it may be of many merged threads. */
    if (writer->track != NO_ID && !(record->type == RECORD_GAP && record->gap->dropped > 0))
        at = json_put_id(MEMBER(at, TRACK), writer->track);
    json_writer_advance(json, JSON_PUT(at, "}"));
}

char *sample_writer_take(struct sample_writer *writer, size_t *size)
{
    struct json_writer *json = &writer->json;
    if (json->size == 0)
        return NULL;
    json_writer_advance(json, JSON_PUT(json_writer_reserve(json, 0), SAMPLE_BATCH_TAIL));
    return json_writer_take(json, size);
}
