#include "daemon/store/splitter.h"

#include <string.h>

enum {
    /* A chunk's flow is about twelve times its size, and should stay in a core's cache. */
    CHUNK_SIZE = 32 * 1024,
    /* With no place to cut by here, the next chunk goes on with the same decoder. */
    CHUNK_LIMIT = 2 * CHUNK_SIZE,
    /* A lane is looked at only when it has all that the choice of a cut can depend on. */
    LANE_FULL = CHUNK_LIMIT + PROTOCOL_CUT_LOOKAHEAD,
    /* So that what the deframer unpacks is still in the nearest cache when it is copied. */
    DEFRAMING_STEP = 8 * 1024,
};

/* The bytes of one stream that are not yet in a chunk. */
struct lane {
    const struct stream *stream;
    uint8_t *bytes; /* NULL until the buffer has shown the stream */
    size_t size;
    GArray *marks;
    bool resumes;
    bool lost_before;
    bool has_chunks; /* since the last loss */
};

struct splitter {
    struct lane *lanes; /* by trace ID; raw trace has only one */
    size_t lane_count;
    struct lane *owner; /* or NULL */
    const struct lane *last_written;
    bool mark_interleaving;
    uint64_t input_offset; /* where the buffer begins */
    uint64_t offset;       /* in the input, of the bytes in hand */

    const struct deframer_type
        *deframer_type; /* NULL for raw trace, which has no use for the rest */
    struct deframer *deframer;
    struct deframed deframed;
};

/* NULL if the buffer cannot have trace of the stream. */
static struct lane *lane_of(const struct splitter *splitter, const struct stream *stream)
{
    size_t index = splitter->deframer_type ? (size_t)stream->trace_id : 0;
    return index < splitter->lane_count && splitter->lanes[index].stream == stream
               ? &splitter->lanes[index]
               : NULL;
}

static void prepare_for_framed(struct splitter *splitter, const GPtrArray *streams)
{
    const struct stream *const *list = (const void *)streams->pdata;
    splitter->deframer_type = protocol_choose_deframer(streams->len > 0 ? &list[0]->unit : NULL);
    splitter->deframer = splitter->deframer_type->create();
    splitter->deframed.bytes = g_byte_array_new();
    splitter->lane_count = (size_t)splitter->deframer_type->max_trace_id + 1;
    splitter->lanes = g_new0(struct lane, splitter->lane_count);
    for (guint i = 0; i < streams->len; i++) {
        const struct stream *stream = list[i];
        if ((size_t)stream->trace_id < splitter->lane_count)
            splitter->lanes[stream->trace_id].stream = stream;
    }
}

struct splitter *splitter_new(const struct splitter_setup *setup)
{
    struct splitter *splitter = g_new0(struct splitter, 1);
    splitter->mark_interleaving = setup->mark_interleaving;
    splitter->offset = splitter->input_offset = setup->input_offset;
    if (setup->framed_streams) {
        prepare_for_framed(splitter, setup->framed_streams);
    } else {
        splitter->lane_count = 1;
        splitter->lanes = g_new0(struct lane, 1);
        splitter->lanes->stream = setup->owner;
    }
    for (size_t i = 0; i < splitter->lane_count; i++)
        splitter->lanes[i].lost_before = setup->lost_before;
    splitter->owner = setup->owner ? lane_of(splitter, setup->owner) : NULL;
    return splitter;
}

void splitter_free(struct splitter *splitter)
{
    if (!splitter)
        return;
    for (size_t i = 0; i < splitter->lane_count; i++) {
        g_free(splitter->lanes[i].bytes);
        g_clear_pointer(&splitter->lanes[i].marks, g_array_unref);
    }
    g_free(splitter->lanes);
    if (splitter->deframer_type) {
        splitter->deframer_type->destroy(splitter->deframer);
        g_free(splitter->deframed.pieces);
        g_byte_array_unref(splitter->deframed.bytes);
    }
    g_free(splitter);
}

/* Notes where the lane's next bytes come from. */
static void enter_lane(struct splitter *splitter, struct lane *lane)
{
    if (!lane->bytes) {
        lane->bytes = g_malloc(LANE_FULL);
        lane->marks = g_array_new(false, false, sizeof(struct input_mark));
    }
    if (lane->marks->len == 0 || splitter->mark_interleaving) {
        struct input_mark mark = {(uint32_t)lane->size, splitter->offset};
        g_array_append_val(lane->marks, mark);
    }
    splitter->last_written = lane;
}

/* Gives the marks of the first `size` bytes to a chunk. */
static GArray *split_marks(struct lane *lane, size_t size)
{
    GArray *taken = lane->marks;
    const struct input_mark *marks = (const void *)taken->data;
    guint count = 1;
    while (count < taken->len && marks[count].byte <= size)
        count++;
    lane->marks = g_array_new(false, false, sizeof(struct input_mark));
    for (guint i = count - 1; i < taken->len; i++) {
        struct input_mark mark = {(uint32_t)(MAX(marks[i].byte, size) - size), marks[i].offset};
        g_array_append_val(lane->marks, mark);
    }
    return g_array_set_size(taken, count);
}

static struct chunk *cut_chunk(struct lane *lane, size_t size, bool goes_on, struct split *split)
{
    struct chunk *chunk = g_new0(struct chunk, 1);
    chunk->stream = lane->stream;
    chunk->bytes = g_memdup2(lane->bytes, MAX(size, 1)); /* never NULL */
    chunk->size = size;
    chunk->resumes = lane->resumes;
    chunk->goes_on = goes_on;
    chunk->lost_before = lane->lost_before;
    chunk->marks = split_marks(lane, size);
    g_ptr_array_add(split->chunks, chunk);

    lane->size -= size;
    memmove(lane->bytes, lane->bytes + size, lane->size);
    lane->resumes = goes_on;
    lane->lost_before = false;
    lane->has_chunks = true;
    return chunk;
}

static void cut_full_lane(struct lane *lane, struct split *split)
{
    const struct unit *unit = &lane->stream->unit;
    const uint8_t *cut =
        unit->protocol->find_cut(unit, lane->bytes + CHUNK_SIZE, lane->bytes + LANE_FULL);
    bool clean = cut && cut <= lane->bytes + CHUNK_LIMIT;
    cut_chunk(lane, clean ? (size_t)(cut - lane->bytes) : CHUNK_LIMIT,
              !clean || lane->stream->decoder_type->one_per_stream, split);
}

static void write_lane(struct splitter *splitter, struct lane *lane, const uint8_t *bytes,
                       size_t size, struct split *split)
{
    if (splitter->last_written != lane)
        enter_lane(splitter, lane);
    while (size > 0) {
        size_t part = MIN(size, LANE_FULL - lane->size);
        memcpy(lane->bytes + lane->size, bytes, part);
        lane->size += part;
        bytes += part;
        size -= part;
        if (lane->size == LANE_FULL)
            cut_full_lane(lane, split);
    }
}

static void end_lanes(struct splitter *splitter, bool lost_after, struct split *split)
{
    for (size_t id = 0; id < splitter->lane_count; id++) {
        struct lane *lane = &splitter->lanes[id];
        if (lane->size == 0 && !lane->has_chunks)
            continue;
        struct chunk *chunk = cut_chunk(lane, lane->size, false, split);
        chunk->ends_buffer = true;
        chunk->lost_after = lost_after;
        lane->has_chunks = false;
        g_array_set_size(lane->marks, 0);
    }
    splitter->last_written = NULL;
}

static void take_loss(struct splitter *splitter, struct split *split)
{
    end_lanes(splitter, true, split);
    for (size_t id = 0; id < splitter->lane_count; id++)
        splitter->lanes[id].lost_before = true;
}

/* Moves what the deframer has unpacked into the lanes. */
static void take_deframed(struct splitter *splitter, struct split *split)
{
    struct deframed *deframed = &splitter->deframed;
    const uint8_t *bytes = deframed->bytes->data;
    for (size_t i = 0; i < deframed->piece_count; i++) {
        const struct deframed_piece *piece = &deframed->pieces[i];
        splitter->offset = splitter->input_offset + piece->offset;
        if (piece->trace_id == PIECE_OF_LOSS)
            take_loss(splitter, split);
        else if (piece->trace_id != PIECE_OF_NOBODY && splitter->lanes[piece->trace_id].stream)
            write_lane(splitter, &splitter->lanes[piece->trace_id], bytes, piece->size, split);
        else
            split->stray_bytes += piece->size;
        bytes += piece->size;
    }
    splitter->offset = splitter->input_offset + deframed->offset;
    split->framing_bytes += deframed->framing_bytes;
    split->stray_bytes += deframed->dropped_bytes;
    deframed->framing_bytes = deframed->dropped_bytes = 0;
    deframed->piece_count = 0;
    g_byte_array_set_size(deframed->bytes, 0);
}

void splitter_add(struct splitter *splitter, const uint8_t *bytes, size_t size, struct split *split)
{
    if (splitter->deframer_type) {
        for (size_t done = 0; done < size; done += DEFRAMING_STEP) {
            splitter->deframer_type->add(splitter->deframer, bytes + done,
                                         MIN(size - done, DEFRAMING_STEP), &splitter->deframed);
            take_deframed(splitter, split);
        }
    } else if (size > 0) {
        write_lane(splitter, splitter->owner, bytes, size, split);
        splitter->offset += size;
    }
}

void splitter_finish(struct splitter *splitter, bool truncated, struct split *split)
{
    if (splitter->deframer_type) {
        splitter->deframer_type->finish(splitter->deframer, &splitter->deframed);
        take_deframed(splitter, split);
    }
    bool lost_after = truncated || splitter->deframed.is_cut_short;
    /* The owner must hear of a loss even if none of its bytes are left. */
    struct lane *owner = splitter->owner;
    if (owner && owner->size == 0 && (lost_after || owner->lost_before)) {
        enter_lane(splitter, owner);
        owner->has_chunks = true;
    }
    end_lanes(splitter, lost_after, split);
}

bool splitter_holds(const struct splitter *splitter, const struct stream *stream, uint64_t *offset)
{
    const struct lane *lane = lane_of(splitter, stream);
    bool is_undecided = splitter->deframed.is_undecided;
    if (!lane || (lane->size == 0 && !is_undecided))
        return false;
    *offset =
        is_undecided ? splitter->offset : g_array_index(lane->marks, struct input_mark, 0).offset;
    return true;
}
