#include "daemon/replay/samples/sample_writer.h"

#include <string.h>

/* Enough for the keys, numbers and flags that any one call below writes around its names. */
enum {
    FIXED_ROOM = 512,
    FIRST_CAPACITY = 4096
};

#define PUT(at, literal) put_bytes(at, literal, sizeof(literal) - 1)

static inline char *put_bytes(char *at, const char *bytes, size_t size)
{
    memcpy(at, bytes, size);
    return at + size;
}

static inline char *put_number(char *at, uint64_t value)
{
    char digits[40]; /* twice the longest, so that the copy can have a fixed size */
    char *first = digits + 20;
    while (value >= 100) {
        unsigned pair = (unsigned)(value % 100);
        value /= 100;
        *--first = (char)('0' + pair % 10);
        *--first = (char)('0' + pair / 10);
    }
    *--first = (char)('0' + value % 10);
    if (value >= 10)
        *--first = (char)('0' + value / 10);
    memcpy(at, first, 20);
    return at + (digits + 20 - first);
}

static inline char *put_time(char *at, int64_t time)
{
    return time == NO_TIME ? PUT(at, "null") : put_number(at, (uint64_t)time);
}

static inline char *put_bool(char *at, bool value)
{
    return value ? PUT(at, "true") : PUT(at, "false");
}

/* Eight hexadecimal digits, as they lie in memory. */
static inline uint64_t hex_digits(uint32_t value)
{
    uint64_t nibbles = value;
    nibbles = (nibbles | nibbles << 16) & 0x0000ffff0000ffff;
    nibbles = (nibbles | nibbles << 8) & 0x00ff00ff00ff00ff;
    nibbles = (nibbles | nibbles << 4) & 0x0f0f0f0f0f0f0f0f;
    uint64_t letters = (nibbles + 0x0606060606060606) >> 4 & 0x0101010101010101;
    return GUINT64_TO_BE(nibbles + 0x3030303030303030 + letters * ('a' - '9' - 1));
}

static inline char *put_address(char *at, uint64_t address)
{
    unsigned leading_zeros = (unsigned)__builtin_clzll(address | 1) / 4;
    address <<= 4 * leading_zeros;
    uint64_t digits[] = {hex_digits((uint32_t)(address >> 32)), hex_digits((uint32_t)address)};
    at = PUT(at, "\"0x");
    memcpy(at, digits, sizeof digits);
    at += sizeof digits - leading_zeros;
    return PUT(at, "\"");
}

static inline char *put_name(char *at, const struct name *name)
{
    if (!name)
        return PUT(at, "null");
    at = PUT(at, "\"");
    at = put_bytes(at, name->json, name->json_length);
    return PUT(at, "\"");
}

static inline size_t names_size(const struct naming *naming, const struct place *place)
{
    return (place->dso ? place->dso->path.json_length : 0) +
           (place->symbol ? naming_symbol(naming, place->symbol)->json_length : 0);
}

/* The keys are those of the symbol, its offset and the dso, each with its comma and colon. */
static inline __attribute__((always_inline)) char *
put_place_as(char *at, const struct naming *naming, const struct place *place, const char *sym,
             const char *symoff, const char *dso)
{
    at = put_address(at, place->ip);
    at = put_bytes(at, sym, strlen(sym));
    at = put_name(at, place->symbol ? naming_symbol(naming, place->symbol) : NULL);
    at = put_bytes(at, symoff, strlen(symoff));
    at = place->symbol ? put_number(at, place_symoff(place)) : PUT(at, "null");
    at = put_bytes(at, dso, strlen(dso));
    return put_name(at, place->dso ? &place->dso->path : NULL);
}

static char *put_place(char *at, const struct naming *naming, const struct place *place)
{
    return put_place_as(PUT(at, "\"ip\":"), naming, place,
                        ",\"sym\":", ",\"symoff\":", ",\"dso\":");
}

static char *put_flags(char *at, unsigned flags)
{
    static const struct {
        char text[16];
        size_t size;
    } names[] = {
#define FLAG_NAME(name) {"\"" name "\",", sizeof(name) + 2}
        FLAG_NAME("call"),     FLAG_NAME("return"),      FLAG_NAME("conditional"),
        FLAG_NAME("indirect"), FLAG_NAME("syscall"),     FLAG_NAME("interrupt"),
        FLAG_NAME("async"),    FLAG_NAME("trace_begin"), FLAG_NAME("trace_end"),
#undef FLAG_NAME
    };
    at = PUT(at, ",\"flags\":[");
    for (unsigned rest = flags; rest; rest &= rest - 1) {
        memcpy(at, names[__builtin_ctz(rest)].text, sizeof names[0].text);
        at += names[__builtin_ctz(rest)].size;
    }
    return PUT(at - (flags != 0), "]");
}

/* Returns where to write. Say how far with advance(). */
static inline char *reserve(struct sample_writer *writer, size_t variable_room)
{
    size_t needed = writer->size + FIXED_ROOM + variable_room;
    if (G_UNLIKELY(needed > writer->capacity)) {
        writer->capacity = MAX(needed, MAX(8 * writer->size, FIRST_CAPACITY));
        writer->data = g_realloc(writer->data, writer->capacity);
    }
    return writer->data + writer->size;
}

static inline void advance(struct sample_writer *writer, const char *to)
{
    writer->size = (size_t)(to - writer->data);
}

static inline __attribute__((always_inline)) char *begin(struct sample_writer *writer,
                                                         const char *type, const GString *origin,
                                                         int64_t time, size_t variable_room)
{
    char *at = reserve(writer, origin->len + variable_room);
    if (writer->size == 0)
        at = PUT(at, "{\"continues\":true,\"parameters\":{\"samples\":[");
    else
        at = PUT(at, ",");
    at = PUT(at, "\n{\"type\":\"");
    at = put_bytes(at, type, strlen(type));
    at = put_bytes(at, origin->str, origin->len);
    return PUT(put_time(at, time), ",");
}

/* Returns where to go on writing, as reserve() does. */
static inline char *add_details(struct sample_writer *writer, const struct place *place,
                                bool is_sampled, size_t variable_room)
{
    if (G_UNLIKELY(naming_wants_details(writer->naming))) {
        g_autoptr(GString) text = g_string_new(NULL);
        struct code_point point = place_code_point(place, is_sampled);
        naming_append_details(writer->naming, &point, text);
        advance(writer, put_bytes(reserve(writer, text->len), text->str, text->len));
    }
    return reserve(writer, variable_room);
}

static void append_id(GString *origin, const char *key, int32_t id)
{
    char text[24];
    char *end = id == NO_ID ? PUT(text, "null") : put_number(text, (uint64_t)id);
    g_string_append(origin, key);
    g_string_append_len(origin, text, end - text);
}

void sample_format_origin(GString *origin, const struct name *capture, int32_t cpu,
                          const struct thread *thread, const struct name *comm)
{
    g_string_assign(origin, "\",\"capture\":\"");
    g_string_append(origin, capture->json);
    append_id(origin, "\",\"cpu\":", cpu);
    append_id(origin, ",\"pid\":", thread->pid);
    append_id(origin, ",\"tid\":", thread->tid);
    g_string_append(origin, comm ? ",\"comm\":\"" : ",\"comm\":null");
    g_string_append(origin, comm ? comm->json : "");
    g_string_append(origin, comm ? "\",\"time\":" : ",\"time\":");
}

void sample_begin_branch(struct sample_writer *writer, const GString *origin, int64_t time,
                         const struct place *from, const struct place *to, unsigned flags)
{
    char *at = begin(writer, "branch", origin, time,
                     names_size(writer->naming, from) + names_size(writer->naming, to));
    advance(writer, put_place(at, writer->naming, from));
    at = add_details(writer, from, true, names_size(writer->naming, to));
    at = put_place_as(PUT(at, ",\"addr\":"), writer->naming, to,
                      ",\"addr_sym\":", ",\"addr_symoff\":", ",\"addr_dso\":");
    advance(writer, put_flags(at, flags));
}

void sample_begin_instruction(struct sample_writer *writer, const GString *origin, int64_t time,
                              const struct place *place, uint64_t period)
{
    char *at = begin(writer, "instruction", origin, time, names_size(writer->naming, place));
    advance(writer, put_place(at, writer->naming, place));
    at = add_details(writer, place, true, 0);
    advance(writer, put_number(PUT(at, ",\"period\":"), period));
}

void sample_begin_call(struct sample_writer *writer, const GString *origin, int64_t time,
                       const struct call_record *record)
{
    char *at = begin(writer, "call", origin, time, names_size(writer->naming, &record->place));
    advance(writer, put_place(at, writer->naming, &record->place));
    at = PUT(add_details(writer, &record->place, false, 0), ",\"site\":");
    at = record->site ? put_address(at, record->site) : PUT(at, "null");
    if (record->start != UINT64_MAX)
        at = put_address(PUT(at, ",\"start\":"), record->start);
    at = put_number(PUT(at, ",\"depth\":"), record->depth);
    at = put_time(PUT(at, ",\"entry_time\":"), record->entry_time);
    at = put_time(PUT(at, ",\"exit_time\":"), time);
    at = put_number(PUT(at, ",\"first_instruction\":"), record->first_instruction);
    at = put_number(PUT(at, ",\"instructions\":"), record->instructions);
    at = put_number(PUT(at, ",\"taken_branches\":"), record->taken_branches);
    at = put_bool(PUT(at, ",\"call_seen\":"), record->call_seen);
    at = put_bool(PUT(at, ",\"return_seen\":"), record->return_seen);
    at = put_bool(PUT(at, ",\"jumped\":"), record->jumped);
    at = put_bool(PUT(at, ",\"entry_measured\":"), record->entry_measured);
    advance(writer, put_bool(PUT(at, ",\"exit_measured\":"), record->exit_measured));
}

void sample_begin_gap(struct sample_writer *writer, const GString *origin, int64_t time,
                      const struct flow_gap *gap, uint64_t dropped_samples)
{
    const char *reason = gap_reason_name(gap->reason);
    char *at = begin(writer, "gap", origin, time, names_size(writer->naming, &gap->place));
    at = put_bytes(PUT(at, "\"reason\":\""), reason, strlen(reason));
    at = gap_is_loss(gap->reason) ? PUT(at, "\",\"lost\":true") : PUT(at, "\",\"lost\":false");
    if (gap->place.ip != 0)
        at = put_place(PUT(at, ","), writer->naming, &gap->place);
    if (gap->bytes != 0)
        at = put_number(PUT(at, ",\"bytes\":"), gap->bytes);
    if (dropped_samples != 0)
        at = put_number(PUT(at, ",\"samples\":"), dropped_samples);
    advance(writer, at);
}

void sample_add_track(struct sample_writer *writer, uint64_t track)
{
    advance(writer, put_number(PUT(reserve(writer, 0), ",\"track\":"), track));
}

void sample_add_callchain(struct sample_writer *writer, const struct place *chain, size_t count,
                          bool rooted)
{
    advance(writer, PUT(reserve(writer, 0), ",\"callchain\":["));
    for (size_t i = 0; i < count; i++) {
        char *at = reserve(writer, names_size(writer->naming, &chain[i]));
        at = i == 0 ? PUT(at, "{") : PUT(at, ",{");
        advance(writer, put_place(at, writer->naming, &chain[i]));
        advance(writer, PUT(add_details(writer, &chain[i], false, 0), "}"));
    }
    char *at = reserve(writer, 0);
    advance(writer, rooted ? PUT(at, "],\"rooted\":true") : PUT(at, "],\"rooted\":false"));
}

void sample_add_branches(struct sample_writer *writer, const struct taken_branch *ring, size_t mask,
                         size_t head, size_t count)
{
    enum {
        ENTRY_ROOM = 64
    };
    char *at = PUT(reserve(writer, count * ENTRY_ROOM), ",\"branches\":[");
    for (size_t age = 1; age <= count; age++) {
        const struct taken_branch *branch = &ring[(head - age) & mask];
        at = put_address(PUT(at, "{\"from\":"), branch->from);
        at = put_address(PUT(at, ",\"to\":"), branch->to);
        at = PUT(at, "},");
    }
    advance(writer, PUT(at - (count != 0), "]"));
}

void sample_end(struct sample_writer *writer)
{
    advance(writer, PUT(reserve(writer, 0), "}"));
}

char *sample_writer_take(struct sample_writer *writer, size_t *size)
{
    if (writer->size == 0)
        return NULL;
    advance(writer, PUT(reserve(writer, 0), "\n]}}\0"));
    *size = writer->size;
    char *reply = g_realloc(writer->data, writer->size); /* it may wait a long time */
    *writer = (struct sample_writer){.naming = writer->naming};
    return reply;
}
