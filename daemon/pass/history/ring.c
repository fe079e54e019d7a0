#include "daemon/pass/history/ring.h"

#include "daemon/machine/dated_array.h"

enum {
    /* About what each takes beside its own bytes. */
    CHUNK_BYTES = 320,
    SIDEBAND_RECORD_BYTES = 96,
    SAMPLE_BYTES = 128,
};

/* A thread's state, from one checkpoint on. */
struct thread_version {
    uint64_t serial;                 /* first, as in a dated array */
    struct thread_checkpoint *state; /* NULL once the pass has forgotten the thread */
    size_t size;                     /* 0 until it is ready */
};

struct ring {
    struct machine *machine;
    GArray *entries;
    guint ready_length;
    int64_t time;         /* of the newest entry that has been ready */
    GPtrArray *chunks;    /* by stream, an array of struct kept_chunk */
    GHashTable *versions; /* from a thread to an array of them, oldest first */
    GPtrArray *forgotten; /* the threads that have been since the last checkpoint */
    GArray *samples;
    uint64_t dropped_samples;

    uint64_t trace_bytes;
    uint64_t other_bytes;
};

static _Atomic uint64_t last_serial;

static void free_array(void *array)
{
    g_array_unref(array);
}

struct ring *ring_new(struct machine *machine)
{
    struct ring *ring = g_new(struct ring, 1);
    *ring = (struct ring){
        .machine = machine,
        .time = NO_TIME,
        .entries = g_array_new(false, false, sizeof(struct ring_entry)),
        .chunks = g_ptr_array_new_with_free_func(free_array),
        .versions = g_hash_table_new_full(NULL, NULL, NULL, free_array),
        .forgotten = g_ptr_array_new(),
    };
    return ring;
}

void ring_free(struct ring *ring)
{
    ring_empty(ring);
    g_array_unref(ring->entries);
    g_ptr_array_unref(ring->chunks);
    g_hash_table_unref(ring->versions);
    g_ptr_array_unref(ring->forgotten);
    g_clear_pointer(&ring->samples, g_array_unref);
    g_free(ring);
}

static struct ring_entry *entry_at(const struct ring *ring, guint index)
{
    return &g_array_index(ring->entries, struct ring_entry, index);
}

static const struct chunk *chunk_at(const GArray *chunks, guint index)
{
    return g_array_index(chunks, struct kept_chunk, index).item->chunk;
}

/* The index of the chunk with this number, or of the nearest end. */
static guint index_of_chunk(const GArray *chunks, uint64_t number)
{
    uint64_t first = chunks->len > 0 ? chunk_at(chunks, 0)->number : 0;
    return (guint)MIN(MAX(number, first) - first, chunks->len);
}

void ring_add_chunk(struct ring *ring, struct kept_chunk chunk)
{
    guint stream = chunk.item->chunk->stream->index;
    while (ring->chunks->len <= stream)
        g_ptr_array_add(ring->chunks, g_array_new(false, false, sizeof chunk));
    store_item_retain(chunk.item);
    g_array_append_val(ring->chunks->pdata[stream], chunk);
    ring->trace_bytes += chunk.item->chunk->size;
    ring->other_bytes += CHUNK_BYTES + array_bytes(chunk.item->chunk->marks);
}

void ring_drop_chunks(struct ring *ring, guint stream, uint64_t first_kept)
{
    GArray *chunks = stream < ring->chunks->len ? ring->chunks->pdata[stream] : NULL;
    guint count = chunks ? index_of_chunk(chunks, first_kept) : 0;
    for (guint i = 0; i < count; i++) {
        struct store_item *item = g_array_index(chunks, struct kept_chunk, i).item;
        ring->trace_bytes -= item->chunk->size;
        ring->other_bytes -= CHUNK_BYTES + array_bytes(item->chunk->marks);
        store_item_set_queued(item, true); /* for as long as some query still has it */
        store_item_release(item);
    }
    if (count > 0)
        g_array_remove_range(chunks, 0, count);
}

static size_t size_of_sample(const struct unwound *sample)
{
    return SAMPLE_BYTES + array_bytes(sample->frames);
}

void ring_add_sample(struct ring *ring, struct unwound *sample)
{
    if (ring->entries->len == 0)
        return;
    unwound_list_add(&ring->samples, sample);
    machine_retain_thread(sample->view.thread);
    ring->other_bytes += size_of_sample(sample);
}

static void drop_samples(struct ring *ring, guint count)
{
    for (guint i = 0; i < count; i++) {
        struct unwound *sample = g_array_index(ring->samples, struct unwound *, i);
        ring->other_bytes -= size_of_sample(sample);
        machine_release_thread(ring->machine, sample->view.thread);
        unwound_release(sample);
    }
    if (count > 0)
        g_array_remove_range(ring->samples, 0, count);
    ring->dropped_samples += count;
}

/* How many of the versions are from the checkpoint or earlier. */
static guint count_through(const GArray *versions, uint64_t serial)
{
    return dated_array_count_to((GArray *)versions, (int64_t)serial);
}

static void drop_versions(struct ring *ring, GArray *versions, guint count)
{
    for (guint i = 0; i < count; i++) {
        struct thread_version *version = &g_array_index(versions, struct thread_version, i);
        ring->other_bytes -= version->size;
        g_clear_pointer(&version->state, thread_checkpoint_release);
    }
    g_array_remove_range(versions, 0, count);
}

/* For the entry that has become the oldest. */
static void drop_what_is_older(struct ring *ring)
{
    const struct ring_entry *oldest = entry_at(ring, 0);
    for (guint i = 0; i < oldest->changed_threads->len; i++) {
        const void *thread = oldest->changed_threads->pdata[i];
        GArray *versions = g_hash_table_lookup(ring->versions, thread);
        guint count = count_through(versions, oldest->serial);
        if (count == 0)
            continue;
        bool is_forgotten = !g_array_index(versions, struct thread_version, count - 1).state;
        drop_versions(ring, versions, count - !is_forgotten);
        if (versions->len == 0)
            g_hash_table_remove(ring->versions, thread);
    }
    for (guint i = 0; i < ring->chunks->len; i++)
        ring_drop_chunks(ring, i, checkpoint_first_chunk(oldest->checkpoint, i));
    drop_samples(ring, (guint)(oldest->samples_before - ring->dropped_samples));
}

static void add_version(struct ring *ring, const struct thread *thread,
                        struct thread_version version)
{
    GArray *versions = g_hash_table_lookup(ring->versions, thread);
    if (!versions)
        g_hash_table_insert(ring->versions, (void *)thread,
                            versions = g_array_new(false, false, sizeof version));
    g_array_append_val(versions, version);
}

static size_t size_of_entry(const struct ring_entry *entry)
{
    return sizeof *entry + sizeof *entry->checkpoint + array_bytes(entry->checkpoint->streams);
}

void ring_add_checkpoint(struct ring *ring, struct ring_entry entry, const GPtrArray *threads)
{
    entry.serial = ++last_serial;
    entry.sideband_records = machine_applied_records(ring->machine);
    entry.samples_before = ring->dropped_samples + array_length(ring->samples);
    entry.changed_threads = ring->forgotten;
    ring->forgotten = g_ptr_array_new();
    for (guint i = 0; i < entry.changed_threads->len; i++)
        add_version(ring, entry.changed_threads->pdata[i],
                    (struct thread_version){.serial = entry.serial});
    for (guint i = 0; i < threads->len; i++) {
        struct thread_checkpoint *state = g_atomic_rc_box_acquire(threads->pdata[i]);
        add_version(ring, state->thread, (struct thread_version){entry.serial, .state = state});
        g_ptr_array_add(entry.changed_threads, (void *)state->thread);
    }
    ring->other_bytes += size_of_entry(&entry);
    g_array_append_val(ring->entries, entry);
    if (ring->entries->len == 1)
        drop_what_is_older(ring);
}

static void drop_thread(struct ring *ring, const struct thread *thread)
{
    GArray *versions = g_hash_table_lookup(ring->versions, thread);
    drop_versions(ring, versions, versions->len);
    g_hash_table_remove(ring->versions, thread);
}

void ring_forget_thread(struct ring *ring, const struct thread *thread)
{
    const GArray *versions = g_hash_table_lookup(ring->versions, thread);
    if (versions && ring->entries->len == 0)
        drop_thread(ring, thread);
    else if (versions && g_array_index(versions, struct thread_version, versions->len - 1).state)
        g_ptr_array_add(ring->forgotten, (void *)thread);
}

static struct thread_version *version_at(const struct ring *ring, const void *thread,
                                         uint64_t serial)
{
    GArray *versions = g_hash_table_lookup(ring->versions, thread);
    guint count = count_through(versions, serial);
    struct thread_version *version =
        count > 0 ? &g_array_index(versions, struct thread_version, count - 1) : NULL;
    return version && version->state ? version : NULL;
}

/* It may be called again for an entry that is not ready, and goes on where it stopped. */
static bool finish_entry(struct ring *ring, struct ring_entry *entry)
{
    for (; entry->ready_threads < entry->changed_threads->len; entry->ready_threads++) {
        struct thread_version *version =
            version_at(ring, entry->changed_threads->pdata[entry->ready_threads], entry->serial);
        if (!version || version->size > 0)
            continue;
        if (!thread_checkpoint_is_ready(version->state))
            return false;
        version->size = thread_checkpoint_size(version->state);
        ring->other_bytes += version->size;
        entry->thread_bytes += version->size;
        if (version->state->replay)
            entry->time = MAX(entry->time, version->state->replay->time);
    }
    ring->time = entry->time = MAX(entry->time, ring->time);
    return true;
}

void ring_update(struct ring *ring)
{
    while (ring->ready_length < ring->entries->len &&
           finish_entry(ring, entry_at(ring, ring->ready_length)))
        ring->ready_length++;
}

guint ring_length(const struct ring *ring)
{
    return ring->entries->len;
}

guint ring_ready_length(const struct ring *ring)
{
    return ring->ready_length;
}

const struct ring_entry *ring_at(const struct ring *ring, guint index)
{
    return entry_at(ring, index);
}

int ring_find(const struct ring *ring, int64_t from)
{
    guint low = 0;
    guint high = ring->ready_length;
    while (low < high) {
        guint middle = low + (high - low) / 2;
        if (entry_at(ring, middle)->time < from)
            low = middle + 1;
        else
            high = middle;
    }
    return (int)low - 1;
}

bool ring_has_chunks_for(const struct ring *ring, const struct checkpoint *checkpoint)
{
    for (guint i = 0; i < checkpoint->streams->len; i++) {
        const struct stream_checkpoint *stream =
            &g_array_index(checkpoint->streams, struct stream_checkpoint, i);
        const GArray *chunks = i < ring->chunks->len ? ring->chunks->pdata[i] : NULL;
        uint64_t first =
            array_length(chunks) > 0 ? chunk_at(chunks, 0)->number : stream->next.chunk;
        if (first > stream->first_chunk)
            return false;
    }
    return true;
}

void ring_drop_oldest(struct ring *ring)
{
    struct ring_entry *oldest = entry_at(ring, 0);
    ring->other_bytes -= size_of_entry(oldest);
    checkpoint_release(oldest->checkpoint);
    g_ptr_array_unref(oldest->changed_threads);
    g_array_remove_index(ring->entries, 0);
    ring->ready_length -= ring->ready_length > 0;
    if (ring->entries->len > 0)
        drop_what_is_older(ring);
    else
        drop_samples(ring, array_length(ring->samples));
}

void ring_empty(struct ring *ring)
{
    while (ring->entries->len > 0)
        ring_drop_oldest(ring);
    for (guint i = 0; i < ring->chunks->len; i++)
        ring_drop_chunks(ring, i, UINT64_MAX);
    g_autoptr(GList) threads = g_hash_table_get_keys(ring->versions);
    for (const GList *link = threads; link; link = link->next)
        drop_thread(ring, link->data);
}

uint64_t ring_trace_bytes(const struct ring *ring)
{
    return ring->trace_bytes;
}

uint64_t ring_sideband_size(uint64_t records)
{
    return records * SIDEBAND_RECORD_BYTES;
}

uint64_t ring_size(const struct ring *ring)
{
    guint count = ring->entries->len;
    uint64_t records = count > 0 ? entry_at(ring, count - 1)->sideband_records -
                                       entry_at(ring, 0)->sideband_records
                                 : 0;
    return ring->trace_bytes + ring->other_bytes + ring_sideband_size(records);
}

int64_t ring_needed_from(const struct ring *ring, guint index)
{
    const struct checkpoint *checkpoint = entry_at(ring, index)->checkpoint;
    int64_t needed_from = checkpoint->needed_from;
    for (guint i = 0; i < ring->chunks->len; i++) {
        const GArray *chunks = ring->chunks->pdata[i];
        guint first = index_of_chunk(chunks, checkpoint_first_chunk(checkpoint, i));
        if (first < chunks->len)
            needed_from = MIN(needed_from, chunk_at(chunks, first)->origin.buffer.since);
    }
    return needed_from;
}

/* Returns the latest horizon among them. */
static int64_t fill_chunks(const GArray *chunks, guint stream, int64_t end,
                           struct pass_start *start)
{
    const struct checkpoint *checkpoint = start->checkpoint;
    uint64_t resumes_at =
        stream < checkpoint->streams->len
            ? g_array_index(checkpoint->streams, struct stream_checkpoint, stream).next.chunk
            : 0;
    int64_t horizon = 0;
    bool is_last = false;
    for (guint i = index_of_chunk(chunks, checkpoint_first_chunk(checkpoint, stream));
         i < chunks->len; i++) {
        const struct chunk *chunk = chunk_at(chunks, i);
        if (start->is_complete &&
            (chunk->origin.buffer.horizon > start->input.sideband_watermark ||
             (chunk->number > resumes_at && is_last) ||
             (!chunk_is_needed(chunk, &start->input, end, &is_last) && chunk->number > resumes_at)))
            break;
        struct kept_chunk kept = g_array_index(chunks, struct kept_chunk, i);
        store_item_retain(kept.item);
        g_array_append_val(start->chunks, kept);
        horizon = MAX(horizon, chunk->origin.buffer.horizon);
    }
    return horizon;
}

void ring_fill_start(const struct ring *ring, guint index, int64_t end, struct pass_start *start)
{
    const struct ring_entry *entry = entry_at(ring, index);
    start->checkpoint = g_atomic_rc_box_acquire(entry->checkpoint);
    start->is_at_origin = entry->is_at_origin;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, ring->versions);
    for (void *thread = NULL; g_hash_table_iter_next(&iterator, &thread, NULL);) {
        const struct thread_version *version = version_at(ring, thread, entry->serial);
        if (version)
            g_ptr_array_add(start->threads, g_atomic_rc_box_acquire(version->state));
    }

    int64_t horizon = start->is_complete ? end : POSITION_NEVER;
    for (guint i = 0; i < ring->chunks->len; i++) {
        int64_t own = fill_chunks(ring->chunks->pdata[i], i, end, start);
        horizon = MAX(horizon, own);
    }
    for (guint i = (guint)(entry->samples_before - ring->dropped_samples);
         i < array_length(ring->samples); i++) {
        struct unwound *sample = g_array_index(ring->samples, struct unwound *, i);
        if (sample->position > horizon)
            break;
        unwound_list_add(&start->samples, sample);
    }
}
