#include "client/top/top.h"

#include "client/base/member.h"
#include "client/live/interval.h"
#include "client/live/poll_result.h"
#include "client/rpc/capture_choice.h"
#include "client/rpc/summary.h"
#include "client/top/screen.h"
#include "proto/wire.h"

enum {
    /*
     * After a poll, wait at least this many times as long as it took, so as not to load the daemon.
     */
    REST_FACTOR = 3,
    OVERDUE_SECONDS = 3,
    PRINTED_COLUMNS = 120,
    PRINTED_ROWS = 50,
};

struct top {
    struct live *live;
    const struct top_settings *settings;
    struct top_screen *screen; /* NULL when one page is printed */
    struct event *timer;
    struct event *overdue;
    double asked_at;
    double polled_at;
    struct poll_result *polled; /* NULL before the first answer */
    struct poll_result *earlier;
    json_t *stacks;
    json_int_t chosen_id; /* 0 for all captures */
    GError *trouble;
    struct view view; /* the user's choices */

    /*
     * What is shown. It is kept until there is a new poll, or the user changes the capture or
     * `recent`.
     */
    struct poll_result *shown;
    struct profile *profile;
    struct function_tree *tree;
    GError *tree_error;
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
        const json_t *status = json_array_get(picked, i);
        if (!has_chosen || member_number(status, "id") == top->chosen_id)
            poll_result_add(shown, poll_result_find(top->polled, status));
    }
    return shown;
}

static const struct poll_result *previous_poll(const struct top *top)
{
    return top->earlier ?: top->polled;
}

static void work_out_shown(struct top *top)
{
    top->shown = pick_captures(top);
    top->profile = interval_between(top->view.recent ? previous_poll(top) : NULL, top->shown,
                                    &top->tree_error);
    top->tree = top->profile ? function_tree_new(top->profile, 0) : NULL;
}

static void forget_shown(struct top *top)
{
    g_clear_pointer(&top->tree, function_tree_free);
    g_clear_pointer(&top->profile, profile_free);
    g_clear_pointer(&top->shown, poll_result_release);
    g_clear_error(&top->tree_error);
}

static void choose_next_capture(struct top *top)
{
    json_int_t next = 0;
    for (size_t i = 0; !next && top->polled && i < top->polled->count; i++) {
        json_int_t id = member_number(top->polled->captures[i]->status, "id");
        next = id > top->chosen_id ? id : 0;
    }
    top->chosen_id = next;
}

static void print_page(const struct view *view, struct output *output)
{
    g_autoptr(GArray) page = page_compose(view, PRINTED_COLUMNS, PRINTED_ROWS);
    for (guint i = 0; i < page->len; i++)
        output_printf(output, "%s\n", g_strchomp(g_array_index(page, struct line, i).text));
}

/* Shows the page on the screen, or prints it to `output` if that is given. */
static void show(struct top *top, struct output *output)
{
    if (!top->shown)
        work_out_shown(top);
    const GError *trouble = top->trouble ?: top->tree_error;
    struct view view = top->view;
    view.polled = top->shown;
    view.earlier = previous_poll(top);
    view.stacks = top->stacks;
    view.tree = top->tree;
    view.trouble = trouble ? trouble->message : NULL;
    if (output)
        print_page(&view, output);
    else
        screen_paint(&view);
}

static void print(struct top *top, struct output *output)
{
    show(top, output);
    for (size_t i = 0; top->live->socket_path && i < top->shown->count; i++)
        summary_say_limits(top->shown->captures[i]->status, SUMMARY_OF_THREADS);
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
    if (key == 'r' || key == 'c')
        forget_shown(top);
    show(top, NULL);
}

static void keep_poll(struct top *top, struct poll_result *polled)
{
    top->view.seconds = top->asked_at - top->polled_at;
    top->polled_at = top->asked_at;
    poll_result_release(top->earlier);
    top->earlier = top->polled;
    top->polled = poll_result_retain(polled);
    forget_shown(top);
}

static void on_poll(struct poll_result *polled, const GError *error, void *user_data)
{
    struct top *top = user_data;
    if (!top->live->queries)
        return; /* it is stopping */
    event_del(top->overdue);
    top->view.is_overdue = false;
    if (!top->view.paused) {
        g_clear_error(&top->trouble);
        if (polled)
            keep_poll(top, polled);
        else
            top->trouble = g_error_copy(error);
    }
    /* A printed page needs two polls for its rates, unless the capture is already complete. */
    if (!top->screen && (error || top->earlier || !top->live->socket_path)) {
        event_base_loopbreak(top->live->base);
        return;
    }
    if (top->screen)
        show(top, NULL);
    double spent = live_now() - top->asked_at;
    double rest = top->screen ? REST_FACTOR * spent : 0;
    live_set_timer(top->timer, MAX(top->settings->interval - spent, rest));
}

static void on_stacks(const struct reply *reply, void *user_data)
{
    struct top *top = user_data;
    g_autoptr(json_t) parameters = top->view.paused ? NULL : reply_parse(reply, NULL);
    if (!parameters)
        return;
    json_decref(top->stacks);
    top->stacks = json_incref(json_object_get(parameters, "stacks"));
}

static void on_overdue(int fd G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *user_data)
{
    struct top *top = user_data;
    top->view.is_overdue = true;
    show(top, NULL);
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
    query_queue_call(live->queries, "GetStacks", live->selection, on_stacks, top);
    poll_result_fetch(live->queries,
                      (struct poll_request){.parameters = live->selection, .earlier = top->polled},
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
                 .is_filtered = json_object_size(live->options->filter) > 0,
                 .has_keys = !prints,
                 .seconds = 1},
    };
    if (!prints && !(top.screen = screen_open(live->base, on_key, &top, error)))
        return false;
    top.timer = evtimer_new(live->base, on_timer, &top);
    top.overdue = evtimer_new(live->base, on_overdue, &top);
    live_set_timer(top.timer, 0);
    event_base_dispatch(live->base);
    live_hang_up(live);
    screen_close(top.screen);

    bool failed = prints && top.trouble;
    if (failed)
        g_propagate_error(error, g_steal_pointer(&top.trouble));
    else if (prints)
        print(&top, output);
    event_free(top.timer);
    event_free(top.overdue);
    forget_shown(&top);
    poll_result_release(top.polled);
    poll_result_release(top.earlier);
    json_decref(top.stacks);
    g_clear_error(&top.trouble);
    return !failed;
}
