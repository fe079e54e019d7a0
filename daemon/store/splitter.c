#include "daemon/store/splitter.h"

#include "daemon/store/chunk_memory.h"

#include <string.h>

enum {
    /* A chunk's flow is a few times its size, and should stay in a core's cache. */
    CHUNK_SIZE = 32 * 1024,
    /* With no place to cut by here, the next chunk goes on with the same decoder. */
    CHUNK_LIMIT = 2 * CHUNK_SIZE,
    /*
     * A lane is searched for a cut when it is full. Its first size allows for the usual sync point
     * every 4 KiB, and is small since all that follows the cut must be moved.
     */
    SMALL_LANE = CHUNK_MEMORY_USUAL_BYTES,
    LARGE_LANE = CHUNK_LIMIT + PROTOCOL_CUT_LOOKAHEAD,
    /* So that framed trace is still in a core's cache when it is unpacked. */
    READING_STEP = 128 * 1024,
    /* So that what the deframer unpacks is still in the nearest cache when it is copied. */
    DEFRAMING_STEP = 8 * 1024,
};

/* The bytes of one stream that are not yet in a chunk. Their memory becomes the next chunk's. */
struct lane {
    const struct stream *stream;
    uint8_t *bytes; /* NULL until the buffer shows the stream, at its start or after a loss */
    size_t size;
    size_t capacity;
    GArray *marks; /* NULL when `bytes` is */
    bool resumes;
    bool lost_before;
    /* The chunk before these bytes, while it may yet have to take them in; or NULL. */
    struct chunk *held;
};

_Static_assert(SMALL_LANE > CHUNK_SIZE + PROTOCOL_CUT_LOOKAHEAD, "a small lane can have a cut");
_Static_assert(LARGE_LANE - (SMALL_LANE - PROTOCOL_CUT_LOOKAHEAD) < SMALL_LANE,
               "what follows a cut fits in a small lane");

struct splitter {
    struct lane *lanes; /* by trace ID; raw trace has only one */
    size_t lane_count;
    struct lane *owner; /* or NULL */
    const struct lane *last_marked;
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
        chunk_memory_free(splitter->lanes[i].bytes, splitter->lanes[i].capacity);
        g_clear_pointer(&splitter->lanes[i].held, chunk_free);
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

static void renew_lane(struct lane *lane)
{
    lane->bytes = chunk_memory_new(SMALL_LANE);
    lane->capacity = SMALL_LANE;
    lane->marks = g_array_new(false, false, sizeof(struct input_mark));
}

/* Notes where the lane's next bytes come from. */
static void add_mark(struct splitter *splitter, struct lane *lane)
{
    if (!lane->bytes)
        renew_lane(lane);
    struct input_mark mark = {(uint32_t)lane->size, splitter->offset};
    g_array_append_val(lane->marks, mark);
    splitter->last_marked = lane;
}

static inline void enter_lane(struct splitter *splitter, struct lane *lane)
{
    if (!lane->bytes || (splitter->mark_interleaving && splitter->last_marked != lane))
        add_mark(splitter, lane);
}

/* Moves the marks of what follows the first `size` bytes. */
static void move_marks(GArray *from, GArray *to, size_t size)
{
    const struct input_mark *marks = (const void *)from->data;
    guint count = 1;
    while (count < from->len && marks[count].byte <= size)
        count++;
    for (guint i = count - 1; i < from->len; i++) {
        struct input_mark mark = {(uint32_t)(MAX(marks[i].byte, size) - size), marks[i].offset};
        g_array_append_val(to, mark);
    }
    g_array_set_size(from, count);
}

static struct chunk *cut_chunk(struct lane *lane, size_t size, bool goes_on)
{
    struct chunk *chunk = g_new0(struct chunk, 1);
    chunk->stream = lane->stream;
    chunk->bytes = g_steal_pointer(&lane->bytes);
    chunk->size = size;
    chunk->capacity = lane->capacity;
    chunk->resumes = lane->resumes;
    chunk->goes_on = goes_on;
    chunk->lost_before = lane->lost_before;
    chunk->marks = g_steal_pointer(&lane->marks);

    lane->size -= size;
    if (lane->size > 0) {
        renew_lane(lane);
        memcpy(lane->bytes, chunk->bytes + size, lane->size);
        move_marks(chunk->marks, lane->marks, size);
    }
    if (size < chunk->capacity / 4 * 3)
        chunk_memory_resize(&chunk->bytes, &chunk->capacity, size, size);
    lane->resumes = goes_on;
    lane->lost_before = false;
    return chunk;
}

static void release_held(struct lane *lane, struct split *split)
{
    if (lane->held && lane->held->size + lane->size >= LARGE_LANE)
        g_ptr_array_add(split->chunks, g_steal_pointer(&lane->held));
}

/* Counts the bytes that have been put at the lane's end, and makes room if it is then full. */
static void extend_lane(struct lane *lane, size_t size, struct split *split)
{
    lane->size += size;
    release_held(lane, split);
    if (lane->size < lane->capacity)
        return;
    const struct unit *unit = &lane->stream->unit;
    const uint8_t *end = lane->bytes + lane->size;
    const uint8_t *cut = unit->protocol->find_cut(unit, lane->bytes + CHUNK_SIZE, end);
    if (cut && end - cut >= PROTOCOL_CUT_LOOKAHEAD) {
        /* A decoder that goes on gives that time to any code before the timestamp. */
        bool goes_on = lane->stream->decoder_type->one_per_stream;
        uint64_t timestamp = unit->protocol->timestamp_at_cut(unit, cut, !goes_on);
        lane->held = cut_chunk(lane, (size_t)(cut - lane->bytes), goes_on);
        lane->held->ending_timestamp = timestamp;
        release_held(lane, split);
    } else if (lane->capacity == LARGE_LANE) {
        g_ptr_array_add(split->chunks, cut_chunk(lane, CHUNK_LIMIT, true));
    } else {
        chunk_memory_resize(&lane->bytes, &lane->capacity, lane->size, LARGE_LANE);
    }
}

static void write_lane(struct lane *lane, const uint8_t *bytes, size_t size, struct split *split)
{
    while (size > 0) {
        size_t part = MIN(size, lane->capacity - lane->size);
        memcpy(lane->bytes + lane->size, bytes, part);
        extend_lane(lane, part, split);
        bytes += part;
        size -= part;
    }
}

/* Undoes a cut, and frees the second chunk. */
static struct chunk *join_chunks(struct chunk *first, struct chunk *second)
{
    for (guint i = 0; i < second->marks->len; i++) {
        struct input_mark mark = g_array_index(second->marks, struct input_mark, i);
        mark.byte += (uint32_t)first->size;
        g_array_append_val(first->marks, mark);
    }
    chunk_memory_resize(&first->bytes, &first->capacity, first->size, first->size + second->size);
    memcpy(first->bytes + first->size, second->bytes, second->size);
    first->size += second->size;
    first->goes_on = second->goes_on;
    first->ending_timestamp = second->ending_timestamp;
    chunk_free(second);
    return first;
}

static void end_lanes(struct splitter *splitter, bool lost_after, struct split *split)
{
    for (size_t id = 0; id < splitter->lane_count; id++) {
        struct lane *lane = &splitter->lanes[id];
        if (!lane->bytes)
            continue;
        struct chunk *chunk = cut_chunk(lane, lane->size, false);
        if (lane->held) /* the rest is too short to be worth a cut */
            chunk = join_chunks(g_steal_pointer(&lane->held), chunk);
        g_ptr_array_add(split->chunks, chunk);
        chunk->ends_buffer = true;
        chunk->lost_after = lost_after;
    }
}

static void take_loss(struct splitter *splitter, struct split *split)
{
    end_lanes(splitter, true, split);
    for (size_t id = 0; id < splitter->lane_count; id++)
        splitter->lanes[id].lost_before = true;
}

static inline void take_piece(struct splitter *splitter, const struct deframed_piece *piece,
                              const uint8_t *bytes, struct split *split)
{
    struct lane *lane = &splitter->lanes[piece->trace_id];
    splitter->offset = splitter->input_offset + piece->offset;
    enter_lane(splitter, lane);
    /* Busy units may take turns every few bytes, and a copy of a fixed size needs no branch. */
    if (piece->size <= DEFRAMED_SLACK && lane->capacity - lane->size > DEFRAMED_SLACK) {
        memcpy(lane->bytes + lane->size, bytes, DEFRAMED_SLACK);
        lane->size += piece->size;
        release_held(lane, split);
    } else {
        write_lane(lane, bytes, piece->size, split);
    }
}

/* Moves what the deframer has unpacked into the lanes. */
static void take_deframed(struct splitter *splitter, struct split *split)
{
    struct deframed *deframed = &splitter->deframed;
    for (size_t i = 0; i < deframed->piece_count; i++) {
        const struct deframed_piece *piece = &deframed->pieces[i];
        if (piece->trace_id >= 0 && splitter->lanes[piece->trace_id].stream)
            take_piece(splitter, piece, deframed->bytes->data + piece->start, split);
        else if (piece->trace_id == PIECE_OF_LOSS)
            take_loss(splitter, split);
        else
            split->stray_bytes += piece->size;
    }
    splitter->offset = splitter->input_offset + deframed->offset;
    split->framing_bytes += deframed->framing_bytes;
    split->stray_bytes += deframed->dropped_bytes;
    deframed->framing_bytes = deframed->dropped_bytes = 0;
    deframed->piece_count = 0;
    g_byte_array_set_size(deframed->bytes, 0);
}

static void add_bytes(struct splitter *splitter, const uint8_t *bytes, size_t size,
                      struct split *split)
{
    split->received_bytes += size;
    if (splitter->deframer_type) {
        for (size_t done = 0; done < size; done += DEFRAMING_STEP) {
            splitter->deframer_type->add(splitter->deframer, bytes + done,
                                         MIN(size - done, DEFRAMING_STEP), &splitter->deframed);
            take_deframed(splitter, split);
        }
    } else if (size > 0) {
        enter_lane(splitter, splitter->owner);
        write_lane(splitter->owner, bytes, size, split);
        splitter->offset += size;
    }
}

/* Raw trace is read straight into the memory that its chunks will have. */
static bool read_raw(struct splitter *splitter, const struct blob *file, struct split *split,
                     GError **error)
{
    struct lane *lane = splitter->owner;
    for (uint64_t done = 0; done < file->size;) {
        enter_lane(splitter, lane);
        size_t part = MIN(file->size - done, lane->capacity - lane->size);
        if (!blob_pread(file->fd, lane->bytes + lane->size, part, file->offset + done, error))
            return false;
        extend_lane(lane, part, split);
        split->received_bytes += part;
        splitter->offset += part;
        done += part;
    }
    return true;
}

static bool read_framed(struct splitter *splitter, const struct blob *file, struct split *split,
                        GError **error)
{
    g_autofree uint8_t *bytes = g_malloc(MIN(file->size, READING_STEP));
    for (uint64_t done = 0; done < file->size; done += READING_STEP) {
        size_t part = MIN(file->size - done, READING_STEP);
        if (!blob_pread(file->fd, bytes, part, file->offset + done, error))
            return false;
        add_bytes(splitter, bytes, part, split);
    }
    return true;
}

bool splitter_add(struct splitter *splitter, const struct blob *bytes, struct split *split,
                  GError **error)
{
    if (!bytes->base64)
        return (splitter->deframer_type ? read_framed : read_raw)(splitter, bytes, split, error);
    size_t size = 0;
    g_autofree uint8_t *decoded = blob_read(bytes, &size, error);
    if (decoded)
        add_bytes(splitter, decoded, size, split);
    return decoded != NULL;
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
    if (owner && !owner->bytes && (lost_after || owner->lost_before))
        add_mark(splitter, owner);
    end_lanes(splitter, lost_after, split);
}

bool splitter_holds(const struct splitter *splitter, const struct stream *stream, uint64_t *offset)
{
    const struct lane *lane = lane_of(splitter, stream);
    bool is_undecided = splitter->deframed.is_undecided;
    if (!lane || (lane->size == 0 && !is_undecided))
        return false;
    if (is_undecided)
        *offset = splitter->offset;
    else
        *offset = g_array_index(lane->held ? lane->held->marks : lane->marks, struct input_mark, 0)
                      .offset;
    return true;
}
