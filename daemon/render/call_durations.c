#include "daemon/render/call_durations.h"

#include "daemon/base/arrays.h"
#include "daemon/base/lock.h"

/* About what each takes. */
enum {
    FUNCTION_BYTES = 512,
    DURATION_BYTES = 32,
};

struct function_key {
    const struct dso *dso;
    const struct symbol *symbol;
    uint64_t start; /* as in struct call_record */
};

struct call_counts {
    uint64_t calls;
    uint64_t measured;
    uint64_t partial;
    int64_t total;
    uint64_t off_cpu;
};

/* One function's calls in one job. */
struct new_calls {
    struct function_key key; /* first, so that its pointer is this one's */
    struct call_counts counts;
    GArray *durations;
};

struct function_calls {
    struct function_key key;
    struct call_counts counts;
    GHashTable *durations; /* from each to how many calls had it */
};

struct call_durations {
    struct budget *budget;
    struct mutex lock;
    GHashTable *functions; /* by their files' paths and their addresses, so that captures add up */
    uint64_t untimed;
    uint64_t charged;
    GError *error;
};

struct durations_sink {
    struct sink sink;
    struct call_durations *durations;
    GHashTable *functions; /* a set of struct new_calls */
    uint64_t untimed;
};

static uint64_t address_of(const struct function_key *key)
{
    return key->symbol ? key->symbol->address : key->start;
}

static guint hash_key(const void *key)
{
    return (guint)(address_of(key) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static gboolean keys_are_identical(const void *one, const void *other)
{
    const struct function_key *a = one;
    const struct function_key *b = other;
    return a->dso == b->dso && a->symbol == b->symbol && a->start == b->start;
}

static int compare_keys(const struct function_key *a, const struct function_key *b)
{
    int order = g_strcmp0(a->dso ? a->dso->path.text : NULL, b->dso ? b->dso->path.text : NULL);
    order = order ?: (address_of(a) > address_of(b)) - (address_of(a) < address_of(b));
    return order
               ?: g_strcmp0(a->symbol ? a->symbol->name.text : NULL,
                            b->symbol ? b->symbol->name.text : NULL);
}

static gboolean keys_are_alike(const void *one, const void *other)
{
    return compare_keys(one, other) == 0;
}

static void free_function(void *pointer)
{
    struct function_calls *function = pointer;
    g_hash_table_unref(function->durations);
    g_free(function);
}

struct call_durations *call_durations_new(struct budget *budget)
{
    struct call_durations *durations = g_new(struct call_durations, 1);
    *durations = (struct call_durations){
        budget, MUTEX_OF(LOCK_CALL_SUMMARY),
        .functions = g_hash_table_new_full(hash_key, keys_are_alike, free_function, NULL)};
    return durations;
}

void call_durations_free(struct call_durations *durations)
{
    budget_give(durations->budget, RESOURCE_PROFILE_BYTES, durations->charged);
    g_hash_table_unref(durations->functions);
    g_clear_error(&durations->error);
    g_free(durations);
}

static void add_counts(struct call_counts *sum, struct call_counts more)
{
    sum->calls += more.calls;
    sum->measured += more.measured;
    sum->partial += more.partial;
    sum->total = MIN((uint64_t)sum->total + (uint64_t)more.total, INT64_MAX);
    sum->off_cpu = MIN(sum->off_cpu + MIN(more.off_cpu, INT64_MAX), INT64_MAX);
}

static void put(struct sink *sink, const struct record *record)
{
    struct durations_sink *self = (struct durations_sink *)sink;
    if (record->type != RECORD_CALL || !record->is_timed) {
        self->untimed += record->type == RECORD_CALL;
        return;
    }
    const struct call_record *call = record->call;
    struct function_key key = {record->place->dso, record->place->symbol, call->start};
    struct new_calls *calls = g_hash_table_lookup(self->functions, &key);
    if (!calls) {
        calls = g_new(struct new_calls, 1);
        *calls = (struct new_calls){key, .durations = g_array_new(false, false, sizeof(int64_t))};
        g_hash_table_add(self->functions, calls);
    }
    int64_t duration = MAX(record->time - call->entry_time, 0);
    g_array_append_val(calls->durations, duration);
    add_counts(&calls->counts,
               (struct call_counts){1, call_record_is_measured(call), call_record_is_partial(call),
                                    duration, call->off_cpu});
}

static void free_new_calls(void *pointer)
{
    struct new_calls *calls = pointer;
    g_array_unref(calls->durations);
    g_free(calls);
}

struct sink *call_durations_open_sink(struct call_durations *durations,
                                      const struct sink_request *request)
{
    struct durations_sink *self = g_new(struct durations_sink, 1);
    *self = (struct durations_sink){
        {request, .put = put},
        durations,
        .functions = g_hash_table_new_full(hash_key, keys_are_identical, free_new_calls, NULL)};
    return &self->sink;
}

/* Returns how many bytes it has added. */
static uint64_t add_calls(struct call_durations *durations, const struct new_calls *calls)
{
    uint64_t bytes = 0;
    struct function_calls *function = g_hash_table_lookup(durations->functions, &calls->key);
    if (!function) {
        function = g_new(struct function_calls, 1);
        *function = (struct function_calls){calls->key, .durations = g_hash_table_new(NULL, NULL)};
        g_hash_table_add(durations->functions, function);
        bytes += FUNCTION_BYTES;
    }
    add_counts(&function->counts, calls->counts);
    ARRAY_FOR_EACH(const int64_t, duration, calls->durations) {
        size_t count =
            GPOINTER_TO_SIZE(g_hash_table_lookup(function->durations, GSIZE_TO_POINTER(*duration)));
        g_hash_table_insert(function->durations, GSIZE_TO_POINTER(*duration),
                            GSIZE_TO_POINTER(count + 1));
        bytes += count == 0 ? DURATION_BYTES : 0;
    }
    return bytes;
}

void call_durations_close_sink(struct sink *sink)
{
    g_autofree struct durations_sink *self = (struct durations_sink *)sink;
    g_autoptr(GHashTable) functions = self->functions;
    struct call_durations *durations = self->durations;
    WITH_MUTEX(&durations->lock);
    durations->untimed += self->untimed;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, functions);
    for (void *calls = NULL;
         !durations->error && g_hash_table_iter_next(&iterator, &calls, NULL);) {
        uint64_t bytes = add_calls(durations, calls);
        if (budget_take(durations->budget, RESOURCE_PROFILE_BYTES, bytes, &durations->error))
            durations->charged += bytes;
    }
}

struct duration_count {
    int64_t duration;
    uint64_t calls;
};

static int compare_durations(const void *one, const void *other)
{
    int64_t a = ((const struct duration_count *)one)->duration;
    int64_t b = ((const struct duration_count *)other)->duration;
    return (a > b) - (a < b);
}

static GArray *sort_durations(const struct function_calls *function)
{
    GArray *sorted = g_array_new(false, false, sizeof(struct duration_count));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, function->durations);
    for (void *duration = NULL, *calls = NULL;
         g_hash_table_iter_next(&iterator, &duration, &calls);)
        g_array_append_vals(
            sorted,
            &(struct duration_count){(int64_t)GPOINTER_TO_SIZE(duration), GPOINTER_TO_SIZE(calls)},
            1);
    g_array_sort(sorted, compare_durations);
    return sorted;
}

/* The shortest duration that at least this share of the calls are within. */
static int64_t percentile(const GArray *sorted, uint64_t calls, unsigned percent)
{
    const struct duration_count *at = (const void *)sorted->data;
    for (uint64_t within = at->calls; within * 100 < calls * percent; within += at->calls)
        at++;
    return at->duration;
}

/* Bucket N has the durations from 2^(N-1) to just under 2^N, and bucket 0 those of 0. */
static unsigned bucket_of(int64_t duration)
{
    return duration > 0 ? g_bit_storage((gulong)duration) : 0;
}

static void write_histogram(struct json_writer *json, const GArray *sorted)
{
    const struct duration_count *at = (const void *)sorted->data;
    const struct duration_count *end = at + sorted->len;
    json_writer_begin_array(json, "histogram");
    for (unsigned bucket = bucket_of(at->duration); at < end; bucket++) {
        uint64_t calls = 0;
        for (; at < end && bucket_of(at->duration) == bucket; at++)
            calls += at->calls;
        json_writer_begin_object(json, NULL);
        json_writer_number(json, "from", (int64_t)(UINT64_C(1) << bucket >> 1));
        json_writer_number(json, "to", (int64_t)((UINT64_C(1) << bucket) - 1));
        json_writer_number(json, "calls", (int64_t)calls);
        json_writer_end_object(json);
    }
    json_writer_end_array(json);
}

static void write_function(struct json_writer *json, const struct function_calls *function,
                           const struct naming *naming, bool with_histogram)
{
    const struct function_key *key = &function->key;
    const struct call_counts *counts = &function->counts;
    g_autoptr(GArray) sorted = sort_durations(function);
    json_writer_begin_object(json, NULL);
    json_writer_name(json, "sym", key->symbol ? naming_symbol(naming, key->symbol) : NULL);
    json_writer_name(json, "dso", key->dso ? &key->dso->path : NULL);
    if (address_of(key) != UINT64_MAX)
        json_writer_address(json, "start", address_of(key));
    json_writer_number(json, "calls", (int64_t)counts->calls);
    json_writer_number(json, "min", percentile(sorted, counts->calls, 0));
    json_writer_number(json, "p50", percentile(sorted, counts->calls, 50));
    json_writer_number(json, "p99", percentile(sorted, counts->calls, 99));
    json_writer_number(json, "max", percentile(sorted, counts->calls, 100));
    json_writer_number(json, "total", counts->total);
    json_writer_number(json, "off_cpu", (int64_t)counts->off_cpu);
    json_writer_number(json, "measured", (int64_t)counts->measured);
    json_writer_number(json, "partial", (int64_t)counts->partial);
    if (with_histogram)
        write_histogram(json, sorted);
    json_writer_end_object(json);
}

static int compare_totals(const void *one, const void *other)
{
    const struct function_calls *a = one;
    const struct function_calls *b = other;
    return (a->counts.total < b->counts.total) - (a->counts.total > b->counts.total)
               ?: compare_keys(&a->key, &b->key);
}

bool call_durations_write(struct call_durations *durations, const struct naming *naming,
                          bool with_histograms, struct json_writer *json, GError **error)
{
    if (durations->error) {
        g_propagate_error(error, g_steal_pointer(&durations->error));
        return false;
    }
    g_autoptr(GList) functions =
        g_list_sort(g_hash_table_get_keys(durations->functions), compare_totals);
    json_writer_begin_array(json, "functions");
    for (const GList *link = functions; link; link = link->next)
        write_function(json, link->data, naming, with_histograms);
    json_writer_end_array(json);
    json_writer_number(json, "untimed", (int64_t)durations->untimed);
    return true;
}
