#include "daemon/render/slowest_calls.h"

#include "daemon/base/lock.h"
#include "daemon/render/sample_writer.h"

struct slow_call {
    /* Lower comes first, by each in turn, so that ties do not depend on timing. */
    int64_t order[5];
    struct json_writer text;
};

struct slowest_calls {
    size_t count;
    struct naming naming;
    size_t max_size;

    _Atomic int64_t shortest; /* that may yet be among them */
    _Atomic uint64_t untimed;
    struct mutex lock;
    GSequence *calls;
    size_t size; /* of their text */
};

struct slowest_sink {
    struct sink sink;
    struct slowest_calls *slowest;
    struct sample_writer writer;
    uint64_t untimed;
};

static void free_call(void *pointer)
{
    struct slow_call *call = pointer;
    json_writer_clear(&call->text);
    g_free(call);
}

struct slowest_calls *slowest_calls_new(size_t count, struct naming naming, size_t max_size)
{
    struct slowest_calls *slowest = g_new(struct slowest_calls, 1);
    *slowest = (struct slowest_calls){count, naming, max_size, .lock = MUTEX_OF(LOCK_CALL_SUMMARY),
                                      .calls = g_sequence_new(free_call)};
    return slowest;
}

void slowest_calls_free(struct slowest_calls *slowest)
{
    g_sequence_free(slowest->calls);
    g_free(slowest);
}

static int compare_calls(const void *one, const void *other, void *user_data G_GNUC_UNUSED)
{
    const struct slow_call *a = one;
    const struct slow_call *b = other;
    for (size_t i = 0; i < G_N_ELEMENTS(a->order); i++) {
        if (a->order[i] != b->order[i])
            return a->order[i] < b->order[i] ? -1 : 1;
    }
    return 0;
}

static GSequenceIter *last_of(const struct slowest_calls *slowest)
{
    return g_sequence_iter_prev(g_sequence_get_end_iter(slowest->calls));
}

static void add_call(struct slowest_calls *slowest, struct slow_call call)
{
    WITH_MUTEX(&slowest->lock);
    g_sequence_insert_sorted(slowest->calls, g_memdup2(&call, sizeof call), compare_calls, NULL);
    slowest->size += call.text.size;
    if (slowest->size > slowest->max_size) {
        slowest->shortest = INT64_MAX;
    } else if ((size_t)g_sequence_get_length(slowest->calls) > slowest->count) {
        slowest->size -= ((const struct slow_call *)g_sequence_get(last_of(slowest)))->text.size;
        g_sequence_remove(last_of(slowest));
        slowest->shortest = -((const struct slow_call *)g_sequence_get(last_of(slowest)))->order[0];
    }
}

static struct json_writer write_call(struct sample_writer *writer, const struct record *record)
{
    sample_writer_begin_lines(writer, NULL, 0);
    sample_writer_add(writer, record);
    struct json_writer text = writer->json;
    writer->json = (struct json_writer){.is_for_terminal = true};
    text.size--; /* its newline */
    text.data = g_realloc(text.data, text.capacity = text.size);
    return text;
}

static void put(struct sink *sink, const struct record *record)
{
    struct slowest_sink *self = (struct slowest_sink *)sink;
    self->untimed += record->type == RECORD_CALL && !record->is_timed;
    if (!record->callchain || !record->is_timed)
        return;
    int64_t duration = record->time - record->call->entry_time;
    struct slow_call call = {.order = {-duration, record->time, record->origin->thread->tid,
                                       record->origin->cpu, record->call->depth}};
    if (duration >= self->slowest->shortest) {
        call.text = write_call(&self->writer, record);
        add_call(self->slowest, call);
    }
    sink->shortest_with_chain = self->slowest->shortest;
}

struct sink *slowest_calls_open_sink(struct slowest_calls *slowest,
                                     const struct sink_request *request,
                                     const struct sink_setup *setup)
{
    struct slowest_sink *self = g_new(struct slowest_sink, 1);
    *self = (struct slowest_sink){{request, put, .shortest_with_chain = slowest->shortest},
                                  .slowest = slowest};
    sample_writer_init(&self->writer, &slowest->naming, setup->capture, (int64_t)setup->track);
    return &self->sink;
}

void slowest_calls_close_sink(struct sink *sink)
{
    g_autofree struct slowest_sink *self = (struct slowest_sink *)sink;
    self->slowest->untimed += self->untimed;
    sample_writer_clear(&self->writer);
}

static void move_call(void *call, void *json)
{
    json_writer_move(json, NULL, &((struct slow_call *)call)->text);
}

void slowest_calls_write(struct slowest_calls *slowest, struct json_writer *json)
{
    json_writer_begin_array(json, "slowest");
    g_sequence_foreach(slowest->calls, move_call, json);
    json_writer_end_array(json);
    json_writer_number(json, "untimed", (int64_t)slowest->untimed);
}
