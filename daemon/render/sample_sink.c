#include "daemon/render/sample_sink.h"

#include "daemon/render/sample_writer.h"

enum {
    /* Large enough to keep system calls rare, small enough to stay in the cache. */
    BATCH_SIZE = 192 * 1024,
};

struct sample_sink {
    struct sink sink;
    struct subscriber *subscriber;
    struct sink_setup *setup;
    struct sample_writer writer;
    uint64_t samples; /* in the writer */
};

static void send_batch(struct sample_sink *self)
{
    size_t size = 0;
    char *text = sample_writer_take(&self->writer, &size);
    subscriber_send(self->subscriber, self->setup, text, size, self->samples, self->sink.dropped);
    self->samples = self->sink.dropped = 0;
}

static void put(struct sink *sink, const struct record *record)
{
    struct sample_sink *self = (struct sample_sink *)sink;
    sample_writer_add(&self->writer, record);
    /* A gap that reports dropped samples is not counted as a sample, as those already were. */
    if (record->type == RECORD_GAP && record->gap->dropped > 0)
        return;
    self->samples++;
    if (self->writer.json.size >= BATCH_SIZE) {
        send_batch(self);
        subscriber_pace(self->subscriber, self->setup, sink);
    }
}

struct sink *sample_sink_new(struct subscriber *subscriber, const struct naming *naming,
                             struct sink_setup *setup)
{
    struct sample_sink *self = g_new0(struct sample_sink, 1);
    self->sink = (struct sink){.request = &subscriber->request, .put = put};
    self->subscriber = subscriber;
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
