#include "daemon/saved/take.h"

#include "daemon/image/registry.h"
#include "daemon/saved/images.h"
#include "daemon/saved/row_types.h"

/* Those that the start's pass had not unwound yet, and can be now. */
static GArray *list_samples(const struct pass_start *start, int64_t horizon)
{
    GArray *samples = NULL;
    ARRAY_FOR_EACH(struct unwound *, sample, start->samples)
        unwound_list_add(&samples, *sample);
    for (guint i = 0; i < start->raw_samples->len; i++) {
        const struct store_item *item = start->raw_samples->pdata[i];
        if (item->sample->position > MIN(horizon, start->input.sideband_watermark))
            continue;
        struct unwound *unwound = arch_of(item->sample->mode)->unwind(item->machine, item->sample);
        unwound_list_add(&samples, unwound);
        unwound_release(unwound);
    }
    return samples;
}

static GHashTable *list_threads(const struct pass_start *start, const GArray *samples)
{
    GHashTable *threads = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < start->threads->len; i++)
        g_hash_table_add(
            threads, (void *)((const struct thread_checkpoint *)start->threads->pdata[i])->thread);
    ARRAY_FOR_EACH(const struct stream_checkpoint, stream, start->checkpoint->streams) {
        g_hash_table_add(threads, (void *)stream->progress.current.thread);
        g_hash_table_add(threads, (void *)stream->progress.gap.view.thread);
    }
    ARRAY_FOR_EACH(struct unwound *, sample, samples)
        g_hash_table_add(threads, (void *)(*sample)->view.thread);
    return threads;
}

static void write_machine(struct row_writer *writer, const struct pass_start *start,
                          const GArray *samples, int64_t horizon)
{
    g_autoptr(GHashTable) threads = list_threads(start, samples);
    struct machine_copy copy =
        store_copy_machine(store_of_reader(start->reader), start->needed_from, horizon, threads);
    for (guint i = 0; i < array_length(copy.threads); i++)
        g_hash_table_insert(writer->numbers,
                            (void *)g_array_index(copy.threads, struct thread_copy, i).thread,
                            GUINT_TO_POINTER(i + 1));
    rows_write(writer, TABLE_MACHINE, &copy);
    machine_copy_clear(&copy);
}

static void add_register(void *registers, const char *name, uint64_t value)
{
    struct register_row row = {name, value};
    ARRAY_ADD(registers, &row);
}

static void write_stream(struct row_writer *writer, const struct start_stream *own)
{
    const struct stream *stream = own->input.stream;
    const struct protocol *protocol = stream->unit.protocol;
    g_autoptr(GArray) registers = NULL;
    struct unit_description unit = {.user_data = &registers};
    protocol->describe(&stream->unit, &unit, add_register);
    rows_write(writer, TABLE_STREAMS,
               &(struct stream_row){
                   stream->sink, stream->trace_id, stream->unit.cpu, protocol->formats[unit.format],
                   protocol->core_kinds[unit.core_kind], registers, own->input.watermark,
                   own->input.last_buffer, own->assumed_watermark});
}

static void write_chunk(struct row_writer *writer, const struct kept_chunk *kept)
{
    const struct chunk *chunk = kept->item->chunk;
    g_autoptr(GBytes) bytes = chunk_share_bytes(chunk);
    struct chunk_row row = {chunk->stream->index, chunk->drainer ? chunk->drainer->index + 1 : 0,
                            kept->late_before, .bytes = bytes};
    memcpy(&row.chunk, chunk, offsetof(struct chunk, shares)); /* which others may be changing */
    rows_write(writer, TABLE_CHUNKS, &row);
}

/* A reference from the registry; or NULL. A released image has only its names left. */
static struct image *hold_image(const struct excerpt *excerpt, struct image *image, GArray *offsets,
                                GError **error)
{
    if (image && !image->is_outline)
        return registry_retain_for(image, excerpt->budget, error);
    return image && offsets
               ? registry_share(saved_image_of_names(image, offsets), excerpt->budget, error)
               : NULL;
}

static bool write_files(struct row_writer *writer, GError **error)
{
    struct excerpt *excerpt = writer->excerpt;
    g_autoptr(GHashTable) numbers = g_hash_table_new(NULL, NULL);
    g_autoptr(GError) failure = NULL;
    for (guint i = 0; i < writer->dsos->len && !failure; i++) {
        const struct dso *dso = writer->dsos->pdata[i];
        GArray *offsets = writer->named_offsets->pdata[i];
        struct image *own = dso->image;
        guint number = GPOINTER_TO_UINT(g_hash_table_lookup(numbers, own));
        struct image *image = number == 0 ? hold_image(excerpt, own, offsets, &failure) : NULL;
        if (image) {
            g_ptr_array_add(excerpt->images, image);
            g_ptr_array_add(excerpt->named_offsets, NULL);
            g_hash_table_insert(numbers, own, GUINT_TO_POINTER(number = excerpt->images->len));
        }
        if (number > 0 && offsets)
            array_add_all((GArray **)&excerpt->named_offsets->pdata[number - 1], offsets->data,
                          offsets->len, sizeof(uint64_t));
        excerpt->size += array_bytes(offsets);
        rows_write(writer, TABLE_FILES, &(struct file_row){dso->path.text, dso->build_id, number});
    }
    if (!failure)
        return true;
    g_propagate_error(error, g_steal_pointer(&failure));
    return false;
}

static void write_capture(struct row_writer *writer, const struct pass_start *start,
                          GArray *samples)
{
    const struct store *store = store_of_reader(start->reader);
    const struct checkpoint *checkpoint = start->checkpoint;
    const struct trace_clock *clock =
        start->chunks->len > 0
            ? g_array_index(start->chunks, struct kept_chunk, 0).item->chunk->origin.clock
            : NULL;
    rows_write(writer, TABLE_CAPTURE,
               &(struct capture_row){store_settings(store)->timed, start->input.by_timestamps,
                                     clock != NULL, clock ? *clock : (struct trace_clock){0},
                                     start->range, start->is_at_origin, checkpoint->losses,
                                     checkpoint->dealt_through, checkpoint->last_track, samples});
}

struct excerpt *excerpt_take(const struct pass_start *start, struct budget *budget, GError **error)
{
    g_autoptr(Excerpt) excerpt = excerpt_new(budget);
    int64_t horizon = start->range.to;
    ARRAY_FOR_EACH(const struct kept_chunk, kept, start->chunks)
        horizon = MAX(horizon, kept->item->chunk->origin.buffer.horizon);

    GArray *samples = list_samples(start, horizon);

    struct row_writer writer;
    row_writer_init(&writer, excerpt);
    write_machine(&writer, start, samples, horizon);
    write_capture(&writer, start, samples);
    ARRAY_FOR_EACH(const struct start_stream, stream, start->streams)
        write_stream(&writer, stream);
    ARRAY_FOR_EACH(const struct kept_chunk, kept, start->chunks)
        write_chunk(&writer, kept);
    ARRAY_FOR_EACH(const struct stream_checkpoint, stream, start->checkpoint->streams)
        rows_write(&writer, TABLE_STREAM_STATES, stream);
    for (guint i = 0; i < start->threads->len; i++)
        rows_write(&writer, TABLE_THREAD_STATES, start->threads->pdata[i]);
    bool has_images = write_files(&writer, error);
    row_writer_clear(&writer);
    unwound_list_clear(&samples);
    return has_images ? g_steal_pointer(&excerpt) : NULL;
}
