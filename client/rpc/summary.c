#include "client/rpc/summary.h"

#include "client/base/duration.h"
#include "client/base/member.h"
#include "client/base/terminal.h"
#include "proto/limit_effects.h"

enum {
    MAX_NAMED_IMAGES = 5
};

bool summary_is_pause(const char *reason)
{
    return g_str_equal(reason, "filter") || g_str_equal(reason, "stopped") ||
           g_str_equal(reason, "untraced");
}

bool summary_has_losses(const json_t *status)
{
    const char *reason = NULL;
    json_t *count = NULL;
    json_object_foreach(json_object_get(status, "gaps"), reason, count) {
        if (json_integer_value(count) > 0 && !summary_is_pause(reason))
            return true;
    }
    return false;
}

char *summary_of_gaps(const json_t *status)
{
    GString *text = g_string_new(NULL);
    const char *reason = NULL;
    json_t *count = NULL;
    json_object_foreach(json_object_get(status, "gaps"), reason, count) {
        if (json_integer_value(count) > 0)
            g_string_append_printf(text, "%s%lld %s", text->len > 0 ? ", " : "",
                                   json_integer_value(count), reason);
    }
    return g_string_free(text, false);
}

const char *summary_advice(const json_t *image)
{
    static const struct {
        const char *pattern;
        const char *advice;
    } kinds[] = {
        {"[guest.*", "--guestvmlinux"},
        {"[kernel.trampoline]", "--vmlinux"},
        {"[kernel.*", "--vmlinux or --kcore"},
        {"[vdso*", "--buildid-dir or --symfs"},
        {"[vectors]", "--symfs"},
        {"[sigpage]", "--symfs"},
        {"[heap]", "a jitdump of the process"},
        {"[stack*", "a jitdump of the process"},
        {"/SYSV*", "a jitdump of the process"},
        {"/dev/zero*", "a jitdump of the process"},
        {"/anon_hugepage*", "a jitdump of the process"},
        {"[anon*", "a jitdump of the process"},
        {"//anon*", "a jitdump of the process"},
        {"/memfd:*", "a jitdump of the process"},
        {"/tmp/perf-*.map", "a jitdump of the process"},
        {"*.ko", "--symfs or --kcore"},
        {"*.ko.*", "--symfs or --kcore"},
        {"[*]", "--kcore"},
        {"bpf_*", "--kcore"},
        {"ftrace_*", "--kcore"},
        {"kprobe_*", "--kcore"},
    };
    const char *path = member_text(image, "path", "");
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        if (g_pattern_match_simple(kinds[i].pattern, path))
            return kinds[i].advice;
    }
    if (member_text(image, "build_id", NULL))
        return "--symfs, --buildid-dir or --debuginfod";
    return *path == '/' ? "--symfs" : "the snapshot's dump file";
}

char *summary_of_patches(const json_t *status)
{
    json_int_t gaps = member_number(json_object_get(status, "gaps"), "unknown_patch");
    if (gaps == 0)
        return NULL;
    return g_strdup_printf("%lld gaps are where the kernel rewrites its code, and the trace does "
                           "not show how it ran: supply its memory with --kcore, and --vmlinux too",
                           gaps);
}

static int compare_costs(const void *a, const void *b)
{
    json_int_t left = member_number(*(const json_t *const *)a, "bytes");
    json_int_t right = member_number(*(const json_t *const *)b, "bytes");
    return (left < right) - (left > right);
}

static void say_missing_images(const json_t *images)
{
    g_autoptr(GPtrArray) costliest = g_ptr_array_new();
    for (size_t i = 0; i < json_array_size(images); i++)
        g_ptr_array_add(costliest, json_array_get(images, i));
    g_ptr_array_sort(costliest, compare_costs);
    for (guint i = 0; i < MIN(costliest->len, MAX_NAMED_IMAGES); i++) {
        const json_t *image = costliest->pdata[i];
        terminal_say("missing image %s cost %lld gaps and %lld bytes of trace: supply it with %s",
                     member_text(image, "path", "[unknown]"), member_number(image, "gaps"),
                     member_number(image, "bytes"), summary_advice(image));
    }
    if (costliest->len > MAX_NAMED_IMAGES)
        terminal_say("%u more images are missing: status lists them",
                     costliest->len - MAX_NAMED_IMAGES);
}

static void say_unmapped(const json_t *status)
{
    const json_t *images = json_object_get(status, "missing_images");
    json_int_t gaps = member_number(json_object_get(status, "gaps"), "missing_image");
    for (size_t i = 0; i < json_array_size(images); i++)
        gaps -= member_number(json_array_get(images, i), "gaps");
    if (gaps > 0)
        terminal_say("%lld gaps are at addresses that the input maps to nothing, or to several "
                     "files in turn: samples lists them",
                     gaps);
}

void summary_say_losses(const json_t *status)
{
    g_autofree char *gaps = summary_of_gaps(status);
    if (*gaps)
        terminal_say("gaps in %s: %s%s", member_text(status, "capture", "the capture"), gaps,
                     summary_has_losses(status) ? "" : " (pauses, which lose nothing)");
    say_missing_images(json_object_get(status, "missing_images"));
    say_unmapped(status);
    g_autofree char *patches = summary_of_patches(status);
    if (patches)
        terminal_say("%s", patches);
}

static bool affects(const char *limit, enum summary_scope scope)
{
    if (g_str_equal(limit, "exited_threads"))
        return scope == SUMMARY_OF_THREADS;
    if (g_str_equal(limit, "exited_names") || g_str_equal(limit, "profile_bytes"))
        return scope != SUMMARY_OF_SAMPLES;
    return true;
}

char *summary_of_limit(const char *limit, json_int_t times)
{
    return g_strdup_printf("%s, %lld time%s: %s", limit, times, times == 1 ? "" : "s",
                           limit_effect(limit));
}

void summary_say_limits(const json_t *status, enum summary_scope scope)
{
    const char *limit = NULL;
    json_t *times = NULL;
    json_object_foreach(json_object_get(status, "limits"), limit, times) {
        g_autofree char *words = summary_of_limit(limit, json_integer_value(times));
        if (affects(limit, scope))
            terminal_say("%s reached the daemon's limit %s",
                         member_text(status, "capture", "the capture"), words);
    }
}

bool summary_check_decoded(const json_t *statuses, GError **error)
{
    bool had_trace = false;
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        const json_t *status = json_array_get(statuses, i);
        const json_t *bytes = json_object_get(status, "bytes");
        if (member_number(status, "instructions") > 0)
            return true;
        /* A span may be empty, though the trace around it had to be decoded. */
        bool may_be_empty = json_object_get(status, "span") || json_object_get(status, "keep_only");
        had_trace |=
            summary_has_losses(status) ||
            (!may_be_empty && member_number(bytes, "received") > member_number(bytes, "queued"));
    }
    if (had_trace)
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                    "trace came, but no instruction was decoded: auxtrace status says why");
    return !had_trace;
}

void summary_say_span(const char *capture, const json_t *span, bool was_interrupted)
{
    json_int_t from = member_number(span, "from");
    json_int_t behind = member_number(span, "streams_behind");
    if (json_is_true(json_object_get(span, "cut")) && from > 0)
        terminal_say(
            "the history of %s does not reach back far enough, so the span is cut: it begins at %s",
            capture, duration_format_time(from).text);
    else if (json_is_true(json_object_get(span, "cut")))
        terminal_say("the span is cut to the trace that %s holds", capture);
    if (behind > 0)
        terminal_say("%lld of the CPUs of %s may yet send trace for the end of the span", behind,
                     capture);
    if (was_interrupted)
        terminal_say("interrupted: this is the answer so far, from what has been decoded of %s",
                     capture);
}
