#include "client/web/pages.h"

enum {
    MAX_PAGES = 64,
    MAX_BYTES = 128 << 20,
    /* Twice the longest span that a page shows. */
    KEPT_SECONDS = 120,
    /* A page does not say that it has closed, and its bookmarks cost the daemon. */
    MAX_CONNECTED = 4,
    IDLE_SECONDS = 300,
    /* Each page has a range of this many numbers. */
    NUMBER_BITS = 22,
};

struct page {
    struct pages *pages;
    unsigned number; /* of its latest poll */
    json_t *filter;
    struct query_queue *queries; /* or NULL */
    struct event *idle;
    struct poll_result *polled; /* or NULL */
    struct page_history *history;

    /* Of the poll that is under way; or NULL. */
    page_handler handler;
    void *user_data;
};

struct pages {
    struct live *live;
    GQueue all; /* the one that asked last comes first */
    unsigned next_range;
};

/*
 * A page may outlive the server, so ranges start at random to keep it from matching a new server's.
 */
struct pages *pages_new(struct live *live)
{
    struct pages *pages = g_new0(struct pages, 1);
    pages->live = live;
    pages->next_range = g_random_int();
    return pages;
}

static void disconnect(struct page *page)
{
    if (page->queries)
        live_return_queue(page->pages->live, g_steal_pointer(&page->queries));
    event_del(page->idle);
}

static void on_idle(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *page)
{
    disconnect(page);
}

static struct page *page_new(struct pages *pages, json_t *filter)
{
    struct page *page = g_new(struct page, 1);
    *page = (struct page){
        .pages = pages,
        .number =
            pages->next_range++ << NUMBER_BITS | g_random_int_range(0, 1 << (NUMBER_BITS - 1)),
        .filter = json_incref(filter),
        .idle = evtimer_new(pages->live->base, on_idle, page),
        .history = page_history_new(),
    };
    return page;
}

static void page_free(void *pointer)
{
    struct page *page = pointer;
    disconnect(page);
    event_free(page->idle);
    json_decref(page->filter);
    poll_result_free(page->polled);
    page_history_free(page->history);
    g_free(page);
}

void pages_free(struct pages *pages)
{
    g_queue_clear_full(&pages->all, page_free);
    g_free(pages);
}

static bool are_of_one_page(unsigned number, unsigned other)
{
    return (number ^ other) >> NUMBER_BITS == 0;
}

/* Those that have not asked for the longest give way. */
static void keep_within_limits(struct pages *pages, const struct page *spared)
{
    size_t bytes = 0;
    unsigned count = 0;
    for (GList *link = pages->all.head, *next = NULL; link; link = next) {
        struct page *page = link->data;
        next = link->next;
        count++;
        page_history_trim(page->history, KEPT_SECONDS);
        if (bytes + page_history_size(page->history) > MAX_BYTES)
            page_history_trim(page->history, 0);
        bytes += page_history_size(page->history);
        if (page->handler || page == spared)
            continue;
        if (count > MAX_CONNECTED)
            disconnect(page);
        if (count > MAX_PAGES || bytes > MAX_BYTES) {
            g_queue_delete_link(&pages->all, link);
            page_free(page);
        }
    }
}

static void on_poll(struct poll_result *polled, const GError *error, void *user_data)
{
    struct page *page = user_data;
    page_handler handler = page->handler;
    page->handler = NULL;
    live_set_timer(page->idle, IDLE_SECONDS);
    if (polled) {
        poll_result_free(page->polled);
        page->polled = polled;
        page_history_add(page->history, polled, ++page->number);
    }
    keep_within_limits(page->pages, page);
    handler(polled, page->number, error, page->user_data);
    for (size_t i = 0; polled && i < polled->count; i++) {
        struct polled_capture *capture = &polled->captures[i];
        g_clear_pointer(&capture->reading, g_free);
        if (page_history_is_too_large(page->history, capture->status))
            capture->bookmark = 0;
    }
}

/* Takes it out of the list. */
static struct page *take_page(struct pages *pages, unsigned after, json_t *filter)
{
    for (GList *link = pages->all.head; link; link = link->next) {
        struct page *page = link->data;
        if (page->number == after && !page->handler && are_of_one_page(after, after + 1) &&
            json_equal(page->filter, filter)) {
            g_queue_delete_link(&pages->all, link);
            return page;
        }
    }
    return page_new(pages, filter);
}

void pages_poll(struct pages *pages, struct page_request request, page_handler handler,
                void *user_data)
{
    struct page *page =
        take_page(pages, request.after, json_object_get(request.parameters, "filter"));
    g_queue_push_head(&pages->all, page);
    page->handler = handler;
    page->user_data = user_data;
    event_del(page->idle);
    /* The page may no longer show a capture in which it has a bookmark. */
    if (request.wants_whole)
        disconnect(page);
    page->queries = page->queries ?: live_borrow_queue(pages->live);
    poll_result_fetch(page->queries,
                      (struct poll_request){.parameters = request.parameters,
                                            .earlier = request.wants_whole ? NULL : page->polled},
                      on_poll, page);
}

struct page_span *pages_select(const struct pages *pages, const json_t *selection, unsigned since,
                               unsigned until)
{
    for (const GList *link = pages->all.head; link; link = link->next) {
        const struct page *page = link->data;
        if (are_of_one_page(page->number, until) && until <= page->number &&
            (since == 0 || are_of_one_page(since, until)))
            return page_history_select(page->history, selection, since, until);
    }
    return NULL;
}
