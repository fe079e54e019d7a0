#include "client/rpc/filter.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "client/base/duration.h"
#include "proto/wire.h"

enum {
    MAX_CPU = 0xffff,
    NANOSECOND_DIGITS = 9,
};

static bool parse_number(const char *text, guint64 max, guint64 *value)
{
    return g_ascii_string_to_unsigned(text, 10, 0, max, value, NULL);
}

static bool add_id(json_t *list, const char *item)
{
    guint64 id = 0;
    return parse_number(item, INT32_MAX, &id) &&
           json_array_append_new(list, json_integer((json_int_t)id)) == 0;
}

static bool add_cpus(json_t *list, const char *item)
{
    const char *dash = strchr(item, '-');
    g_autofree char *start = g_strndup(item, strcspn(item, "-"));
    guint64 first = 0;
    guint64 last = 0;
    if (!parse_number(start, MAX_CPU, &first) ||
        !parse_number(dash ? dash + 1 : start, MAX_CPU, &last) || first > last)
        return false;
    for (guint64 cpu = first; cpu <= last; cpu++)
        json_array_append_new(list, json_integer((json_int_t)cpu));
    return true;
}

static bool add_name(json_t *list, const char *item)
{
    return *item && json_array_append_new(list, wire_text(item)) == 0;
}

struct list_option {
    const char *option;
    const char *key;
    char **values;
    bool (*add)(json_t *list, const char *item);
    const char *expected;
};

static bool refuse(const char *option, const char *value, const char *expected, GError **error)
{
    g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE, "%s: '%s' is not %s", option,
                value, expected);
    return false;
}

/*
 * The length of a C++ operator name at the start of the text, or 0. The signs in "operator<<" and
 * "operator," are not brackets or separators.
 */
static size_t length_of_operator(const char *text)
{
    if (!g_str_has_prefix(text, "operator"))
        return 0;
    size_t length = strlen("operator");
    length += strspn(text + length, " ");
    return length + (g_str_has_prefix(text + length, ",(") ? 1 : strspn(text + length, "<>=-"));
}

/* The commas inside a C++ name, as in "map<int,int>::at(int, int)", do not end an item. */
static const char *end_of_item(const char *item)
{
    int depth = 0;
    const char *at = item;
    for (; *at && (*at != ',' || depth > 0); at += MAX(length_of_operator(at), 1))
        depth += (*at == '<' || *at == '(') - (depth > 0 && (*at == '>' || *at == ')'));
    /* Brackets may stay open, as in a truncated thread name. Then the first comma ends the item. */
    return depth > 0 ? strchrnul(item, ',') : at;
}

static char **split_list(const char *list)
{
    g_autoptr(GStrvBuilder) items = g_strv_builder_new();
    for (const char *start = list;;) {
        const char *at = end_of_item(start);
        g_autofree char *item = g_strndup(start, at - start);
        g_strv_builder_add(items, g_strstrip(item));
        if (!*at)
            return g_strv_builder_end(items);
        start = at + 1;
    }
}

static bool add_list(json_t *filter, const struct list_option *option, GError **error)
{
    if (!option->values)
        return true;
    json_t *list = json_array();
    json_object_set_new(filter, option->key, list);
    g_autofree char *joined = g_strjoinv(",", option->values);
    g_auto(GStrv) items = split_list(joined);
    for (char **item = items; *item; item++) {
        if (!option->add(list, *item))
            return refuse(option->option, *item, option->expected, error);
    }
    return true;
}

GArray *filter_read_cpus(const char *text, GError **error)
{
    g_autoptr(json_t) filter =
        filter_build(&(struct filter_options){.cpus = (char *[]){(char *)text, NULL}}, error);
    if (!filter)
        return NULL;
    const json_t *list = json_object_get(filter, "cpus");
    g_autofree bool *is_listed = g_new0(bool, MAX_CPU + 1);
    for (size_t i = 0; i < json_array_size(list); i++)
        is_listed[json_integer_value(json_array_get(list, i))] = true;
    GArray *cpus = g_array_new(false, false, sizeof(int32_t));
    for (int32_t cpu = 0; cpu <= MAX_CPU; cpu++) {
        if (is_listed[cpu])
            g_array_append_val(cpus, cpu);
    }
    return cpus;
}

/* Parses digits and not a double, which would lose nanoseconds after 104 days of uptime. */
bool filter_parse_seconds(const char *text, guint64 *nanoseconds)
{
    size_t whole = strcspn(text, ".");
    const char *fraction = text[whole] ? text + whole + 1 : "";
    if (strlen(fraction) > NANOSECOND_DIGITS || g_str_equal(text, "."))
        return false;
    g_autofree char *digits =
        g_strdup_printf("%.*s%s%s", (int)whole, text, fraction, &"000000000"[strlen(fraction)]);
    return parse_number(digits, INT64_MAX, nanoseconds);
}

static bool add_time(json_t *filter, const char *range, GError **error)
{
    g_auto(GStrv) ends = g_strsplit(range, ",", -1);
    guint64 from = 0;
    guint64 to = INT64_MAX;
    if (g_strv_length(ends) != 2 || (*ends[0] && !filter_parse_seconds(ends[0], &from)) ||
        (*ends[1] && !filter_parse_seconds(ends[1], &to)))
        return refuse("--time", range, "START,STOP in seconds, such as 12.5,12.75", error);
    if (from > to)
        return refuse("--time", range, "a range: it stops before it starts", error);
    if (*ends[0])
        json_object_set_new(filter, "time_from", json_integer((json_int_t)from));
    if (*ends[1])
        json_object_set_new(filter, "time_to", json_integer((json_int_t)to));
    return true;
}

static bool add_last(json_t *filter, const struct filter_options *options, GError **error)
{
    int64_t last = INT64_MAX;
    if (options->time) {
        g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE,
                    "give --last or --time, not both");
        return false;
    }
    if (!g_str_equal(options->last, "all") &&
        !duration_parse("--last", options->last, &last, error))
        return false;
    json_object_set_new(filter, "last", json_integer(last));
    return last > 0 || refuse("--last", options->last, "a duration above 0", error);
}

void filter_move_span(json_t *from, json_t *to, bool with_cpus)
{
    static const char *const keys[] = {"time_from", "time_to", "last", "cpus"};
    for (size_t i = 0; i < G_N_ELEMENTS(keys) - !with_cpus; i++) {
        json_t *value = json_object_get(from, keys[i]);
        if (value) {
            json_object_set(to, keys[i], value);
            json_object_del(from, keys[i]);
        }
    }
}

json_t *filter_build(const struct filter_options *options, GError **error)
{
    const struct list_option lists[] = {
        {"--pid", "pids", options->pids, add_id, "a process ID"},
        {"--tid", "tids", options->tids, add_id, "a thread ID"},
        {"--cpu", "cpus", options->cpus, add_cpus, "a CPU number or a range such as 0-3"},
        {"--comms", "comms", options->comms, add_name, "a name"},
        {"--dsos", "dsos", options->dsos, add_name, "a name"},
        {"--symbols", "symbols", options->symbols, add_name, "a name"},
        {"--inside", "inside", options->inside, add_name, "a name"},
    };
    g_autoptr(json_t) filter = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++) {
        if (!add_list(filter, &lists[i], error))
            return NULL;
    }
    if ((options->time && !add_time(filter, options->time, error)) ||
        (options->last && !add_last(filter, options, error)))
        return NULL;
    return g_steal_pointer(&filter);
}
