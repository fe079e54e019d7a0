#include "daemon/store/store.h"

#include "daemon/base/fault.h"
#include "daemon/base/lock.h"
#include "daemon/store/open_buffer.h"

enum {
    /* A thread runs on in the kernel for a while after its exit record. */
    EXIT_GRACE_NS = 200 * 1000 * 1000,
};

struct store {
    /* These never change. */
    struct store_setup setup;
    struct trace_clock clock;
    struct machine *machine;
    struct block_cache saved_blocks;

    atomic_uint references;
    struct open_buffer *buffer; /* NULL between buffers; only the calls that add input use it */

    struct mutex lock;
    GArray *streams;       /* of struct stream_input */
    GArray *newest_chunks; /* of struct newest_chunk, likewise by stream */
    struct input_state input;
    int64_t trace_watermark; /* that of a stream which is added now */
    GPtrArray *log;
    uint64_t dropped_items; /* how many have left the log */
    GPtrArray *readers;
    int64_t forgotten_before;
};

struct newest_chunk {
    int64_t position;
    bool ends_buffer;
    uint64_t count; /* of the stream's chunks */
    uint64_t first_number;
    int64_t next_earliest;
};

/* Guarded by its store's lock. */
struct store_reader {
    struct store *store;
    uint64_t taken_items;
    int64_t needed_from;
    bool has_stopped;
};

static struct stream_input *stream_at(const struct store *store, guint index)
{
    return &g_array_index(store->streams, struct stream_input, index);
}

struct store *store_new(const struct store_setup *setup)
{
    struct store *store = g_new0(struct store, 1);
    store->references = 1;
    store->setup = *setup;
    if (setup->clock) {
        store->clock = *setup->clock;
        store->setup.clock = &store->clock;
    }
    store->machine = machine_new(setup->budget);
    block_cache_init(&store->saved_blocks);
    store->lock = MUTEX_OF(LOCK_STORE);
    store->streams = g_array_new(false, true, sizeof(struct stream_input));
    store->newest_chunks = g_array_new(false, true, sizeof(struct newest_chunk));
    store->input.sideband_watermark = -1;
    store->log = g_ptr_array_new_with_free_func(store_item_release);
    store->readers = g_ptr_array_new();
    return store;
}

static struct store *store_retain(struct store *store)
{
    store->references++;
    return store;
}

void store_release(struct store *store)
{
    if (--store->references > 0)
        return;
    g_ptr_array_unref(store->readers);
    g_ptr_array_unref(store->log);
    open_buffer_free(store->buffer);
    budget_give(store->setup.budget, RESOURCE_QUEUED_BYTES, store->input.unsplit_bytes);
    budget_give(store->setup.budget, RESOURCE_STREAMS, store->streams->len);
    for (guint i = 0; i < store->streams->len; i++) {
        struct stream *stream = (struct stream *)stream_at(store, i)->stream;
        g_free(stream->sink);
        g_free(stream);
    }
    g_array_unref(store->streams);
    g_array_unref(store->newest_chunks);
    block_cache_clear(&store->saved_blocks);
    machine_free(store->machine);
    if (store->setup.on_freed)
        store->setup.on_freed(store->setup.user_data);
    g_free(store);
}

const struct store_setup *store_settings(const struct store *store)
{
    return &store->setup;
}

struct machine *store_machine(const struct store *store)
{
    return store->machine;
}

struct block_cache *store_saved_blocks(struct store *store)
{
    return &store->saved_blocks;
}

static bool add_once(GHashTable *taken, const char *sink, int32_t trace_id)
{
    return trace_id == NO_ID || g_hash_table_add(taken, g_strdup_printf("%d %s", trace_id, sink));
}

static void add_stream(struct store *store, const struct named_unit *named)
{
    struct stream *stream = g_new(struct stream, 1);
    *stream = (struct stream){
        store->streams->len, g_strdup(named->sink), named->trace_id, named->unit,
        named->unit.protocol->choose_decoder(&named->unit, store->setup.wants_reference_decoders)};
    struct stream_input input = {.stream = stream, .watermark = store->trace_watermark};
    g_array_append_val(store->streams, input);
    g_array_set_size(store->newest_chunks, store->streams->len);
}

bool store_add_units(struct store *store, const struct named_unit *units, size_t count,
                     GError **error)
{
    WITH_MUTEX(&store->lock);
    if (store->streams->len + count > MACHINE_MAX_CPUS)
        return FAIL(error, FAULT_LIMIT_EXCEEDED, "a capture may have %d units at most",
                    MACHINE_MAX_CPUS);
    g_autoptr(GHashTable) taken = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < store->streams->len; i++)
        add_once(taken, stream_at(store, i)->stream->sink, stream_at(store, i)->stream->trace_id);
    for (size_t i = 0; i < count; i++) {
        if (!add_once(taken, units[i].sink, units[i].trace_id))
            return FAIL(error, FAULT_INVALID_FIELD,
                        "units[%zu].trace_id: the sink already has a unit with this ID", i);
    }
    if (!budget_take(store->setup.budget, RESOURCE_STREAMS, count, error))
        return false;
    for (size_t i = 0; i < count; i++)
        add_stream(store, &units[i]);
    return true;
}

/* Any amount of sideband may be waiting, so it is applied without the store's lock. */
static void apply_sideband(struct store *store, int64_t watermark)
{
    {
        WITH_MUTEX(&store->lock);
        if (watermark <= store->input.sideband_watermark)
            return;
    }
    machine_advance(store->machine, watermark);
    machine_end_round(store->machine);
}

static void raise_watermark(struct stream_input *stream, int64_t position)
{
    stream->watermark = MAX(stream->watermark, position);
}

static void raise_cpu_watermarks(struct store *store, const GArray *cpus)
{
    g_autoptr(GHashTable) by_cpu = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < cpus->len; i++) {
        struct cpu_watermark *own = &g_array_index(cpus, struct cpu_watermark, i);
        const struct cpu_watermark *other = g_hash_table_lookup(by_cpu, GINT_TO_POINTER(own->cpu));
        if (!other || other->trace < own->trace)
            g_hash_table_insert(by_cpu, GINT_TO_POINTER(own->cpu), own);
    }
    for (guint i = 0; i < store->streams->len; i++) {
        struct stream_input *stream = stream_at(store, i);
        const struct cpu_watermark *own =
            g_hash_table_lookup(by_cpu, GINT_TO_POINTER(stream->stream->unit.cpu));
        if (own)
            raise_watermark(stream, own->trace);
    }
}

/* Call apply_sideband() first. */
static void raise_watermarks(struct store *store, const struct watermarks *watermarks)
{
    struct input_state *input = &store->input;
    input->sideband_watermark = MAX(input->sideband_watermark, watermarks->sideband);
    input->has_watermarks |= watermarks->sideband > 0;
    input->watermark_calls++;
    store->trace_watermark = MAX(store->trace_watermark, watermarks->trace);
    for (guint i = 0; i < store->streams->len; i++)
        raise_watermark(stream_at(store, i), watermarks->trace);
    if (watermarks->cpus)
        raise_cpu_watermarks(store, watermarks->cpus);
}

void store_set_watermarks(struct store *store, const struct watermarks *watermarks)
{
    apply_sideband(store, watermarks->sideband);
    WITH_MUTEX(&store->lock);
    raise_watermarks(store, watermarks);
}

static bool all_have_timestamps(const struct store *store)
{
    for (guint i = 0; i < store->streams->len; i++) {
        const struct unit *unit = &stream_at(store, i)->stream->unit;
        if (!unit->protocol->has_timestamps(unit))
            return false;
    }
    return true;
}

static bool begin_buffer(struct store *store, const struct aux_buffer *first, GError **error)
{
    WITH_MUTEX(&store->lock);
    struct input_state *input = &store->input;
    if (input->received_bytes == 0) {
        input->by_timestamps = !store->setup.ignore_timestamps && all_have_timestamps(store);
        input->has_own_times = input->by_timestamps && store->setup.clock;
    }
    store->buffer = open_buffer_new(first, store->streams, input, error);
    return store->buffer != NULL;
}

/* Says where the chunk stands in its stream and in time, and makes it the newest. */
static void place_chunk(struct chunk *chunk, struct newest_chunk *newest)
{
    const struct trace_origin *origin = &chunk->origin;
    bool goes_on = newest->count > 0 && !newest->ends_buffer;
    bool has_end = origin->clock && chunk->ending_timestamp != 0;
    chunk->number = newest->count;
    chunk->first_number = chunk->resumes ? newest->first_number : chunk->number;
    chunk->earliest = goes_on ? newest->next_earliest : origin->buffer.since;
    chunk->latest = origin->buffer.at;
    if (has_end)
        chunk->latest =
            MIN(trace_clock_time(origin->clock, chunk->ending_timestamp), chunk->latest);
    *newest = (struct newest_chunk){origin->buffer.at, chunk->ends_buffer, chunk->number + 1,
                                    chunk->first_number, has_end ? chunk->latest : chunk->earliest};
}

/* Completes the chunk's origin, and logs it. */
static void add_chunk(struct store *store, struct chunk *chunk)
{
    const struct aux_buffer *buffer = open_buffer_fields(store->buffer);
    uint32_t index = chunk->stream->index;
    struct stream_input *stream = stream_at(store, index);
    struct trace_origin *origin = &chunk->origin;
    origin->machine = store->machine;
    origin->clock = store->input.by_timestamps ? store->setup.clock : NULL;
    origin->timed = store->setup.timed && buffer->position > 0;
    origin->elides_returns = chunk->stream->unit.protocol->has_return_stack(&chunk->stream->unit);
    origin->stream = index;
    origin->buffer = (struct moment){
        .at = buffer->position,
        .since = MIN(input_next_start(&store->input, stream), buffer->position),
        .horizon = buffer->horizon,
    };
    chunk->watermark = stream->watermark;

    struct newest_chunk *newest = &g_array_index(store->newest_chunks, struct newest_chunk, index);
    stream->buffer_bytes = (newest->ends_buffer ? 0 : stream->buffer_bytes) + chunk->size;
    place_chunk(chunk, newest);
    g_ptr_array_add(store->log, store_item_of_chunk(store->machine, chunk));
}

static void count_bytes(struct store *store, const struct split *split)
{
    struct input_state *input = &store->input;
    uint64_t unsplit =
        input->unsplit_bytes + split->received_bytes - split->framing_bytes - split->stray_bytes;
    input->received_bytes += split->received_bytes;
    input->framing_bytes += split->framing_bytes;
    input->skipped_bytes += split->stray_bytes;
    for (guint i = 0; i < split->chunks->len; i++) {
        const struct chunk *chunk = split->chunks->pdata[i];
        unsplit -= chunk->size + chunk->shed_bytes;
        input->skipped_bytes += chunk->shed_bytes;
    }
    budget_give(store->setup.budget, RESOURCE_QUEUED_BYTES, input->unsplit_bytes);
    budget_charge(store->setup.budget, RESOURCE_QUEUED_BYTES, unsplit);
    input->unsplit_bytes = unsplit;
}

static void add_split(struct store *store, struct split *split)
{
    count_bytes(store, split);
    store->input.latest_horizon =
        MAX(store->input.latest_horizon, open_buffer_fields(store->buffer)->horizon);
    for (guint i = 0; i < split->chunks->len; i++)
        add_chunk(store, split->chunks->pdata[i]);
    g_ptr_array_unref(split->chunks);
    for (guint i = 0; i < store->streams->len; i++)
        open_buffer_describe(store->buffer, stream_at(store, i));
}

static void end_buffer(struct store *store)
{
    for (guint i = 0; i < store->streams->len; i++) {
        struct stream_input *stream = stream_at(store, i);
        stream->last_buffer =
            MAX(stream->last_buffer,
                g_array_index(store->newest_chunks, struct newest_chunk, i).position);
    }
    /* The buffer's own CPU has stopped. Others that share its sink may have started again. */
    const struct stream *own = open_buffer_cpu_stream(store->buffer);
    if (own)
        raise_watermark(stream_at(store, own->index), open_buffer_fields(store->buffer)->position);
    g_clear_pointer(&store->buffer, open_buffer_free);
}

bool store_add_aux(struct store *store, const struct aux_buffer *part, bool sheds, GError **error)
{
    apply_sideband(store, part->watermarks.sideband);
    if (store->buffer && !open_buffer_has_part(store->buffer, part))
        return FAIL(error, FAULT_INVALID_FIELD,
                    "partial: the buffer before this one is unfinished");
    if (!store->buffer && !begin_buffer(store, part, error))
        return false;
    struct split split = {.chunks = g_ptr_array_new()};
    bool is_read = open_buffer_add(store->buffer, part, &split, error);
    /* What cannot be read is lost, and ends the buffer: later parts must not be joined to it. */
    bool ends_buffer = !is_read || !part->partial;
    if (ends_buffer)
        open_buffer_finish(store->buffer, !is_read, &split);
    for (guint i = 0; sheds && i < split.chunks->len; i++)
        chunk_shed(split.chunks->pdata[i]);

    WITH_MUTEX(&store->lock);
    add_split(store, &split);
    if (ends_buffer)
        end_buffer(store);
    raise_watermarks(store, &part->watermarks);
    return is_read;
}

bool store_add_stack_samples(struct store *store, struct stack_sample *const *samples, size_t count,
                             GError **error)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += store_item_sample_size(samples[i]);
    if (!budget_take(store->setup.budget, RESOURCE_QUEUED_BYTES, size, error))
        return false;
    WITH_MUTEX(&store->lock);
    for (size_t i = 0; i < count; i++)
        g_ptr_array_add(store->log, store_item_of_sample(store->machine, samples[i]));
    return true;
}

void store_close(struct store *store)
{
    static const struct watermarks all = {POSITION_NEVER, POSITION_NEVER, NULL};
    apply_sideband(store, all.sideband);
    WITH_MUTEX(&store->lock);
    if (store->buffer) { /* its last part never came */
        struct split split = {.chunks = g_ptr_array_new()};
        open_buffer_finish(store->buffer, true, &split);
        add_split(store, &split);
        end_buffer(store);
    }
    store->input.is_closed = true;
    raise_watermarks(store, &all);
}

struct store_reader *store_first_reader_new(struct store *store)
{
    struct store_reader *reader = g_new(struct store_reader, 1);
    *reader = (struct store_reader){store_retain(store), store->dropped_items,
                                    store->forgotten_before, false};
    g_ptr_array_add(store->readers, reader);
    return reader;
}

struct store_reader *store_reader_new(const struct store_reader *other, int64_t needed_from)
{
    WITH_MUTEX(&other->store->lock);
    struct store_reader *reader = store_first_reader_new(other->store);
    reader->taken_items = other->taken_items;
    reader->needed_from = needed_from;
    reader->has_stopped = other->has_stopped;
    return reader;
}

struct store *store_of_reader(const struct store_reader *reader)
{
    return reader->store;
}

static void take_items(struct store_reader *reader, GPtrArray *items)
{
    const struct store *store = reader->store;
    for (; reader->taken_items < store->dropped_items + store->log->len; reader->taken_items++)
        g_ptr_array_add(items, store_item_retain(
                                   store->log->pdata[reader->taken_items - store->dropped_items]));
}

static void drop_taken_items(struct store *store)
{
    uint64_t taken = store->dropped_items + store->log->len;
    for (guint i = 0; i < store->readers->len; i++) {
        struct store_reader *reader = store->readers->pdata[i];
        if (!reader->has_stopped)
            taken = MIN(taken, reader->taken_items);
    }
    if (taken > store->dropped_items)
        g_ptr_array_remove_range(store->log, 0, (guint)(taken - store->dropped_items));
    store->dropped_items = taken;
}

void store_reader_stop(struct store_reader *reader)
{
    WITH_MUTEX(&reader->store->lock);
    reader->has_stopped = true;
    drop_taken_items(reader->store);
}

void store_reader_free(struct store_reader *reader)
{
    struct store *store = reader->store;
    {
        WITH_MUTEX(&store->lock);
        g_ptr_array_remove(store->readers, reader);
        drop_taken_items(store);
    }

    g_free(reader);
    store_release(store);
}

bool store_reader_is_alone(const struct store_reader *reader)
{
    WITH_MUTEX(&reader->store->lock);
    return reader->store->readers->len == 1;
}

struct store_news store_read(struct store_reader *reader)
{
    struct store *store = reader->store;
    WITH_MUTEX(&store->lock);
    struct store_news news = {g_ptr_array_new_with_free_func(store_item_release),
                              g_array_copy(store->streams), store->input};
    if (!reader->has_stopped)
        take_items(reader, news.items);
    drop_taken_items(store);
    return news;
}

void store_news_clear(struct store_news *news)
{
    g_clear_pointer(&news->items, g_ptr_array_unref);
    g_clear_pointer(&news->streams, g_array_unref);
}

static bool was_traced(const void *user_data, const struct time_span *visit)
{
    const struct store *store = user_data;
    for (guint i = 0; i < store->streams->len; i++) {
        const struct stream_input *stream = stream_at(store, i);
        int32_t cpu = stream->stream->unit.cpu;
        if (cpu == NO_ID ||
            (cpu == visit->cpu && visit->until <= MAX(stream->watermark, stream->last_buffer)))
            return true;
    }
    return false;
}

static int64_t less_exit_grace(const struct store *store, int64_t position)
{
    return position - (store->setup.timed ? EXIT_GRACE_NS : 0);
}

static bool log_forgotten_threads(struct store *store, int64_t before)
{
    g_autoptr(GPtrArray) threads = g_ptr_array_new();
    machine_take_forgotten(store->machine, less_exit_grace(store, before), threads);
    for (guint i = 0; i < threads->len; i++)
        g_ptr_array_add(store->log, store_item_of_exit(store->machine, threads->pdata[i]));
    return threads->len > 0;
}

bool store_allow_forgetting(struct store_reader *reader, int64_t position)
{
    struct store *store = reader->store;
    WITH_MUTEX(&store->lock);
    int64_t oldest = reader->needed_from = MAX(reader->needed_from, position);
    for (guint i = 0; i < store->readers->len; i++)
        oldest = MIN(oldest, ((const struct store_reader *)store->readers->pdata[i])->needed_from);
    if (oldest <= store->forgotten_before)
        return false;
    store->forgotten_before = oldest;
    machine_forget(store->machine, oldest, &(struct visit_check){was_traced, store});
    return !store->input.is_closed && log_forgotten_threads(store, oldest);
}

void store_take_exited(struct store *store, int64_t position, GPtrArray *threads)
{
    WITH_MUTEX(&store->lock);
    /* Closing puts every position in the past, but a closed store's threads must stay apart. */
    if (!store->input.is_closed)
        machine_take_exited(store->machine, less_exit_grace(store, position), threads);
}

struct machine_copy store_copy_machine(struct store *store, int64_t from, int64_t until,
                                       GHashTable *wanted)
{
    WITH_MUTEX(&store->lock);
    return machine_copy_span(
        store->machine, (struct copied_span){from, until, &(struct visit_check){was_traced, store}},
        wanted);
}

const struct trace_clock *store_restore(struct store *store, const struct trace_clock *clock)
{
    store_close(store);
    if (clock)
        store->clock = *clock;
    return clock ? &store->clock : NULL;
}

const struct stream *store_stream(struct store *store, guint index)
{
    WITH_MUTEX(&store->lock);
    return stream_at(store, index)->stream;
}
