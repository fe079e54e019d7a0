#include "daemon/render/sample_sink.h"

#include "daemon/render/sample_writer.h"

enum {
    /* Large enough to keep system calls rare, small enough to stay in the cache. */
    REPLY_BATCH_SIZE = 192 << 10,
    /* Few samples are too long for the room that this leaves. */
    SHARED_BATCH_SIZE = SHARED_SLOT_SIZE - (32 << 10),
    /* Copying a smaller batch costs less than waking the event loop for its receipt. */
    MIN_SHARED_BATCH_SIZE = 32 << 10,
};

struct sample_sink {
    struct sink sink;
    struct subscriber *subscriber;
    struct shared_slots *slots;
    struct sink_setup *setup;
    struct sample_writer writer;

    /* These are about the batch that is being written. */
    size_t full_size; /* 0 if none is */
    char *slot;       /* or NULL */
    uint64_t samples;
    uint64_t reported_drops; /* the sum over its gaps */
};

static void begin_batch(struct sample_sink *self)
{
    self->slot = self->slots ? shared_slots_take(self->slots) : NULL;
    self->full_size = self->slot ? SHARED_BATCH_SIZE : REPLY_BATCH_SIZE;
    if (self->slot)
        sample_writer_begin_lines(&self->writer, self->slot, SHARED_SLOT_SIZE);
    else
        sample_writer_begin_reply(&self->writer);
}

/* The reply that says where in the shared memory the batch is. */
static char *describe_shared_batch(const struct sample_sink *self, size_t lines_size, size_t *size)
{
    struct json_writer json = {0};
    json_writer_begin_object(&json, NULL);
    json_writer_bool(&json, "continues", true);
    json_writer_begin_object(&json, "parameters");
    json_writer_begin_array(&json, SAMPLE_BATCH_KEY);
    json_writer_end_array(&json);
    json_writer_begin_object(&json, SHARED_BATCH_KEY);
    json_writer_number(&json, SHARED_BATCH_KEY_OFFSET,
                       (int64_t)shared_slots_offset(self->slots, self->slot));
    json_writer_number(&json, SHARED_BATCH_KEY_SIZE, (int64_t)lines_size);
    json_writer_number(&json, SHARED_BATCH_KEY_DROPPED, (int64_t)self->reported_drops);
    json_writer_end_object(&json);
    json_writer_end_object(&json);
    json_writer_end_object(&json);
    return json_writer_take(&json, size);
}

static struct batch_text take_batch(struct sample_sink *self)
{
    struct batch_text text = {0};
    const struct json_writer *lines = &self->writer.json;
    if (self->slot && lines->data == self->slot && lines->size >= MIN_SHARED_BATCH_SIZE) {
        text.slot = self->slot;
        text.shared_size = sample_writer_end_lines(&self->writer);
        text.bytes = describe_shared_batch(self, text.shared_size, &text.size);
        return text;
    }
    text.bytes = sample_writer_take_reply(&self->writer, &text.size);
    if (self->slot)
        shared_slots_put_back(self->slots, self->slot);
    return text;
}

static void send_batch(struct sample_sink *self)
{
    struct batch_text text = self->full_size > 0 ? take_batch(self) : (struct batch_text){0};
    subscriber_send(self->subscriber, self->setup, text, self->samples, self->sink.dropped);
    self->full_size = self->samples = self->reported_drops = self->sink.dropped = 0;
}

static void put(struct sink *sink, const struct record *record)
{
    struct sample_sink *self = (struct sample_sink *)sink;
    if (G_UNLIKELY(self->full_size == 0))
        begin_batch(self);
    sample_writer_add(&self->writer, record);
    /* A gap that reports dropped samples is not counted as a sample, as those already were. */
    if (G_UNLIKELY(record->type == RECORD_GAP) && record->gap->dropped > 0) {
        self->reported_drops += record->gap->dropped;
        return;
    }
    self->samples++;
    if (G_UNLIKELY(self->writer.json.size >= self->full_size)) {
        send_batch(self);
        subscriber_pace(self->subscriber, self->setup, sink);
    }
}

struct sink *sample_sink_new(struct subscriber *subscriber, const struct naming *naming,
                             struct shared_slots *slots, struct sink_setup *setup)
{
    struct sample_sink *self = g_new0(struct sample_sink, 1);
    self->sink = (struct sink){.request = &subscriber->request, .put = put};
    self->subscriber = subscriber;
    self->slots = slots;
    self->setup = setup;
    sample_writer_init(&self->writer, naming, setup->capture,
                       subscriber->request.calls ? (int64_t)setup->track : NO_ID);
    subscriber_pace(subscriber, setup, &self->sink);
    return &self->sink;
}

void sample_sink_finish(struct sink *sink)
{
    struct sample_sink *self = (struct sample_sink *)sink;
    send_batch(self);
    sample_writer_clear(&self->writer);
    g_free(self);
}
