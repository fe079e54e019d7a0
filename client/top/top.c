#include "client/top/top.h"

#include "client/base/member.h"
#include "client/rpc/capture_choice.h"
#include "client/rpc/summary.h"
#include "client/top/screen.h"
#include "client/top/top_threads.h"
#include "proto/wire.h"

enum {
    /*
     * After a poll, wait at least this many times as long as it took, so as not to load the daemon.
     */
    REST_FACTOR = 3,
    OVERDUE_SECONDS = 3,
    PRINTED_COLUMNS = 120,
    PRINTED_ROWS = 50,
    /* Of more threads than this, only the busiest are asked where they are. */
    MOST_STACKS = 128,
};

struct top {
    struct live *live;
    const struct top_settings *settings;
    struct top_screen *screen; /* NULL when one page is printed */
    struct event *timer;
    struct event *overdue;
    double asked_at;
    double polled_at;
    json_t *parameters; /* of the polls */
    struct top_sums *sums;
    struct poll_result *polled; /* NULL before the first answer */
    struct poll_result *earlier;
    json_t *stacks;
    json_int_t chosen_id; /* 0 for all captures */
    GError *trouble;
    struct view view; /* the user's choices */
};

static struct poll_result *pick_captures(const struct top *top)
{
    struct poll_result *shown = poll_result_new();
    if (!top->polled)
        return shown;
    g_autoptr(json_t) statuses = poll_result_statuses(top->polled);
    g_autoptr(json_t) picked = capture_choice_pick(top->live->selection, statuses);
    bool has_chosen = false;
    for (size_t i = 0; i < json_array_size(picked); i++)
        has_chosen |= member_number(json_array_get(picked, i), "id") == top->chosen_id;
    for (size_t i = 0; i < json_array_size(picked); i++) {
        json_t *status = json_array_get(picked, i);
        if (!has_chosen || member_number(status, "id") == top->chosen_id)
            poll_result_add(shown, status, 0);
    }
    return shown;
}

static struct view view_of(const struct top *top, const struct poll_result *shown)
{
    struct view view = top->view;
    view.polled = shown;
    view.earlier = top->earlier ?: top->polled;
    view.stacks = top->stacks;
    view.sums = top->sums;
    view.trouble = top->trouble ? top->trouble->message : NULL;
    return view;
}

static void choose_next_capture(struct top *top)
{
    json_int_t next = 0;
    for (size_t i = 0; !next && top->polled && i < top->polled->count; i++) {
        json_int_t id = member_number(top->polled->captures[i].status, "id");
        next = id > top->chosen_id ? id : 0;
    }
    top->chosen_id = next;
}

static void show(const struct top *top)
{
    g_autoptr(PollResult) shown = pick_captures(top);
    struct view view = view_of(top, shown);
    screen_paint(&view);
}

static bool print(struct top *top, struct output *output, GError **error)
{
    g_autoptr(PollResult) shown = pick_captures(top);
    if (!top->trouble && top_sums_lack_time(top->sums, shown))
        g_set_error(&top->trouble, G_FILE_ERROR, G_FILE_ERROR_INVAL, PAGE_LACKS_TIME);
    if (top->trouble) {
        g_propagate_error(error, g_steal_pointer(&top->trouble));
        return false;
    }
    struct view view = view_of(top, shown);
    g_autoptr(GArray) page = page_compose(&view, PRINTED_COLUMNS, PRINTED_ROWS);
    for (guint i = 0; i < page->len; i++)
        output_printf(output, "%s\n", g_strchomp(g_array_index(page, struct line, i).text));
    for (size_t i = 0; top->live->socket_path && i < shown->count; i++)
        summary_say_limits(shown->captures[i].status, SUMMARY_OF_THREADS);
    return true;
}

static void on_key(int key, void *user_data)
{
    struct top *top = user_data;
    if (key == 'q') {
        event_base_loopbreak(top->live->base);
        return;
    }
    if (key == 'r')
        top->view.recent = !top->view.recent;
    else if (key == 's')
        top->view.order = (top->view.order + 1) % SORT_COUNT;
    else if (key == 'c')
        choose_next_capture(top);
    else if (key == 'p' || key == ' ')
        top->view.paused = !top->view.paused;
    show(top);
}

static void end_refresh(struct top *top)
{
    event_del(top->overdue);
    top->view.is_overdue = false;
    /* A printed page needs two polls for its rates, unless the capture is already complete. */
    if (!top->screen && (top->trouble || top->earlier || !top->live->socket_path)) {
        event_base_loopbreak(top->live->base);
        return;
    }
    if (top->screen)
        show(top);
    double spent = live_now() - top->asked_at;
    double rest = top->screen ? REST_FACTOR * spent : 0;
    live_set_timer(top->timer, MAX(top->settings->interval - spent, rest));
}

static void on_stacks(const struct reply *reply, void *user_data)
{
    struct top *top = user_data;
    if (!top->live->queries)
        return; /* it is stopping */
    g_autoptr(json_t) parameters = reply_parse(reply, NULL);
    if (parameters) {
        json_decref(top->stacks);
        top->stacks = json_incref(json_object_get(parameters, "stacks"));
    }
    end_refresh(top);
}

/* NULL to ask about all threads. A filter cannot name one that has only a CPU. */
static json_t *list_busiest(const struct top *top)
{
    g_autoptr(PollResult) shown = pick_captures(top);
    size_t count = 0;
    for (size_t i = 0; i < top->polled->count; i++)
        count += json_array_size(json_object_get(top->polled->captures[i].status, "threads"));
    if (count <= MOST_STACKS)
        return NULL;
    struct view view = view_of(top, shown);
    g_autoptr(GArray) threads = top_threads_list(&view);
    g_autoptr(json_t) tids = json_array();
    for (guint i = 0; i < MIN(threads->len, MOST_STACKS); i++) {
        const json_t *thread = g_array_index(threads, struct top_thread, i).thread;
        if (json_is_integer(json_object_get(thread, "tid")))
            json_array_append(tids, json_object_get(thread, "tid"));
        else if (json_is_integer(json_object_get(thread, "cpu")))
            return NULL;
    }
    return g_steal_pointer(&tids);
}

static void ask_for_stacks(struct top *top)
{
    g_autoptr(json_t) parameters = json_deep_copy(top->live->selection);
    json_t *tids = list_busiest(top);
    if (tids) {
        g_autoptr(json_t) narrowed = json_pack("{s{so}}", "filter", "tids", tids);
        json_object_update_recursive(parameters, narrowed);
    }
    query_queue_call(top->live->queries, "GetStacks", parameters, on_stacks, top);
}

static void keep_poll(struct top *top, struct poll_result *polled)
{
    top->view.seconds = top->asked_at - top->polled_at;
    top->polled_at = top->asked_at;
    poll_result_free(top->earlier);
    top->earlier = top->polled;
    top->polled = polled;
    g_clear_error(&top->trouble);
    top_sums_add(top->sums, polled, &top->trouble);
}

static void on_poll(struct poll_result *polled, const GError *error, void *user_data)
{
    struct top *top = user_data;
    if (!top->live->queries)
        return; /* it is stopping */
    if (polled && !top->view.paused) {
        keep_poll(top, polled);
        ask_for_stacks(top);
        return;
    }
    poll_result_free(polled);
    if (!top->view.paused) {
        g_clear_error(&top->trouble);
        top->trouble = g_error_copy(error);
    }
    end_refresh(top);
}

static void on_overdue(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *user_data)
{
    struct top *top = user_data;
    top->view.is_overdue = true;
    show(top);
}

static void on_timer(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *user_data)
{
    struct top *top = user_data;
    struct live *live = top->live;
    if (top->view.paused) {
        live_set_timer(top->timer, top->settings->interval);
        return;
    }
    top->asked_at = live_now();
    poll_result_fetch(live->queries,
                      (struct poll_request){.parameters = top->parameters,
                                            .earlier = top->polled,
                                            .lists_threads = true},
                      on_poll, top);
    if (top->screen)
        live_set_timer(top->overdue, OVERDUE_SECONDS);
}

bool top_run(struct live *live, const struct top_settings *settings, struct output *output,
             GError **error)
{
    bool prints = settings->once || !output->is_terminal;
    struct top top = {
        .live = live,
        .settings = settings,
        .view = {.recent = settings->recent,
                 .weighs_time = live->options->weighs_time,
                 .is_filtered = json_object_size(live->options->filter) > 0,
                 .has_keys = !prints,
                 .seconds = 1},
    };
    if (!prints && !(top.screen = screen_open(live->base, on_key, &top, error)))
        return false;
    top.sums = top_sums_new(live->options->weighs_time);
    top.parameters = json_copy(live->selection);
    top_sums_ask(top.sums, top.parameters);
    top.timer = evtimer_new(live->base, on_timer, &top);
    top.overdue = evtimer_new(live->base, on_overdue, &top);
    live_set_timer(top.timer, 0);
    event_base_dispatch(live->base);
    live_hang_up(live);
    screen_close(top.screen);

    bool succeeded = !prints || print(&top, output, error);
    event_free(top.timer);
    event_free(top.overdue);
    top_sums_free(top.sums);
    json_decref(top.parameters);
    poll_result_free(top.polled);
    poll_result_free(top.earlier);
    json_decref(top.stacks);
    g_clear_error(&top.trouble);
    return succeeded;
}
