#include "client/top/page.h"

#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/profile/profile.h"
#include "client/rpc/summary.h"
#include "client/top/top_threads.h"
#include "proto/wire.h"

enum {
    WIDE_COLUMNS = 100, /* enough for a column of files or captures */
    FILE_COLUMNS = 20,
    COMM_COLUMNS = 16,
};

/* Returned by value, so that several can be arguments of one call. */
struct figure {
    char text[32];
};

/* Three digits and a decimal prefix, such as "12.3 MB". */
static struct figure brief(double value, const char *unit)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    size_t power = 0;
    for (; value >= 999.5 && power + 1 < G_N_ELEMENTS(prefixes); power++)
        value /= 1000;
    int decimals = power == 0 ? 0 : (value < 99.95) + (value < 9.995);
    struct figure figure;
    g_snprintf(figure.text, sizeof figure.text, "%.*f %s%s", decimals, value, prefixes[power],
               unit);
    g_strchomp(figure.text);
    return figure;
}

static struct figure brief_weight(const struct view *view, int64_t weight)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    double value = (double)weight;
    if (!view->weighs_time)
        return brief(value, "");
    size_t power = 0;
    for (; value >= 999.5 && power + 1 < G_N_ELEMENTS(units); power++)
        value /= 1000;
    struct figure figure;
    g_snprintf(figure.text, sizeof figure.text, "%.*f %s",
               power == 0 ? 0 : (value < 99.95) + (value < 9.995), value, units[power]);
    return figure;
}

static const char *weight_heading(const struct view *view)
{
    return view->weighs_time ? "TIME" : "INSNS";
}

static double percent(int64_t part, int64_t whole)
{
    return whole > 0 ? 100.0 * (double)part / (double)whole : 0;
}

static struct figure id_of(const json_t *thread, const char *key)
{
    struct figure figure = {"-"};
    if (json_is_integer(json_object_get(thread, key)))
        g_snprintf(figure.text, sizeof figure.text, "%lld", member_number(thread, key));
    return figure;
}

/* Returns the text escaped, cut or padded to this many columns, and followed by two spaces. */
static char *cell(const char *text, int columns)
{
    g_autofree char *escaped = terminal_escape(text, strlen(text));
    const char *end = escaped;
    int used = 0;
    for (; *end; end = g_utf8_next_char(end)) {
        gunichar character = g_utf8_get_char(end);
        int width = g_unichar_iszerowidth(character) ? 0 : 1 + g_unichar_iswide(character);
        if (used + width > columns)
            break;
        used += width;
    }
    return g_strdup_printf("%.*s%*s", (int)(end - escaped), escaped,
                           columns > 0 ? columns - used + 2 : 0, "");
}

G_GNUC_PRINTF(3, 4) static void add(GArray *page, enum style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    struct line line = {style, terminal_escape(text, strlen(text))};
    g_array_append_val(page, line);
}

static void add_blank(GArray *page)
{
    add(page, STYLE_PLAIN, "%s", "");
}

static const json_t *status_at(const struct view *view, size_t index)
{
    return view->polled->captures[index].status;
}

static double count_of(const json_t *status, const char *key, const char *inner)
{
    return (double)(inner ? member_number(json_object_get(status, key), inner)
                          : member_number(status, key));
}

static double total_of(const struct view *view, const char *key, const char *inner)
{
    double total = 0;
    for (size_t i = 0; i < view->polled->count; i++)
        total += count_of(status_at(view, i), key, inner);
    return total;
}

static double rate_of(const struct view *view, const char *key, const char *inner)
{
    if (view->trouble)
        return 0;
    double growth = total_of(view, key, inner);
    for (size_t i = 0; i < view->polled->count; i++) {
        const struct polled_capture *before = poll_result_find(view->earlier, status_at(view, i));
        growth -= before ? count_of(before->status, key, inner) : 0;
    }
    return growth / view->seconds;
}

static void add_title(GArray *page, const struct view *view)
{
    size_t count = view->polled->count;
    size_t open = 0;
    for (size_t i = 0; i < count; i++)
        open += !g_str_equal(member_text(status_at(view, i), "state", ""), "closed");
    g_autofree char *captures =
        count == 1 ? g_strdup_printf("%s (%s)", member_text(status_at(view, 0), "capture", ""),
                                     member_text(status_at(view, 0), "state", ""))
                   : g_strdup_printf("%zu captures, %zu open", count, open);
    add(page, STYLE_TITLE, "auxtrace top: %s, %s%s%s", captures,
        view->recent ? "last interval" : "since the start", view->is_filtered ? " [filtered]" : "",
        view->paused ? " [paused]" : "");
    if (view->trouble)
        add(page, STYLE_WARNING, "Retrying: %s", view->trouble);
    else if (view->is_overdue)
        add(page, STYLE_WARNING, "Waiting for the daemon to answer");
}

static void add_losses(GArray *page, const struct view *view)
{
    g_autoptr(json_t) losses = json_pack("{s{}}", "gaps");
    json_t *sums = json_object_get(losses, "gaps");
    size_t missing = 0;
    for (size_t i = 0; i < view->polled->count; i++) {
        const char *reason = NULL;
        json_t *count = NULL;
        json_object_foreach(json_object_get(status_at(view, i), "gaps"), reason, count) {
            json_int_t sum = member_number(sums, reason) + json_integer_value(count);
            if (!summary_is_pause(reason))
                json_object_set_new(sums, reason, json_integer(sum));
        }
        missing += json_array_size(json_object_get(status_at(view, i), "missing_images"));
    }
    g_autofree char *gaps = summary_of_gaps(losses);
    g_autofree char *images =
        missing ? g_strdup_printf("; %zu missing image%s", missing, missing == 1 ? "" : "s") : NULL;
    add(page, *gaps ? STYLE_WARNING : STYLE_PLAIN, "Losses: %s%s", *gaps ? gaps : "none",
        images ?: "");
}

static void add_limits(GArray *page, const struct view *view)
{
    g_autoptr(json_t) reached = json_object();
    for (size_t i = 0; i < view->polled->count; i++)
        json_object_update(reached, json_object_get(status_at(view, i), "limits"));
    g_autoptr(GString) names = g_string_new(NULL);
    for (void *at = json_object_iter(reached); at; at = json_object_iter_next(reached, at))
        g_string_append_printf(names, "%s%s", names->len > 0 ? ", " : "", json_object_iter_key(at));
    if (names->len > 0)
        add(page, STYLE_WARNING, "Limits: %s (see auxtrace status)", names->str);
}

static void add_totals(GArray *page, const struct view *view)
{
    add(page, STYLE_PLAIN, "Rate:   %s of trace, %s instructions/s",
        brief(rate_of(view, "bytes", "decoded"), "B/s").text,
        brief(rate_of(view, "instructions", NULL), "").text);
    add(page, STYLE_PLAIN, "Total:  %s instructions; %s decoded, %s skipped, %s queued",
        brief(total_of(view, "instructions", NULL), "").text,
        brief(total_of(view, "bytes", "decoded"), "B").text,
        brief(total_of(view, "bytes", "skipped"), "B").text,
        brief(total_of(view, "bytes", "queued"), "B").text);
    add_losses(page, view);
    add_limits(page, view);
}

static int64_t sort_key(const struct top_function *row, enum sort_key order)
{
    return order == SORT_TOTAL ? row->total : order == SORT_CALLS ? row->calls : row->self;
}

static int compare_functions(const void *one, const void *other, void *view)
{
    enum sort_key order = ((const struct view *)view)->order;
    return (sort_key(one, order) < sort_key(other, order)) -
           (sort_key(one, order) > sort_key(other, order));
}

static int64_t weight_of(const GArray *functions)
{
    int64_t whole = 0;
    for (guint i = 0; i < functions->len; i++)
        whole += g_array_index(functions, struct top_function, i).self;
    return whole;
}

static void add_functions(GArray *page, const struct view *view, GArray *functions,
                          int file_columns, int rows)
{
    int64_t whole = weight_of(functions);
    g_array_sort_with_data(functions, compare_functions, (void *)view);
    g_autofree char *heading = cell("FILE", file_columns);
    add(page, STYLE_HEADING, "%6s %6s %8s %8s  %sFUNCTION",
        view->order == SORT_SELF ? ">SELF" : "SELF", view->order == SORT_TOTAL ? ">TOTAL" : "TOTAL",
        weight_heading(view), view->order == SORT_CALLS ? ">CALLS" : "CALLS", heading);
    for (int i = 0; i < MIN(rows, (int)functions->len); i++) {
        const struct top_function *row = &g_array_index(functions, struct top_function, i);
        g_autofree char *file = cell(profile_base_name(row->dso ?: ""), file_columns);
        add(page, STYLE_PLAIN, "%5.1f%% %5.1f%% %8s %8s  %s%s", percent(row->self, whole),
            percent(row->total, whole), brief_weight(view, row->self).text,
            brief((double)row->calls, "").text, file, row->name);
    }
}

static void add_threads(GArray *page, const struct view *view, const GArray *threads,
                        int capture_columns, int rows)
{
    int64_t whole = 0;
    for (guint i = 0; i < threads->len; i++)
        whole += g_array_index(threads, struct top_thread, i).weight;
    g_autofree char *heading = cell("CAPTURE", capture_columns);
    add(page, STYLE_HEADING, "%6s %8s %7s %7s  %-*s  %sNOW IN", "SHARE", weight_heading(view),
        "PID", "TID", COMM_COLUMNS, "THREAD", heading);
    for (int i = 0; i < rows; i++) {
        const struct top_thread *row = &g_array_index(threads, struct top_thread, i);
        g_autofree char *comm = cell(member_text(row->thread, "comm", "-"), COMM_COLUMNS);
        g_autofree char *capture = cell(row->capture, capture_columns);
        add(page, STYLE_PLAIN, "%5.1f%% %8s %7s %7s  %s%s%s", percent(row->weight, whole),
            brief_weight(view, row->weight).text, id_of(row->thread, "pid").text,
            id_of(row->thread, "tid").text, comm, capture, row->place);
    }
}

/* Threads take up to a third of the rows, and functions the rest. */
static void add_tables(GArray *page, const struct view *view, GArray *functions, int columns,
                       int rows)
{
    enum {
        ROWS_AROUND_TABLES = 3
    };
    g_autoptr(GArray) threads = top_threads_list(view);
    int room = rows - (int)page->len - ROWS_AROUND_TABLES;
    int thread_rows = MIN((int)threads->len, room / 3);
    int file_columns = columns >= WIDE_COLUMNS ? FILE_COLUMNS : 0;
    if (thread_rows > 0) {
        add_threads(page, view, threads, file_columns, thread_rows);
        add_blank(page);
    }
    add_functions(page, view, functions, file_columns, rows - (int)page->len - 1);
}

static void clear_line(void *line)
{
    g_free(((struct line *)line)->text);
}

GArray *page_compose(const struct view *view, int columns, int rows)
{
    GArray *page = g_array_new(false, false, sizeof(struct line));
    g_array_set_clear_func(page, clear_line);
    rows -= view->has_keys;
    add_title(page, view);
    if (view->polled->count > 0)
        add_totals(page, view);
    add_blank(page);
    g_autoptr(GArray) functions = top_sums_functions(view->sums, view->polled, view->recent);
    if (weight_of(functions) > 0)
        add_tables(page, view, functions, columns, rows);
    else if (top_sums_lack_time(view->sums, view->polled))
        add(page, STYLE_WARNING, PAGE_LACKS_TIME);
    else if (view->polled->count > 0)
        add(page, STYLE_PLAIN, "Nothing was decoded%s.",
            view->recent ? " in the last interval" : "");
    else if (!view->trouble)
        add(page, STYLE_PLAIN, "Waiting for a capture. Send one with auxtrace push.");
    if (view->has_keys) {
        while ((int)page->len < rows)
            add_blank(page);
        add(page, STYLE_HINT, "q quit  r recent/all  s sort  c next capture  p pause");
    }
    return page;
}
