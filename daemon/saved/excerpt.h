/*
 * An excerpt is a span of a capture with all that is needed to decode it again: its trace, its
 * sideband, the threads' states at its start, and its code. It is what a clip holds, and what a
 * saved file does. It is a set of tables of plain numbers (tables.h), so it refers to no capture.
 *
 * For workers. Several may read an excerpt at once.
 */
#pragma once

#include "daemon/image/image.h"
#include "daemon/saved/tables.h"

struct excerpt {
    struct budget *budget;
    /* By table, an array of int64_t: the cells of each row in turn. It is NULL while empty. */
    GArray *cells[TABLE_COUNT];
    GPtrArray *texts; /* a text's or some bytes' cell is the index in these, plus one */
    GPtrArray *bytes;
    GStringChunk *strings;
    uint64_t size; /* about how many bytes all those take */

    /* References from the registry, or NULLs. In a file, TABLE_IMAGES has them instead. */
    GPtrArray *images;
    GPtrArray *named_offsets; /* by image, an array of the offsets that rows name; or NULL */
};

/* The budget is that of the user who holds its images. */
struct excerpt *excerpt_new(struct budget *budget);
void excerpt_free(struct excerpt *excerpt);

typedef struct excerpt Excerpt;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Excerpt, excerpt_free)

size_t excerpt_row_count(const struct excerpt *excerpt, enum table_id table);

/* Adds rows whose cells are 0, and returns the index of the first. */
size_t excerpt_add_rows(struct excerpt *excerpt, enum table_id table, size_t count);

/* It is valid until rows are added. */
int64_t *excerpt_row(const struct excerpt *excerpt, enum table_id table, size_t row);

/* These two return the cell for it. The first copies the text, and the second takes the bytes. */
int64_t excerpt_add_text(struct excerpt *excerpt, const char *text);
int64_t excerpt_add_bytes(struct excerpt *excerpt, GBytes *bytes);

static inline const char *excerpt_text(const struct excerpt *excerpt, int64_t cell)
{
    return cell > 0 ? excerpt->texts->pdata[cell - 1] : NULL;
}

static inline GBytes *excerpt_bytes(const struct excerpt *excerpt, int64_t cell)
{
    return cell > 0 ? excerpt->bytes->pdata[cell - 1] : NULL;
}
