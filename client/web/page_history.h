/*
 * The readings (client/live/poll_result.h) that one page has been given, packed. The page adds them
 * up as it gets them, and names two polls by number to download exactly what it shows. Only the
 * event loop's thread may call, but any may use a selection.
 */
#pragma once

#include "client/live/poll_result.h"
#include "client/profile/profile.h"

struct page_history;

struct page_history *page_history_new(void);
void page_history_free(struct page_history *history);

/* How many bytes it holds. */
size_t page_history_size(const struct page_history *history);

/* Adds the poll's readings under the next number, and forgets the captures that it lacks. */
void page_history_add(struct page_history *history, const struct poll_result *polled,
                      unsigned number);

/* Forgets the readings that a whole one replaced at least this long ago. */
void page_history_trim(struct page_history *history, double seconds);

/* Whether the capture's next reading should be whole, so that its earlier ones can go. */
bool page_history_is_too_large(const struct page_history *history, const json_t *status);

/* What was read after one poll and up to another. */
struct page_span;

/* `since` is 0 for the start. NULL if those polls are no longer kept. */
struct page_span *page_history_select(const struct page_history *history, const json_t *selection,
                                      unsigned since, unsigned until);
void page_span_free(struct page_span *span);

/* `thread` may be NULL: see interval.h. Threads keep their IDs only in a span from the start. */
struct profile *page_span_add_up(const struct page_span *span, json_t *thread, GError **error);
