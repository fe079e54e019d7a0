#include "daemon/render/trigger_sink.h"

#include "daemon/base/arrays.h"
#include "daemon/render/json_writer.h"

enum {
    BATCH_SIZE = 64 << 10
};

struct trigger_sink {
    struct sink sink;
    struct subscriber *subscriber;
    struct triggers *triggers;
    struct sink_setup *setup;
    struct json_writer batch;
    uint64_t firings; /* in that */
    uint64_t all_firings;
};

static void clear_trigger(void *pointer)
{
    struct trigger *trigger = pointer;
    if (trigger->function)
        filter_clear(trigger->function);
    g_free(trigger->function);
    g_free(trigger->name);
}

void triggers_init(struct triggers *triggers, int64_t count)
{
    triggers->list = g_array_new(false, false, sizeof(struct trigger));
    g_array_set_clear_func(triggers->list, clear_trigger);
    triggers->firings_left = count ?: INT64_MAX;
}

void triggers_clear(struct triggers *triggers)
{
    g_array_unref(triggers->list);
    filter_clear(&triggers->code);
    filter_clear(&triggers->entered);
}

static void add_symbol(struct filter *filter, const char *symbol)
{
    if (!filter->symbols)
        filter->symbols = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_hash_table_add(filter->symbols, g_strdup(symbol));
}

void triggers_add(struct triggers *triggers, enum trigger_type type, const char *name,
                  const char *symbol, int64_t duration)
{
    struct trigger trigger = {type, g_strdup(name), symbol ? g_new0(struct filter, 1) : NULL,
                              duration};
    if (symbol)
        add_symbol(trigger.function, symbol);
    g_array_append_val(triggers->list, trigger);
}

static void add_function(struct filter *filter, const struct trigger *trigger)
{
    g_autoptr(GList) symbols = g_hash_table_get_keys(trigger->function->symbols);
    add_symbol(filter, symbols->data);
}

void triggers_make_request(struct triggers *triggers, struct sink_request *request)
{
    triggers->code.dsos = g_steal_pointer(&request->filter.dsos);
    triggers->code.symbols = g_steal_pointer(&request->filter.symbols);
    ARRAY_FOR_EACH(const struct trigger, trigger, triggers->list) {
        request->crashes |= trigger->type == TRIGGER_CRASH;
        if (trigger->type == TRIGGER_ENTER) {
            add_function(&triggers->entered, trigger);
            request->entries = &triggers->entered;
        } else if (trigger->type == TRIGGER_SLOW) {
            add_function(&request->filter, trigger);
            if (!request->calls || trigger->duration < request->shortest_call)
                request->shortest_call = trigger->duration + 1;
            request->calls = true;
        }
    }
}

static int64_t start_of(const struct record *record)
{
    return record->type == RECORD_CALL ? record->call->entry_time : record->time;
}

static bool fires(const struct trigger *trigger, const struct record *record)
{
    switch (trigger->type) {
    case TRIGGER_ENTER:
        /* A function may jump to a part of itself that has a symbol of its own. */
        return record->type == RECORD_ENTRY &&
               filter_takes_place(trigger->function, record->place) &&
               !(record->jumped_from && filter_takes_place(trigger->function, record->jumped_from));
    case TRIGGER_SLOW:
        return record->type == RECORD_CALL && start_of(record) != NO_TIME &&
               record->time - start_of(record) > trigger->duration &&
               filter_takes_place(trigger->function, record->place);
    case TRIGGER_CRASH:
        return record->type == RECORD_CRASH;
    default:
        return record->type == RECORD_GAP && gap_is_loss(record->gap->reason);
    }
}

static void write_clip(struct trigger_sink *self, const struct record *record)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *name = self->triggers->make_clip
                                ? self->triggers->make_clip(self->subscriber, self->setup->owner,
                                                            start_of(record), record->time, &error)
                                : NULL;
    json_writer_text(&self->batch, "clip", name);
    if (error)
        json_writer_text(&self->batch, "why_no_clip", error->message);
}

static void write_firing(struct trigger_sink *self, const struct trigger *trigger,
                         const struct record *record)
{
    struct json_writer *json = &self->batch;
    const struct place *place = record->place;
    json_writer_begin_object(json, NULL);
    json_writer_text(json, "trigger", trigger->name);
    json_writer_name(json, "capture", self->setup->capture);
    write_clip(self, record);
    json_writer_id(json, "cpu", record->origin->cpu);
    json_writer_id(json, "pid", record->origin->thread->pid);
    json_writer_id(json, "tid", record->origin->thread->tid);
    json_writer_name(json, "comm", record->origin->comm);
    json_writer_id(json, "time", record->time);
    json_writer_name(json, "sym",
                     place->symbol ? naming_symbol(&self->triggers->naming, place->symbol) : NULL);
    json_writer_name(json, "dso", place->dso ? &place->dso->path : NULL);
    if (record->type == RECORD_CALL) {
        json_writer_number(json, "duration", record->time - start_of(record));
        json_writer_number(json, "off_cpu", (int64_t)record->call->off_cpu);
        json_writer_bool(json, "measured", call_record_is_measured(record->call));
        json_writer_bool(json, "partial", call_record_is_partial(record->call));
    } else if (record->type == RECORD_GAP) {
        json_writer_text(json, "reason", gap_reason_name(record->gap->reason));
    }
    json_writer_end_object(json);
}

static void send_batch(struct trigger_sink *self)
{
    json_writer_end_array(&self->batch);
    json_writer_number(&self->batch, "missed", (int64_t)self->triggers->missed);
    json_writer_end_object(&self->batch);
    json_writer_end_object(&self->batch);
    struct batch_text text = {0};
    text.bytes = json_writer_take(&self->batch, &text.size);
    subscriber_send(self->subscriber, self->setup, text, self->firings, 0);
    self->firings = 0;
}

static bool is_waited_for(const struct trigger_sink *self)
{
    return subscriber_is_waited_for(self->subscriber, self->setup->live);
}

/* A firing is worth more than a sample, so none is dropped for the daemon's own load. */
static void fire(struct trigger_sink *self, const struct trigger *trigger,
                 const struct record *record)
{
    bool has_plenty = subscriber_has_plenty(self->subscriber);
    if (has_plenty && !is_waited_for(self)) {
        self->triggers->missed++;
        return;
    }
    uint64_t most = self->triggers->most_for_job;
    if ((most > 0 && ++self->all_firings > most) || self->triggers->firings_left-- <= 0)
        return;
    if (self->firings++ == 0) {
        json_writer_begin_object(&self->batch, NULL);
        json_writer_bool(&self->batch, "continues", true);
        json_writer_begin_object(&self->batch, "parameters");
        json_writer_begin_array(&self->batch, "firings");
    }
    write_firing(self, trigger, record);
    if (self->batch.size >= BATCH_SIZE)
        send_batch(self);
    self->sink.wants_pause = has_plenty;
}

static void put(struct sink *sink, const struct record *record)
{
    struct trigger_sink *self = (struct trigger_sink *)sink;
    const struct triggers *triggers = self->triggers;
    if (triggers->firings_left <= 0 ||
        (record->type != RECORD_GAP && !filter_takes_place(&triggers->code, record->place)))
        return;
    ARRAY_FOR_EACH(const struct trigger, trigger, triggers->list) {
        if (fires(trigger, record))
            fire(self, trigger, record);
    }
}

struct sink *trigger_sink_new(struct subscriber *subscriber, struct triggers *triggers,
                              struct sink_setup *setup)
{
    struct trigger_sink *self = g_new(struct trigger_sink, 1);
    *self = (struct trigger_sink){
        {&subscriber->request, .put = put}, subscriber, triggers, .setup = setup};
    return &self->sink;
}

void trigger_sink_finish(struct sink *sink)
{
    g_autofree struct trigger_sink *self = (struct trigger_sink *)sink;
    if (self->firings > 0)
        send_batch(self);
}
