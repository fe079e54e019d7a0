/*
 * The pages that are showing a profile. Each has its own series of polls, so that it gets only what
 * has changed since it last asked. Each poll has a number, which is not 0, and the page is known by
 * its latest. Only the event loop's thread may call.
 */
#pragma once

#include "client/live/live.h"
#include "client/web/page_history.h"

struct pages;

/* Call live_hang_up() before freeing it. */
struct pages *pages_new(struct live *live);
void pages_free(struct pages *pages);

/* It may steal the result's readings. If the poll failed, there is only the error. */
typedef void (*page_handler)(struct poll_result *polled, unsigned number, const GError *error,
                             void *user_data);

struct page_request {
    json_t *parameters; /* borrowed */
    unsigned after;     /* with a number that is no page's latest, this is a new page */
    bool wants_whole;
};

/* The handler is called once, from the loop. */
void pages_poll(struct pages *pages, struct page_request request, page_handler handler,
                void *user_data);

/* As page_history_select(), for the page that had those polls. */
struct page_span *pages_select(const struct pages *pages, const json_t *selection, unsigned since,
                               unsigned until);
