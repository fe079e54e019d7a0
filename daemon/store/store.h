/*
 * A store holds what an agent has sent from one machine: its trace, cut into chunks that never
 * change, its stack samples, and the machine that its sideband describes. It decodes nothing.
 *
 * Chunks and samples go into a log, which any number of readers follow, each at its own pace. An
 * item leaves the log when all readers have taken it. Likewise the machine forgets its past only
 * as far as all readers allow. So a reader that is behind can still decode what another has
 * finished with.
 *
 * The store has its own lock. Only workers may make the calls that are not marked otherwise, and
 * those that add input must come one at a time.
 */
#pragma once

#include "daemon/store/input.h"
#include "daemon/store/item.h"

struct store;

struct store_setup {
    struct budget *budget; /* it must outlive the store */
    bool timed;            /* positions are times */
    bool ignore_timestamps;
    const struct trace_clock *clock; /* or NULL */
    bool wants_reference_decoders;   /* see struct protocol */
    /* Called when the store has gone and its budget has been given back; or NULL. */
    void (*on_freed)(void *user_data);
    void *user_data;
};

/* Any thread may call these five. */
struct store *store_new(const struct store_setup *setup);
void store_release(struct store *store);
const struct store_setup *store_settings(const struct store *store);
struct machine *store_machine(const struct store *store);
struct block_cache *store_saved_blocks(struct store *store); /* for replayer_restore() */

/* Adds a stream for each unit, or for none. A sink can have each trace ID only once. */
bool store_add_units(struct store *store, const struct named_unit *units, size_t count,
                     GError **error);

/* Adds a buffer, or a part of one. With `sheds`, its chunks are kept without their bytes. */
bool store_add_aux(struct store *store, const struct aux_buffer *part, bool sheds, GError **error);

/* Takes the samples, unless it fails. */
bool store_add_stack_samples(struct store *store, struct stack_sample *const *samples, size_t count,
                             GError **error);

void store_set_watermarks(struct store *store, const struct watermarks *watermarks);

/* Says that all input is complete. */
void store_close(struct store *store);

/* As machine_copy_span(). A reader must be keeping the span's past. */
struct machine_copy store_copy_machine(struct store *store, int64_t from, int64_t until,
                                       GHashTable *wanted);

/*
 * For a store that gets no input, because a saved capture is put in its place. Add its units first.
 * This closes it, and returns its copy of the clock, which may be NULL.
 */
const struct trace_clock *store_restore(struct store *store, const struct trace_clock *clock);
const struct stream *store_stream(struct store *store, guint index);

struct store_reader;

/*
 * A reader keeps its store alive. One that starts at the beginning is made while no other thread
 * can see the store. Any thread may call these two.
 */
struct store_reader *store_first_reader_new(struct store *store);
struct store *store_of_reader(const struct store_reader *reader);

/* A reader that goes on from where another is, and needs the machine's past from the position. */
struct store_reader *store_reader_new(const struct store_reader *other, int64_t needed_from);
void store_reader_free(struct store_reader *reader);

/* The reader will take no more items, so it holds none back. */
void store_reader_stop(struct store_reader *reader);

/* Whether the store has no other reader. */
bool store_reader_is_alone(const struct store_reader *reader);

/* The items that a reader had not yet taken, and how the input stood after the last of them. */
typedef struct store_news {
    GPtrArray *items;
    GArray *streams; /* of struct stream_input, by index */
    struct input_state input;
} StoreNews;

struct store_news store_read(struct store_reader *reader);
void store_news_clear(struct store_news *news);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(StoreNews, store_news_clear)

/*
 * Says that the reader needs nothing of the machine from before the position. Returns whether the
 * log has gained items, which it does for the threads that are forgotten.
 */
bool store_allow_forgetting(struct store_reader *reader, int64_t position);

/* Appends the threads that had exited, and run to their end, before the position: see machine.h. */
void store_take_exited(struct store *store, int64_t position, GPtrArray *threads);
