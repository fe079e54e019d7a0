/*
 * Splits one AUX buffer, which may come in parts, into chunks of its streams. Where it cuts depends
 * on the bytes alone. A framed buffer first goes through its protocol's deframer.
 * It changes no stream, so it needs no lock; one worker at a time may use it.
 */
#pragma once

#include "daemon/base/blob.h"
#include "daemon/store/chunk.h"

struct splitter;

struct splitter_setup {
    const struct stream *owner; /* all raw trace, and any loss, is its; may be NULL */
    /* The streams that framed trace can be of, the owner among them. NULL for raw trace. */
    const GPtrArray *framed_streams;
    bool lost_before;
    bool mark_interleaving; /* note exactly how the streams' bytes alternate */
    uint64_t input_offset;
};

/* What became of some bytes. */
struct split {
    GPtrArray *chunks; /* the caller's, with no origin yet; in order within each stream */
    uint64_t received_bytes;
    uint64_t framing_bytes;
    uint64_t stray_bytes; /* of no known stream */
};

struct splitter *splitter_new(const struct splitter_setup *setup);
void splitter_free(struct splitter *splitter);

/* If it cannot read all the bytes, it may have taken some of them. Workers only. */
bool splitter_add(struct splitter *splitter, const struct blob *bytes, struct split *split,
                  GError **error);

/* See `truncated` in the interface file. */
void splitter_finish(struct splitter *splitter, bool truncated, struct split *split);

/* Whether bytes of the stream are held back, and from where in the input. */
bool splitter_holds(const struct splitter *splitter, const struct stream *stream, uint64_t *offset);
