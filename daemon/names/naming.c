#include "daemon/names/naming.h"

#include "daemon/names/lines.h"
#include "daemon/names/memo.h"

#include <string.h>

/* Bits of a memo key's `form`, since the cached frames depend on the naming. */
enum form {
    FORM_INLINED = 1 << 8,
    FORM_DEMANGLED = 1 << 9,
};

/* A list is a series of NUL-terminated strings. This gives the next, or "" past the end. */
static const char *next_string(const GString *list, size_t *at)
{
    const char *text = list->str + MIN(*at, list->len);
    *at += strlen(text) + 1;
    return text;
}

static void append_string(GString *list, const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    g_string_append_len(list, valid, (gssize)strlen(valid) + 1);
}

/*
 * The helper's reply has a function and a line for each frame, innermost first. This turns it into
 * the list that is cached: a function and a line for each inlined frame, if those are wanted, and
 * then the point's own line.
 */
static void list_frames(const struct naming *naming, struct image *image, const GString *reply,
                        GString *list)
{
    size_t at = 0;
    const char *function = next_string(reply, &at);
    const char *line = next_string(reply, &at);
    while (naming->inlined && at < reply->len) {
        g_autofree char *readable = naming->demangle ? demangling_of_text(image, function) : NULL;
        append_string(list, readable ? readable : function);
        append_string(list, line);
        function = next_string(reply, &at);
        line = next_string(reply, &at);
    }
    append_string(list, line);
}

/* Appends nothing if the image has no lines for the point. */
static void find_frames(const struct naming *naming, const struct code_point *point, GString *list)
{
    struct memo_key key = {
        .subject = point->image->serial,
        .place = point->offset - (point->role == CODE_RETURN_ADDRESS),
        .form = MEMO_FRAMES | naming->inlined * (FORM_INLINED | naming->demangle * FORM_DEMANGLED),
    };
    if (memo_recall(key, list))
        return;
    g_autoptr(GString) reply = g_string_new(NULL);
    bool is_final = lines_find(point->image, key.place, reply);
    if (reply->len > 0)
        list_frames(naming, point->image, reply, list);
    if (is_final)
        memo_keep_bytes(key, list->str, list->len);
}

static const char *null_if_empty(const char *text)
{
    return *text ? text : NULL;
}

static GString *emptied(GString *text)
{
    return text ? g_string_truncate(text, 0) : g_string_new(NULL);
}

static void find_lines(struct code_details *details, const struct naming *naming,
                       const struct code_point *point)
{
    GString *list = details->line_text = emptied(details->line_text);
    find_frames(naming, point, list);
    size_t at = 0;
    const char *text = next_string(list, &at);
    for (; at < list->len; text = next_string(list, &at)) {
        if (details->inlined_count == details->inlined_capacity) {
            details->inlined_capacity = 2 * details->inlined_capacity + 4;
            details->inlined =
                g_renew(struct source_frame, details->inlined, details->inlined_capacity);
        }
        details->inlined[details->inlined_count++] =
            (struct source_frame){null_if_empty(text), null_if_empty(next_string(list, &at))};
    }
    details->line = null_if_empty(text);
    details->has_lines = list->len > 0;
}

void code_details_find(struct code_details *details, const struct naming *naming,
                       const struct code_point *point)
{
    details->has_lines = false;
    details->line = details->disassembly = NULL;
    details->inlined_count = details->size = 0;
    if ((naming->srcline || naming->inlined) && point->image && point->image->debug_info)
        find_lines(details, naming, point);
    if (point->role == CODE_SAMPLED && naming->insn)
        details->size = disassembly_read_bytes(point, details->bytes);
    if (point->role == CODE_SAMPLED && naming->disasm) {
        details->disassembly_text = emptied(details->disassembly_text);
        disassembly_append(point, details->disassembly_text);
        details->disassembly = null_if_empty(details->disassembly_text->str);
    }
}

void code_details_clear(struct code_details *details)
{
    if (details->line_text)
        g_string_free(details->line_text, true);
    if (details->disassembly_text)
        g_string_free(details->disassembly_text, true);
    g_free(details->inlined);
    *details = (struct code_details){0};
}
