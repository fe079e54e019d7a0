#include "client/web/page_history.h"

#include "client/base/compress.h"
#include "client/live/interval.h"
#include "client/live/live.h"
#include "client/live/readings.h"
#include "client/rpc/capture_choice.h"

struct kept_reading {
    unsigned number; /* of its poll */
    bool is_whole;
    double time;
    GBytes *packed;
};

struct capture_history {
    json_t *status;
    GArray *readings;          /* oldest first, and that one is whole */
    struct readings_size size; /* from the newest whole one on */
};

struct page_history {
    GPtrArray *captures;
    unsigned oldest_number; /* of the polls whose readings are all kept */
};

struct page_span {
    GPtrArray *captures; /* an array of readings for each */
    unsigned since;
};

static struct kept_reading *reading_at(const GArray *readings, guint index)
{
    return &g_array_index(readings, struct kept_reading, index);
}

static void clear_reading(void *reading)
{
    g_bytes_unref(((struct kept_reading *)reading)->packed);
}

static GArray *readings_new(void)
{
    GArray *readings = g_array_new(false, false, sizeof(struct kept_reading));
    g_array_set_clear_func(readings, clear_reading);
    return readings;
}

static void free_readings(void *readings)
{
    g_array_unref(readings);
}

static void free_capture(void *pointer)
{
    struct capture_history *capture = pointer;
    json_decref(capture->status);
    free_readings(capture->readings);
    g_free(capture);
}

struct page_history *page_history_new(void)
{
    struct page_history *history = g_new0(struct page_history, 1);
    history->captures = g_ptr_array_new_with_free_func(free_capture);
    return history;
}

void page_history_free(struct page_history *history)
{
    g_ptr_array_unref(history->captures);
    g_free(history);
}

static struct capture_history *capture_at(const struct page_history *history, guint index)
{
    return history->captures->pdata[index];
}

size_t page_history_size(const struct page_history *history)
{
    size_t size = 0;
    for (guint i = 0; i < history->captures->len; i++) {
        const GArray *readings = capture_at(history, i)->readings;
        for (guint j = 0; j < readings->len; j++)
            size += g_bytes_get_size(reading_at(readings, j)->packed);
    }
    return size;
}

static struct capture_history *find(const struct page_history *history, const json_t *status)
{
    for (guint i = 0; i < history->captures->len; i++) {
        if (poll_is_same_capture(capture_at(history, i)->status, status))
            return capture_at(history, i);
    }
    return NULL;
}

static void add_reading(struct page_history *history, const struct polled_capture *polled,
                        unsigned number)
{
    struct capture_history *capture = find(history, polled->status);
    if (!capture) {
        capture = g_new0(struct capture_history, 1);
        capture->status = json_incref(polled->status);
        capture->readings = readings_new();
        g_ptr_array_add(history->captures, capture);
    }
    struct kept_reading reading = {number, polled->is_whole, live_now(),
                                   compress_pack(polled->reading)};
    g_array_append_val(capture->readings, reading);
    readings_size_add(&capture->size, reading.packed, reading.is_whole);
}

void page_history_add(struct page_history *history, const struct poll_result *polled,
                      unsigned number)
{
    for (guint i = history->captures->len; i-- > 0;) {
        if (!poll_result_find(polled, capture_at(history, i)->status))
            g_ptr_array_remove_index(history->captures, i);
    }
    for (size_t i = 0; i < polled->count; i++) {
        if (polled->captures[i].reading)
            add_reading(history, &polled->captures[i], number);
    }
}

void page_history_trim(struct page_history *history, double seconds)
{
    double latest = live_now() - seconds;
    for (guint i = 0; i < history->captures->len; i++) {
        GArray *readings = capture_at(history, i)->readings;
        guint first = 0;
        for (guint j = 1; j < readings->len && reading_at(readings, j)->time <= latest; j++)
            first = reading_at(readings, j)->is_whole ? j : first;
        if (first == 0)
            continue;
        history->oldest_number = MAX(history->oldest_number, reading_at(readings, first)->number);
        g_array_remove_range(readings, 0, first);
    }
}

bool page_history_is_too_large(const struct page_history *history, const json_t *status)
{
    const struct capture_history *capture = find(history, status);
    return capture && readings_are_too_large(capture->size);
}

/* Leaves out those that a whole reading had replaced by the span's start. */
static GArray *select_readings(const GArray *readings, unsigned since, unsigned until)
{
    GArray *selected = readings_new();
    for (guint i = 0; i < readings->len && reading_at(readings, i)->number <= until; i++) {
        const struct kept_reading *reading = reading_at(readings, i);
        if (reading->is_whole && (since == 0 || reading->number <= since))
            g_array_set_size(selected, 0);
        g_bytes_ref(reading->packed);
        g_array_append_vals(selected, reading, 1);
    }
    return selected;
}

struct page_span *page_history_select(const struct page_history *history, const json_t *selection,
                                      unsigned since, unsigned until)
{
    if ((since ?: until) < history->oldest_number)
        return NULL;
    struct page_span span = {g_ptr_array_new_with_free_func(free_readings), since};
    for (guint i = 0; i < history->captures->len; i++) {
        const struct capture_history *capture = capture_at(history, i);
        if (capture_choice_include(selection, capture->status))
            g_ptr_array_add(span.captures, select_readings(capture->readings, since, until));
    }
    return g_memdup2(&span, sizeof span);
}

void page_span_free(struct page_span *span)
{
    g_ptr_array_unref(span->captures);
    g_free(span);
}

static bool add_capture(struct interval *interval, const GArray *readings, unsigned since,
                        GError **error)
{
    g_autoptr(GPtrArray) so_far = g_ptr_array_new();
    for (guint i = 0; i < readings->len; i++) {
        const struct kept_reading *kept = reading_at(readings, i);
        if (kept->number > since) {
            g_autoptr(RawProfile) reading = readings_unpack(kept->packed, error);
            struct earlier_readings repeated = {.packed = kept->is_whole ? so_far : NULL};
            if (!reading || !interval_add(interval, reading, repeated, error))
                return false;
        }
        if (kept->is_whole)
            g_ptr_array_set_size(so_far, 0);
        g_ptr_array_add(so_far, kept->packed);
    }
    return true;
}

struct profile *page_span_add_up(const struct page_span *span, json_t *thread, GError **error)
{
    g_autoptr(Interval) interval =
        interval_new((struct interval_settings){thread, .keeps_ids = span->since == 0});
    for (guint i = 0; i < span->captures->len; i++) {
        if (!add_capture(interval, span->captures->pdata[i], span->since, error))
            return NULL;
    }
    return interval_finish(g_steal_pointer(&interval), NULL);
}
