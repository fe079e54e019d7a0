#include "daemon/store/splitter.h"

#include "daemon/decode/port.h"

#include <string.h>

enum {
    /* A chunk's flow is about twelve times its size, and should stay in a core's cache. */
    CHUNK_SIZE = 32 * 1024,
    /* With no place to cut by here, the next chunk goes on with the same decoder. */
    CHUNK_LIMIT = 2 * CHUNK_SIZE,
    /* A lane is looked at only when it has all that the choice of a cut can depend on. */
    LANE_FULL = CHUNK_LIMIT + DECODER_CUT_LOOKAHEAD,
    LANE_CAPACITY = LANE_FULL + FORMATTER_FRAME_SIZE,
    NULL_ID = 0, /* padding */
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
    struct splitter_setup setup;
    struct lane lanes[FORMATTER_ID_COUNT];
    const struct lane *last_written;
    uint64_t offset; /* in the input, of the frame or bytes in hand */
    uint8_t id;
    uint8_t partial_frame[FORMATTER_FRAME_SIZE];
    size_t partial_size;
    GByteArray *start; /* of framed trace, until it shows whether it came through a port */
    struct port port;  /* its `frames` are NULL if it did not */
};

struct splitter *splitter_new(const struct splitter_setup *setup)
{
    struct splitter *splitter = g_new0(struct splitter, 1);
    splitter->setup = *setup;
    splitter->offset = setup->input_offset;
    splitter->id = FORMATTER_NO_ID;
    splitter->start = setup->framed ? g_byte_array_new() : NULL;
    for (size_t id = 0; id < FORMATTER_ID_COUNT; id++) {
        splitter->lanes[id].stream = setup->by_id[id];
        splitter->lanes[id].lost_before = setup->lost_before;
    }
    if (setup->owner)
        splitter->lanes[setup->owner->unit.trace_id].stream = setup->owner;
    return splitter;
}

void splitter_free(struct splitter *splitter)
{
    if (!splitter)
        return;
    for (size_t id = 0; id < FORMATTER_ID_COUNT; id++) {
        g_free(splitter->lanes[id].bytes);
        g_clear_pointer(&splitter->lanes[id].marks, g_array_unref);
    }
    g_clear_pointer(&splitter->start, g_byte_array_unref);
    g_clear_pointer(&splitter->port.frames, g_byte_array_unref);
    g_free(splitter);
}

/* Notes where the lane's next bytes come from. */
static void enter_lane(struct splitter *splitter, struct lane *lane)
{
    if (!lane->bytes) {
        lane->bytes = g_malloc(LANE_CAPACITY);
        lane->marks = g_array_new(false, false, sizeof(struct input_mark));
    }
    if (lane->marks->len == 0 || splitter->setup.mark_interleaving) {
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
    const uint8_t *cut =
        decoder_find_cut(&lane->stream->unit, lane->bytes + CHUNK_SIZE, lane->bytes + LANE_FULL);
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
    for (size_t id = 0; id < FORMATTER_ID_COUNT; id++) {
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
    for (size_t id = 0; id < FORMATTER_ID_COUNT; id++)
        splitter->lanes[id].lost_before = true;
    splitter->id = FORMATTER_NO_ID;
}

static void take_frame(struct splitter *splitter, const uint8_t *bytes, struct split *split)
{
    split->framing_bytes += FORMATTER_FRAME_SIZE;
    if (formatter_is_barrier(bytes)) {
        take_loss(splitter, split);
        return;
    }
    struct formatter_frame frame;
    formatter_unpack(bytes, &splitter->id, &frame);
    for (const struct formatter_piece *piece = frame.pieces;
         piece < frame.pieces + frame.piece_count; piece++) {
        if (piece->id == NULL_ID)
            continue;
        split->framing_bytes -= piece->size;
        if (piece->id != FORMATTER_NO_ID && splitter->lanes[piece->id].stream)
            write_lane(splitter, &splitter->lanes[piece->id], frame.data + piece->start,
                       piece->size, split);
        else
            split->stray_bytes += piece->size;
    }
}

/* Takes frames for as long as they only go on with the lane last written. Returns how many. */
static size_t take_plain_frames(struct splitter *splitter, const uint8_t *bytes, size_t count)
{
    if (splitter->id == FORMATTER_NO_ID || splitter->last_written != &splitter->lanes[splitter->id])
        return 0;
    struct lane *lane = &splitter->lanes[splitter->id];
    size_t limit = MIN(count, (LANE_FULL - 1 - lane->size) / FORMATTER_FRAME_DATA_SIZE);
    size_t taken = formatter_unpack_plain(bytes, limit, lane->bytes + lane->size);
    lane->size += taken * FORMATTER_FRAME_DATA_SIZE;
    return taken;
}

static void take_frames(struct splitter *splitter, const uint8_t *bytes, size_t count,
                        struct split *split)
{
    while (count > 0) {
        size_t taken = take_plain_frames(splitter, bytes, count);
        split->framing_bytes += taken * (FORMATTER_FRAME_SIZE - FORMATTER_FRAME_DATA_SIZE);
        splitter->offset += taken * FORMATTER_FRAME_SIZE;
        if (taken < count) {
            take_frame(splitter, bytes + taken++ * FORMATTER_FRAME_SIZE, split);
            splitter->offset += FORMATTER_FRAME_SIZE;
        }
        bytes += taken * FORMATTER_FRAME_SIZE;
        count -= taken;
    }
}

static void add_framed(struct splitter *splitter, const uint8_t *bytes, size_t size,
                       struct split *split)
{
    if (splitter->partial_size > 0) {
        size_t part = MIN(size, FORMATTER_FRAME_SIZE - splitter->partial_size);
        memcpy(splitter->partial_frame + splitter->partial_size, bytes, part);
        splitter->partial_size += part;
        if (splitter->partial_size < FORMATTER_FRAME_SIZE)
            return;
        take_frames(splitter, splitter->partial_frame, 1, split);
        bytes += part;
        size -= part;
    }
    take_frames(splitter, bytes, size / FORMATTER_FRAME_SIZE, split);
    splitter->partial_size = size % FORMATTER_FRAME_SIZE;
    memcpy(splitter->partial_frame, bytes + size - splitter->partial_size, splitter->partial_size);
}

static void add_from_port(struct splitter *splitter, const uint8_t *bytes, size_t size,
                          struct split *split)
{
    struct port *port = &splitter->port;
    while (size > 0) {
        bool is_broken = false;
        size_t taken = port_take(port, bytes, size, &is_broken);
        take_frames(splitter, port->frames->data, port->certain / FORMATTER_FRAME_SIZE, split);
        port_forget_certain(port);
        if (is_broken)
            take_loss(splitter, split);
        split->framing_bytes += port->sync_bytes;
        split->stray_bytes += port->dropped_bytes;
        splitter->offset += port->sync_bytes + port->dropped_bytes;
        port->sync_bytes = port->dropped_bytes = 0;
        bytes += taken;
        size -= taken;
    }
}

static void add_formatted(struct splitter *splitter, const uint8_t *bytes, size_t size,
                          struct split *split)
{
    if (splitter->port.frames)
        add_from_port(splitter, bytes, size, split);
    else if (size > 0)
        add_framed(splitter, bytes, size, split);
}

static void take_start(struct splitter *splitter, struct split *split)
{
    g_autoptr(GByteArray) start = g_steal_pointer(&splitter->start);
    if (port_recognise(start->data, start->len))
        splitter->port.frames = g_byte_array_new();
    add_formatted(splitter, start->data, start->len, split);
}

void splitter_add(struct splitter *splitter, const uint8_t *bytes, size_t size, struct split *split)
{
    const struct stream *owner = splitter->setup.owner;
    if (size == 0)
        return;
    if (splitter->start) {
        size_t part = MIN(size, PORT_SYNC_PERIOD - splitter->start->len);
        g_byte_array_append(splitter->start, bytes, (guint)part);
        if (splitter->start->len < PORT_SYNC_PERIOD)
            return;
        take_start(splitter, split);
        bytes += part;
        size -= part;
    }
    if (splitter->setup.framed) {
        add_formatted(splitter, bytes, size, split);
        return;
    }
    write_lane(splitter, &splitter->lanes[owner->unit.trace_id], bytes, size, split);
    splitter->offset += size;
}

void splitter_finish(struct splitter *splitter, bool truncated, struct split *split)
{
    if (splitter->start)
        take_start(splitter, split);
    const GByteArray *last = splitter->port.frames;
    if (last) { /* a probe stops anywhere in a frame, which is no loss */
        take_frames(splitter, last->data, last->len / FORMATTER_FRAME_SIZE, split);
        split->stray_bytes += last->len % FORMATTER_FRAME_SIZE;
    }
    bool lost_after = truncated || splitter->partial_size > 0;
    split->stray_bytes += splitter->partial_size;
    if (splitter->setup.owner) { /* it must hear of a loss even if none of its bytes are left */
        struct lane *lane = &splitter->lanes[splitter->setup.owner->unit.trace_id];
        if (lane->size == 0 && (lost_after || lane->lost_before)) {
            enter_lane(splitter, lane);
            lane->has_chunks = true;
        }
    }
    end_lanes(splitter, lost_after, split);
}

bool splitter_holds(const struct splitter *splitter, const struct stream *stream, uint64_t *offset)
{
    const struct lane *lane = &splitter->lanes[stream->unit.trace_id];
    bool may_be_in_start = splitter->start && splitter->start->len > 0;
    if (lane->stream != stream || (lane->size == 0 && !may_be_in_start))
        return false;
    *offset = may_be_in_start ? splitter->offset
                              : g_array_index(lane->marks, struct input_mark, 0).offset;
    return true;
}
