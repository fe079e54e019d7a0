#include "client/top/top_threads.h"

#include "client/base/member.h"
#include "client/base/row_table.h"
#include "proto/wire.h"

/* Only threads with no ID of their own are told apart by CPU. */
static char *key_of(const json_t *thread)
{
    json_int_t tid = member_number(thread, "tid");
    return g_strdup_printf("%lld/%lld/%lld", member_number(thread, "pid"), tid,
                           tid ? 0 : member_number(thread, "cpu"));
}

static const char *place_of(const json_t *stack)
{
    const json_t *frame = json_array_get(json_object_get(stack, "callchain"), 0);
    if (json_is_true(json_object_get(stack, "exited")))
        return "(exited)";
    return member_text(frame, "sym", member_text(frame, "ip", ""));
}

static void count(GHashTable *rows, const json_t *status, int sign)
{
    const json_t *threads = json_object_get(status, "threads");
    for (size_t i = 0; i < json_array_size(threads); i++) {
        const json_t *thread = json_array_get(threads, i);
        g_autofree char *key = key_of(thread);
        struct top_thread *row = g_hash_table_lookup(rows, key);
        if (!row) {
            row = g_new0(struct top_thread, 1);
            g_hash_table_insert(rows, g_steal_pointer(&key), row);
        }
        if (sign > 0)
            *row = (struct top_thread){thread, member_text(status, "capture", ""), "", row->weight};
        row->weight += sign * member_number(thread, "instructions");
    }
}

static void add_capture(GArray *list, const struct view *view, const json_t *status)
{
    g_autoptr(GHashTable) rows = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    count(rows, status, 1);
    const struct polled_capture *before = poll_result_find(view->earlier, status);
    if (view->recent && before)
        count(rows, before->status, -1);
    for (size_t i = 0; i < json_array_size(view->stacks); i++) {
        const json_t *stack = json_array_get(view->stacks, i);
        if (!json_equal(json_object_get(stack, "id"), json_object_get(status, "id")))
            continue;
        g_autofree char *key = key_of(stack);
        struct top_thread *row = g_hash_table_lookup(rows, key);
        if (row)
            row->place = place_of(stack);
    }
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, rows);
    for (void *row = NULL; g_hash_table_iter_next(&iterator, NULL, &row);) {
        struct top_thread thread = *(struct top_thread *)row;
        if (thread.thread && view->weighs_time)
            thread.weight = top_sums_thread_time(view->sums, status, thread.thread, view->recent);
        if (thread.weight > 0)
            g_array_append_val(list, thread);
    }
}

static int compare_rows(const void *one, const void *other)
{
    const struct top_thread *a = one;
    const struct top_thread *b = other;
    RETURN_IF_UNEQUAL(b->weight, a->weight);
    RETURN_IF_UNEQUAL(member_number(a->thread, "tid"), member_number(b->thread, "tid"));
    RETURN_IF_UNEQUAL(member_number(a->thread, "cpu"), member_number(b->thread, "cpu"));
    return strcmp(a->capture, b->capture);
}

GArray *top_threads_list(const struct view *view)
{
    GArray *list = g_array_new(false, false, sizeof(struct top_thread));
    for (size_t i = 0; i < view->polled->count; i++)
        add_capture(list, view, view->polled->captures[i].status);
    g_array_sort(list, compare_rows);
    return list;
}
