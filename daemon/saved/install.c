#include "daemon/saved/install.h"

#include "daemon/base/fault.h"
#include "daemon/machine/name_table.h"
#include "daemon/saved/row_types.h"
#include "daemon/saved/rows.h"

struct installation {
    struct row_reader rows;
    struct store *store;
    struct pass_start *start;
    const struct trace_clock *clock;
};

static bool has_room(const struct excerpt *excerpt, enum resource resource, uint64_t amount,
                     GError **error)
{
    return amount <= budget_room(excerpt->budget, resource) ||
           budget_refuse(excerpt->budget, resource, error);
}

bool excerpt_has_room(const struct excerpt *excerpt, GError **error)
{
    uint64_t mappings = NAME_COST * excerpt_row_count(excerpt, TABLE_FILES);
    for (enum table_id table = TABLE_PROCESSES; table <= TABLE_MAPPINGS; table++)
        mappings += excerpt_row_count(excerpt, table);
    return has_room(excerpt, RESOURCE_MAPPINGS, mappings, error) &&
           has_room(excerpt, RESOURCE_THREADS, excerpt_row_count(excerpt, TABLE_THREADS), error) &&
           has_room(excerpt, RESOURCE_STREAMS, excerpt_row_count(excerpt, TABLE_STREAMS), error);
}

static void install_files(struct row_reader *rows)
{
    const GPtrArray *images = rows->excerpt->images;
    for (struct file_row row = {0};
         rows_are_left(rows, TABLE_FILES) && rows_read(rows, TABLE_FILES, &row);
         row = (struct file_row){0}) {
        if (row.image > images->len)
            rows_refuse(rows, TABLE_FILES, "a file has no such image");
        else if (!saved_build_id_is_valid(row.build_id))
            rows_refuse(rows, TABLE_FILES, "a build ID is not hexadecimal");
        else
            g_ptr_array_add(rows->dsos,
                            machine_restore_dso(rows->machine, row.path, row.build_id,
                                                row.image ? images->pdata[row.image - 1] : NULL));
    }
}

static void install_machine(struct row_reader *rows)
{
    struct machine_copy copy = {0};
    if (rows_read(rows, TABLE_MACHINE, &copy) && !machine_copy_is_valid(&copy))
        rows_refuse(rows, TABLE_MACHINE, "its records are out of order or out of range");
    if (!rows->error) {
        machine_restore(rows->machine, &copy);
        ARRAY_FOR_EACH(const struct thread_copy, thread, copy.threads)
            g_ptr_array_add(rows->threads, (void *)thread->thread);
    }
    machine_copy_clear(&copy);
}

static uint64_t read_register(void *registers, const char *name, bool is_required G_GNUC_UNUSED)
{
    ARRAY_FOR_EACH(const struct register_row, row, (const GArray *)registers) {
        if (g_str_equal(row->name, name))
            return row->value;
    }
    return 0;
}

static bool find_choice(const char *const *choices, const char *text, unsigned *index)
{
    for (*index = 0; choices[*index] && !g_str_equal(choices[*index], text);)
        ++*index;
    return choices[*index] != NULL;
}

static bool make_unit(const struct stream_row *row, struct named_unit *named)
{
    struct unit_description description = {.read_register = read_register,
                                           .user_data = row->registers};
    if (!find_choice(protocol_all_formats(), row->protocol, &description.format))
        return false;
    const struct protocol *protocol = protocol_of_format(&description.format);
    if (!find_choice(protocol->core_kinds, row->profile, &description.core_kind))
        return false;
    *named = (struct named_unit){row->sink, row->trace_id, .unit = {protocol, .cpu = row->cpu}};
    protocol->configure(&named->unit, &description);
    return protocol->deframer
               ? row->trace_id >= 0 && row->trace_id <= protocol->deframer->max_trace_id
               : row->trace_id == NO_ID;
}

static void install_streams(struct installation *self)
{
    struct row_reader *rows = &self->rows;
    g_autoptr(GArray) units = g_array_new(false, false, sizeof(struct named_unit));
    while (rows_are_left(rows, TABLE_STREAMS)) {
        struct stream_row row = {0};
        struct named_unit unit = {0};
        if (rows_read(rows, TABLE_STREAMS, &row) && !make_unit(&row, &unit))
            rows_refuse(rows, TABLE_STREAMS, "it has a trace unit that this version does not know");
        g_clear_pointer(&row.registers, g_array_unref);
        g_array_append_val(units, unit);
        struct start_stream stream = {{.watermark = row.watermark, .last_buffer = row.last_buffer},
                                      row.assumed_watermark};
        g_array_append_val(self->start->streams, stream);
    }
    g_autoptr(GError) error = NULL;
    if (!rows->error &&
        !store_add_units(self->store, (const void *)units->data, units->len, &error))
        rows_refuse(rows, TABLE_STREAMS, error->message);
    for (guint i = 0; !rows->error && i < units->len; i++)
        g_array_index(self->start->streams, struct start_stream, i).input.stream =
            store_stream(self->store, i);
}

static bool are_samples_valid(const GArray *samples)
{
    ARRAY_FOR_EACH(struct unwound *, sample, samples) {
        if (!(*sample)->view.thread || !(*sample)->frames)
            return false;
    }
    return true;
}

static void install_capture(struct installation *self)
{
    struct pass_start *start = self->start;
    struct capture_row row = {0};
    bool is_read = rows_read(&self->rows, TABLE_CAPTURE, &row);
    start->samples = row.samples;
    if (is_read &&
        (row.is_timed != store_settings(self->store)->timed ||
         (row.has_clock && !(row.is_timed && row.by_timestamps)) ||
         !are_samples_valid(row.samples) ||
         (!row.range.is_limited && (row.range.from > 0 || row.range.to < POSITION_NEVER))))
        rows_refuse(&self->rows, TABLE_CAPTURE, "its fields contradict each other");
    self->clock = store_restore(self->store, row.has_clock ? &row.clock : NULL);
    start->range = row.range;
    start->is_complete = true;
    start->is_at_origin = row.is_at_origin;
    start->input = (struct input_state){.sideband_watermark = POSITION_NEVER,
                                        .by_timestamps = row.by_timestamps,
                                        .has_own_times = row.has_clock,
                                        .is_closed = true};
    start->checkpoint->losses = row.losses;
    start->checkpoint->dealt_through = row.dealt_through;
    start->checkpoint->last_track = row.last_track;
}

/* `before` is the chunk before it in its stream, or NULL. */
static bool is_chunk_valid(const struct chunk_row *row, const struct chunk *before, guint streams)
{
    const struct chunk *chunk = &row->chunk;
    const struct moment *buffer = &chunk->origin.buffer;
    size_t size = row->bytes ? g_bytes_get_size(row->bytes) : 0;
    return row->drainer <= streams && chunk->marks && buffer->since <= buffer->at &&
           buffer->at <= buffer->horizon && chunk->first_number <= chunk->number &&
           (chunk->is_shed ? size == 0 : chunk->shed_bytes == 0) &&
           (!before || (chunk->number == before->number + 1 && chunk->resumes == before->goes_on));
}

static const struct stream *stream_at(const struct installation *self, guint index)
{
    return g_array_index(self->start->streams, struct start_stream, index).input.stream;
}

/* Takes the row's bytes and marks. */
static const struct chunk *install_chunk(struct installation *self, const struct chunk_row *row)
{
    struct chunk *chunk = g_memdup2(&row->chunk, sizeof row->chunk);
    const struct unit *unit = &stream_at(self, row->stream)->unit;
    chunk->stream = stream_at(self, row->stream);
    chunk->drainer = row->drainer ? stream_at(self, row->drainer - 1) : NULL;
    chunk->owner = row->bytes ?: g_bytes_new_static("", 0);
    chunk->bytes = (uint8_t *)g_bytes_get_data(chunk->owner, &chunk->size);
    chunk->origin.machine = self->rows.machine;
    chunk->origin.clock = self->clock;
    chunk->origin.timed = store_settings(self->store)->timed && chunk->origin.buffer.at > 0;
    chunk->origin.elides_returns = unit->protocol->has_return_stack(unit);
    chunk->origin.stream = row->stream;
    struct kept_chunk kept = {store_item_of_chunk(self->rows.machine, chunk), row->late_before};
    g_array_append_val(self->start->chunks, kept);
    return chunk;
}

static void install_chunks(struct installation *self)
{
    struct row_reader *rows = &self->rows;
    guint streams = self->start->streams->len;
    g_autofree const struct chunk **newest = g_new0(const struct chunk *, streams + 1);
    while (rows_are_left(rows, TABLE_CHUNKS)) {
        struct chunk_row row = {0};
        if (rows_read(rows, TABLE_CHUNKS, &row) && row.stream < streams &&
            is_chunk_valid(&row, newest[row.stream], streams)) {
            newest[row.stream] = install_chunk(self, &row);
            continue;
        }
        rows_refuse(rows, TABLE_CHUNKS, "a chunk does not fit its stream");
        g_bytes_unref(row.bytes);
        g_clear_pointer(&row.chunk.marks, g_array_unref);
    }
}

static void install_stream_states(struct installation *self)
{
    struct row_reader *rows = &self->rows;
    struct checkpoint *checkpoint = self->start->checkpoint;
    while (rows_are_left(rows, TABLE_STREAM_STATES)) {
        struct stream_checkpoint stream = {.progress.order.stream = checkpoint->streams->len,
                                           .progress.gap.is_gap = true};
        if (checkpoint->streams->len == self->start->streams->len)
            rows_refuse(rows, TABLE_STREAM_STATES, "it has more rows than there are streams");
        else if (rows_read(rows, TABLE_STREAM_STATES, &stream))
            checkpoint_add_stream(checkpoint, &stream);
    }
}

/* Marks its parts as ready, and returns whether they are valid. */
static bool finish_thread_state(struct thread_checkpoint *state)
{
    bool is_valid = are_samples_valid(state->samples);
    ARRAY_FOR_EACH(const struct fork_point, point, state->forks.points) {
        if (!point->fork_stack)
            return false;
        const GArray *frames = point->fork_stack->frames;
        is_valid &=
            !frames || stack_frames_are_valid((const void *)frames->data, frames->len, UINT32_MAX);
        point->fork_stack->is_ready = true;
    }
    state->progress.has_steps = state->replay != NULL;
    if (!state->replay)
        return is_valid;
    state->replay->is_ready = true;
    return is_valid && are_samples_valid(state->replay->samples) &&
           saved_replay_is_valid(state->replay);
}

static void install_thread_states(struct installation *self)
{
    struct row_reader *rows = &self->rows;
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    while (rows_are_left(rows, TABLE_THREAD_STATES)) {
        struct thread_checkpoint *state = thread_checkpoint_new(rows->machine, NULL);
        bool is_read = rows_read(rows, TABLE_THREAD_STATES, state);
        machine_retain_thread(state->thread);
        g_ptr_array_add(self->start->threads, state);
        if (is_read &&
            !(finish_thread_state(state) && g_hash_table_add(seen, (void *)state->thread)))
            rows_refuse(rows, TABLE_THREAD_STATES,
                        "a thread's state is not one that it could have had");
    }
}

struct pass_start *excerpt_install(const struct excerpt *excerpt, struct store *store,
                                   GPtrArray *dsos, GError **error)
{
    g_autoptr(GPtrArray) own_dsos = dsos ? g_ptr_array_ref(dsos) : g_ptr_array_new();
    g_autoptr(GPtrArray) threads = g_ptr_array_new();
    struct installation self = {{excerpt, store_machine(store), own_dsos, .threads = threads},
                                store,
                                .start = pass_start_new(NULL)};
    self.start->checkpoint = checkpoint_new(self.rows.machine);
    install_files(&self.rows);
    install_machine(&self.rows);
    install_streams(&self);
    install_capture(&self);
    install_chunks(&self);
    install_stream_states(&self);
    install_thread_states(&self);
    rows_expect_end(&self.rows, 0, TABLE_IMAGES);
    if (!self.rows.error)
        return self.start;
    g_propagate_error(error, self.rows.error);
    pass_start_free(self.start);
    return NULL;
}

bool *excerpt_find_reached(const struct excerpt *excerpt, const GPtrArray *dsos)
{
    bool *is_reached = g_new0(bool, excerpt->images->len + 1);
    struct row_reader rows = {.excerpt = excerpt};
    for (guint i = 0; i < dsos->len; i++) {
        struct file_row row = {0};
        if (rows_read(&rows, TABLE_FILES, &row) && row.image > 0)
            is_reached[row.image - 1] |= dso_was_reached(dsos->pdata[i]);
    }
    g_clear_error(&rows.error);
    return is_reached;
}
