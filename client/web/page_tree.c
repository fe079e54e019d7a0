#include "client/web/page_tree.h"

#include "client/base/decimal.h"
#include "client/profile/function_tree.h"
#include "client/profile/merger.h"
#include "proto/wire.h"

/* It picks the frame's colour. */
static const char *kind_of(const struct tree_function *function)
{
    const char *file = function->dso ?: "";
    if (!function->sym || g_str_equal(function->sym, PROFILE_UNKNOWN_CALLERS))
        return "unknown";
    if (function->kind == TREE_KERNEL)
        return "kernel";
    bool is_library = file[0] == '[' || g_str_has_suffix(file, ".so") || strstr(file, ".so.");
    return is_library ? "library" : "program";
}

/* Writes the comma that the next item needs, unless it is the first in its array or object. */
static void separate(GString *text)
{
    char last = text->str[text->len - 1];
    if (last != '[' && last != '{')
        g_string_append_c(text, ',');
}

static void write_key(GString *text, const char *key)
{
    separate(text);
    g_string_append_c(text, '"');
    g_string_append(text, key);
    g_string_append(text, "\":");
}

static void write_member(GString *text, const char *key, json_t *taken_value)
{
    write_key(text, key);
    wire_append(text, taken_value);
    json_decref(taken_value);
}

/* By hand, since jansson would allocate for each of what can be millions of numbers. */
static void write_number(GString *text, int64_t value)
{
    char digits[DECIMAL_MAX_LENGTH];
    char *end = digits + sizeof digits;
    const char *first = decimal_format(end, value);
    separate(text);
    g_string_append_len(text, first, end - first);
}

static void begin_list(GString *text, const char *key)
{
    write_key(text, key);
    g_string_append_c(text, '[');
}

static void end_list(GString *text)
{
    g_string_append_c(text, ']');
}

static void write_paths(GString *text, const struct function_tree *tree)
{
    json_t *labels = json_array();
    for (int32_t i = 0; i < tree->function_count; i++) {
        const struct tree_function *function = &tree->functions[i];
        json_array_append_new(labels, json_pack("{ss ss ss}", "name", function->name, "file",
                                                function->dso ?: "", "kind", kind_of(function)));
    }
    write_member(text, "labels", labels);
    begin_list(text, "parents");
    for (int32_t i = 0; i < tree->node_count; i++)
        write_number(text, tree->nodes[i].parent);
    end_list(text);
    begin_list(text, "functions");
    for (int32_t i = 0; i < tree->node_count; i++)
        write_number(text, tree->nodes[i].function);
    end_list(text);
}

/* The profile's nodes [first, end) are all of one thread. */
static void write_thread(GString *text, const struct profile *profile, const int32_t *paths,
                         int32_t first, int32_t end)
{
    const struct profile_thread *thread = &profile->threads[profile->nodes[first].thread];
    separate(text);
    g_string_append_c(text, '{');
    write_member(text, "capture", wire_text(thread->capture));
    write_member(text, "id", json_integer(thread->capture_id));
    write_member(text, "pid", wire_id(thread->pid));
    write_member(text, "tid", wire_id(thread->tid));
    write_member(text, "cpu", wire_id(thread->cpu));
    write_member(text, "comm", wire_text(thread->comm));
    write_member(text, "reuse", json_integer(thread->reuse));
    begin_list(text, "paths");
    for (int32_t i = first; i < end; i++)
        write_number(text, paths[i]);
    end_list(text);
    begin_list(text, "instructions");
    for (int32_t i = first; i < end; i++)
        write_number(text, profile->nodes[i].instructions);
    end_list(text);
    begin_list(text, "calls");
    for (int32_t i = first; i < end; i++)
        write_number(text, profile->nodes[i].calls);
    end_list(text);
    g_string_append_c(text, '}');
}

GBytes *page_tree_encode(const GPtrArray *raw_profiles, unsigned number, json_t *whole_ids,
                         GError **error)
{
    /*
     * These two columns would add call sites and inlined functions, which the page does not show.
     */
    for (guint i = 0; i < raw_profiles->len; i++) {
        raw_profile_drop_column(raw_profiles->pdata[i], COLUMN_SITES);
        raw_profile_drop_column(raw_profiles->pdata[i], COLUMN_BLOCK_NODES);
    }
    g_autoptr(Profile) profile = profile_merge_all(raw_profiles, error);
    if (!profile)
        return NULL;
    g_autofree int32_t *paths = g_new0(int32_t, profile->node_count + 1);
    g_autoptr(FunctionTree) tree =
        function_tree_new_with_places(profile, TREE_BY_NAME | TREE_FILES_APART, paths);

    GString *text = g_string_new("{");
    write_member(text, "number", json_integer(number));
    write_member(text, "whole", json_incref(whole_ids));
    write_paths(text, tree);
    begin_list(text, "threads");
    for (int32_t first = 0, end = 0; first < profile->node_count; first = end) {
        while (end < profile->node_count &&
               profile->nodes[end].thread == profile->nodes[first].thread)
            end++;
        write_thread(text, profile, paths, first, end);
    }
    end_list(text);
    g_string_append_c(text, '}');
    return g_string_free_to_bytes(text);
}
