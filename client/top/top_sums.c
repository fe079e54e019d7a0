#include "client/top/top_sums.h"

#include "client/base/member.h"
#include "client/base/row_table.h"
#include "client/live/readings.h"
#include "client/profile/function_tree.h"
#include "client/profile/merger.h"
#include "client/session/query.h"
#include "proto/wire.h"

struct count {
    int64_t all;
    int64_t recent; /* it is negative if a whole reading had less than the sum before it */
};

/* Its strings are interned. A capture's row holds a reference to each. */
struct function_sum {
    const char *name;
    const char *signature;
    const char *dso;
    uint64_t start;
    struct count calls;
    struct count self;
    struct count total;
};

/* As in top_threads.c, only threads with no ID of their own are told apart by CPU. */
struct thread_sum {
    int64_t pid;
    int64_t tid;
    int64_t cpu;
    struct count time;
    bool is_listed; /* in the latest status */
};

struct capture_sums {
    json_t *status;
    struct row_table functions;
    struct row_table threads;
    bool has_timed_code;
    bool has_untimed_code;
};

struct top_sums {
    bool weighs_time;
    bool has_polled;
    GPtrArray *captures;
};

static const char *intern(const char *text)
{
    return text ? g_ref_string_new_intern(text) : NULL;
}

static void release_names(const struct function_sum *sum)
{
    const char *names[] = {sum->name, sum->signature, sum->dso};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        if (names[i])
            g_ref_string_release((char *)names[i]);
    }
}

static void free_capture(void *pointer)
{
    struct capture_sums *capture = pointer;
    json_decref(capture->status);
    for (int32_t i = 0; i < row_table_count(&capture->functions); i++)
        release_names(row_table_at(&capture->functions, i));
    row_table_clear(&capture->functions);
    row_table_clear(&capture->threads);
    g_free(capture);
}

struct top_sums *top_sums_new(bool weighs_time)
{
    struct top_sums sums = {weighs_time, false, g_ptr_array_new_with_free_func(free_capture)};
    return g_memdup2(&sums, sizeof sums);
}

void top_sums_free(struct top_sums *sums)
{
    g_ptr_array_unref(sums->captures);
    g_free(sums);
}

/* The status has each thread's instructions, but not its time. Inlined functions need the tree. */
void top_sums_ask(const struct top_sums *sums, json_t *parameters)
{
    bool inlines = json_is_true(json_object_get(json_object_get(parameters, "naming"), "inline"));
    query_ask_for(parameters, sums->weighs_time ? QUERY_TIME : 0);
    json_object_set_new(parameters, "sum",
                        json_pack("{ss sb}", "threads", sums->weighs_time ? "apart" : "together",
                                  "flat", !inlines));
}

static struct capture_sums *find(const struct top_sums *sums, const json_t *status)
{
    for (guint i = 0; i < sums->captures->len; i++) {
        struct capture_sums *capture = sums->captures->pdata[i];
        if (poll_is_same_capture(capture->status, status))
            return capture;
    }
    return NULL;
}

static struct capture_sums *add_capture(struct top_sums *sums, json_t *status)
{
    struct capture_sums *capture = g_new(struct capture_sums, 1);
    *capture = (struct capture_sums){json_incref(status), ROW_TABLE_OF(struct function_sum, calls),
                                     .threads = ROW_TABLE_OF(struct thread_sum, time)};
    g_ptr_array_add(sums->captures, capture);
    return capture;
}

static void add(struct count *count, int64_t more)
{
    count->all += more;
    count->recent += more;
}

static void begin_interval(struct count *count)
{
    count->recent = 0;
}

static void begin_whole(struct count *count)
{
    add(count, -count->all);
}

static void for_each_count(struct capture_sums *capture, void (*action)(struct count *))
{
    for (int32_t i = 0; i < row_table_count(&capture->functions); i++) {
        struct function_sum *sum = row_table_at(&capture->functions, i);
        action(&sum->calls);
        action(&sum->self);
        action(&sum->total);
    }
    for (int32_t i = 0; i < row_table_count(&capture->threads); i++)
        action(&((struct thread_sum *)row_table_at(&capture->threads, i))->time);
}

static void *row_of(struct row_table *table, const void *key)
{
    return row_table_at(table, row_table_intern(table, key));
}

static struct function_sum *function_of(struct capture_sums *capture,
                                        const struct tree_function *function)
{
    struct function_sum key = {intern(function->sym ?: function->name),
                               intern(function->names.signature), intern(function->dso),
                               .start = function->start};
    int32_t known = row_table_count(&capture->functions);
    int32_t index = row_table_intern(&capture->functions, &key);
    if (index < known)
        release_names(&key);
    return row_table_at(&capture->functions, index);
}

static void add_functions(const struct top_sums *sums, struct capture_sums *capture,
                          const struct profile *profile)
{
    g_autoptr(FunctionTree) tree =
        function_tree_new(profile, TREE_OF_FLAT_SUM | (sums->weighs_time ? TREE_BY_TIME : 0));
    g_autoptr(GArray) rows = function_tree_flatten(tree, 0, tree->node_count);
    for (guint i = 0; i < rows->len; i++) {
        const struct tree_row *row = &g_array_index(rows, struct tree_row, i);
        struct function_sum *sum = function_of(capture, &tree->functions[row->function]);
        add(&sum->calls, row->calls);
        add(&sum->self, row->self);
        add(&sum->total, row->total);
    }
}

static struct thread_sum *thread_of(struct row_table *threads, int64_t pid, int64_t tid,
                                    int64_t cpu)
{
    return row_of(threads,
                  &(struct thread_sum){MAX(pid, 0), MAX(tid, 0), .cpu = tid > 0 ? 0 : MAX(cpu, 0)});
}

static struct thread_sum *listed_thread(struct row_table *threads, const json_t *thread)
{
    return thread_of(threads, member_number(thread, "pid"), member_number(thread, "tid"),
                     member_number(thread, "cpu"));
}

/*
 * A thread that has left the status was merged, and its time goes to the row of those, which has no
 * IDs. One that is newer than the status is recent, and stays.
 */
static void follow_merges(struct capture_sums *capture, const json_t *status)
{
    const json_t *listed = json_object_get(status, "threads");
    for (size_t i = 0; i < json_array_size(listed); i++)
        listed_thread(&capture->threads, json_array_get(listed, i))->is_listed = true;
    struct row_table kept = ROW_TABLE_OF(struct thread_sum, time);
    for (int32_t i = 0; i < row_table_count(&capture->threads); i++) {
        const struct thread_sum *old = row_table_at(&capture->threads, i);
        struct thread_sum *sum = old->is_listed || old->time.recent > 0
                                     ? thread_of(&kept, old->pid, old->tid, old->cpu)
                                     : thread_of(&kept, 0, 0, 0);
        sum->time.all += old->time.all;
        sum->time.recent += old->time.recent;
    }
    row_table_clear(&capture->threads);
    capture->threads = kept;
}

static void add_threads(struct capture_sums *capture, const struct raw_profile *reading)
{
    for (size_t i = 0; i < reading->tree_count; i++) {
        const struct raw_tree *tree = &reading->trees[i];
        struct thread_sum *sum = thread_of(&capture->threads, tree->pid, tree->tid, tree->cpu);
        for (size_t j = 0; j < tree->columns[COLUMN_NANOSECONDS].count; j++)
            add(&sum->time, tree->columns[COLUMN_NANOSECONDS].values[j]);
        capture->has_untimed_code |= reading->is_untimed;
        capture->has_timed_code |= reading->is_timed;
    }
}

static bool add_reading(struct top_sums *sums, struct capture_sums *capture,
                        const struct polled_capture *polled, GError **error)
{
    g_autoptr(RawProfile) reading = readings_parse(polled->reading, error);
    g_autoptr(ProfileMerger) merger = profile_merger_new();
    if (!reading || !profile_merger_add(merger, reading, error))
        return false;
    g_autoptr(Profile) profile = profile_merger_finish(g_steal_pointer(&merger));
    if (polled->is_whole)
        for_each_count(capture, begin_whole);
    add_functions(sums, capture, profile);
    if (sums->weighs_time) {
        add_threads(capture, reading);
        follow_merges(capture, polled->status);
    }
    return true;
}

bool top_sums_add(struct top_sums *sums, struct poll_result *polled, GError **error)
{
    for (guint i = sums->captures->len; i-- > 0;) {
        if (!poll_result_find(polled, ((struct capture_sums *)sums->captures->pdata[i])->status))
            g_ptr_array_remove_index(sums->captures, i);
    }
    bool is_good = true;
    for (size_t i = 0; i < polled->count; i++) {
        struct polled_capture *news = &polled->captures[i];
        struct capture_sums *capture = find(sums, news->status) ?: add_capture(sums, news->status);
        for_each_count(capture, begin_interval);
        if (news->reading && !add_reading(sums, capture, news, is_good ? error : NULL)) {
            is_good = false;
            news->bookmark = 0;
        }
        g_clear_pointer(&news->reading, g_free);
        if (!sums->has_polled)
            for_each_count(capture, begin_interval);
    }
    sums->has_polled = true;
    return is_good;
}

static int64_t value_of(struct count count, bool is_recent)
{
    return MAX(is_recent ? count.recent : count.all, 0);
}

/* The functions of one name. */
struct overloads {
    const char *name;
    const char *signature; /* of the first */
    bool differ;
};

static struct overloads *overloads_of(struct row_table *all, const struct function_sum *sum)
{
    return row_of(all, &(struct overloads){sum->name, sum->signature, false});
}

/* Adds to the `all` counts of the table's rows. */
static void gather(struct row_table *gathered, const struct capture_sums *capture, bool is_recent)
{
    for (int32_t i = 0; i < row_table_count(&capture->functions); i++) {
        const struct function_sum *sum = row_table_at(&capture->functions, i);
        if (value_of(sum->total, is_recent) == 0 && value_of(sum->calls, is_recent) == 0)
            continue;
        struct function_sum *row =
            row_of(gathered, &(struct function_sum){sum->name, sum->signature, sum->dso,
                                                    .start = sum->start});
        row->calls.all += value_of(sum->calls, is_recent);
        row->self.all += value_of(sum->self, is_recent);
        row->total.all += value_of(sum->total, is_recent);
    }
}

static int compare_functions(const void *one, const void *other)
{
    const struct top_function *a = one;
    const struct top_function *b = other;
    RETURN_IF_UNEQUAL(b->self, a->self);
    RETURN_IF_UNEQUAL(b->total, a->total);
    RETURN_IF_TEXTS_DIFFER(a->name, b->name);
    return g_strcmp0(a->dso, b->dso);
}

GArray *top_sums_functions(const struct top_sums *sums, const struct poll_result *shown,
                           bool is_recent)
{
    g_auto(RowTable) gathered = ROW_TABLE_OF(struct function_sum, calls);
    for (size_t i = 0; i < shown->count; i++)
        gather(&gathered, find(sums, shown->captures[i].status), is_recent);
    g_auto(RowTable) names = ROW_TABLE_OF(struct overloads, signature);
    for (int32_t i = 0; i < row_table_count(&gathered); i++) {
        const struct function_sum *sum = row_table_at(&gathered, i);
        struct overloads *overloads = overloads_of(&names, sum);
        overloads->differ |= overloads->signature != sum->signature;
    }
    GArray *functions = g_array_new(false, false, sizeof(struct top_function));
    for (int32_t i = 0; i < row_table_count(&gathered); i++) {
        const struct function_sum *sum = row_table_at(&gathered, i);
        bool is_overload = sum->signature && overloads_of(&names, sum)->differ;
        struct top_function function = {is_overload ? sum->signature : sum->name, sum->dso,
                                        sum->calls.all, sum->self.all, sum->total.all};
        g_array_append_val(functions, function);
    }
    g_array_sort(functions, compare_functions);
    return functions;
}

int64_t top_sums_thread_time(const struct top_sums *sums, const json_t *status,
                             const json_t *thread, bool is_recent)
{
    return value_of(listed_thread(&find(sums, status)->threads, thread)->time, is_recent);
}

bool top_sums_lack_time(const struct top_sums *sums, const struct poll_result *shown)
{
    bool has_untimed_code = false;
    for (size_t i = 0; i < shown->count; i++) {
        const struct capture_sums *capture = find(sums, shown->captures[i].status);
        if (capture->has_timed_code)
            return false;
        has_untimed_code |= capture->has_untimed_code;
    }
    return has_untimed_code;
}
