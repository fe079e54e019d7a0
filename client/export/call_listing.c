#include "client/export/call_listing.h"

void call_listing_init(struct call_listing *listing, const struct listing_request *request,
                       struct logged_thread *thread)
{
    *listing = (struct call_listing){
        .request = request,
        .hidden = g_array_new(FALSE, FALSE, sizeof(int32_t)),
        .gap_end = -1,
    };
    call_order_init(&listing->order, thread);
}

void call_listing_clear(struct call_listing *listing)
{
    call_order_clear(&listing->order);
    g_clear_pointer(&listing->hidden, g_array_unref);
}

static int32_t hidden_function(const struct call_listing *listing)
{
    const GArray *hidden = listing->hidden;
    return hidden->len > 0 ? g_array_index(hidden, int32_t, hidden->len - 1) : -1;
}

static void set_times(const struct call_listing *listing, struct listing_line *line, int64_t start,
                      int64_t end)
{
    bool has_start = listing->request->is_timed && start >= 0;
    line->start = has_start ? start : -1;
    line->duration = has_start && end >= start ? end - start : -1;
}

/* Every wait ends up in the kernel's scheduler, so the last user function says more about it. */
static void hide_call(struct call_listing *listing, const struct logged_sample *call)
{
    bool is_kernel = (int64_t)call->ip < 0;
    int32_t named =
        is_kernel && listing->hidden->len > 0 ? hidden_function(listing) : call->function;
    g_array_append_val(listing->hidden, named);
}

static bool enter_call(struct call_listing *listing, struct listing_line *line)
{
    const struct listing_request *request = listing->request;
    const struct logged_sample *call = &line->record;
    listing->has_cut_call = false;
    set_times(listing, line, call->call.entry_time, call->time);
    if (listing->hidden->len > 0 || listing->depth >= request->max_depth ||
        (line->duration >= 0 && line->duration < request->shortest)) {
        hide_call(listing, call);
        return false;
    }
    line->is_measured =
        line->duration >= 0 && call->call.entry_measured && call->call.exit_measured;
    listing->depth++;
    return true;
}

static void leave_call(struct call_listing *listing, const struct logged_sample *call)
{
    if (listing->hidden->len > 0) {
        g_array_set_size(listing->hidden, listing->hidden->len - 1);
    } else {
        listing->depth--;
        listing->has_cut_call = !call->call.return_seen;
    }
}

/* The daemon's filters let every gap pass, but a pause in code that is not shown is only noise. */
static bool take_gap(struct call_listing *listing, struct listing_line *line)
{
    const struct listing_request *request = listing->request;
    set_times(listing, line, line->record.time, call_order_end_of_gap(&listing->order));
    bool has_cut_call = listing->has_cut_call;
    bool is_elsewhere =
        listing->hidden->len > 0 || (request->log->is_of_some_code && listing->depth == 0);
    bool is_short = line->duration >= 0 && line->duration < request->shortest;
    bool is_shown = line->record.gap.lost || has_cut_call || (!is_elsewhere && !is_short);
    listing->has_cut_call = false;
    listing->gap_end = is_shown && line->duration >= 0 ? line->start + line->duration : -1;
    return is_shown;
}

static bool take_step(struct call_listing *listing, const struct call_order_step *step,
                      struct listing_line *line)
{
    const struct logged_sample *record = &step->record;
    *line = (struct listing_line){
        .record = *record,
        .depth = listing->depth,
        .hidden_function = hidden_function(listing),
    };
    if (record->kind == LOGGED_GAP)
        return take_gap(listing, line);
    if (record->kind == LOGGED_WAIT) {
        set_times(listing, line, record->wait.entry_time, record->time);
        line->is_in_gap = record->time <= listing->gap_end;
        return true;
    }
    if (step->enters)
        return enter_call(listing, line);
    if (record->kind == LOGGED_CALL)
        leave_call(listing, record);
    return false;
}

bool call_listing_next(struct call_listing *listing, struct listing_line *line)
{
    for (struct call_order_step step; call_order_next(&listing->order, &step);) {
        if (take_step(listing, &step, line))
            return true;
    }
    return false;
}
