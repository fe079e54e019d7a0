#include "daemon/names/naming.h"

#include "daemon/names/disassembly.h"
#include "daemon/names/lines.h"
#include "daemon/names/memo.h"

#include <string.h>

/* What tells apart the memos of one place's frames. */
enum form {
    FORM_SRCLINE = 1 << 8,
    FORM_INLINED = 1 << 9,
    FORM_DEMANGLED = 1 << 10,
};

/* Empty text is null. */
static void append_string(GString *json, const char *text)
{
    g_autoptr(GStringChunk) scratch = g_string_chunk_new(64);
    if (*text)
        g_string_append_printf(json, "\"%s\"", name_make(scratch, text).json);
    else
        g_string_append(json, "null");
}

/* The strings of a helper's reply, in turn. Past its end they are empty. */
static const char *next_string(const GString *reply, size_t *at)
{
    const char *text = reply->str + MIN(*at, reply->len);
    *at += strlen(text) + 1;
    return text;
}

static void append_frames(const struct naming *naming, struct image *image, const GString *frames,
                          GString *json)
{
    size_t at = 0;
    const char *function = next_string(frames, &at);
    const char *line = next_string(frames, &at);
    g_autoptr(GString) inlined = g_string_new(NULL);
    while (naming->inlined && at < frames->len) {
        g_autofree char *readable = naming->demangle ? demangling_of_text(image, function) : NULL;
        g_string_append(inlined, inlined->len ? ",{\"sym\":" : "{\"sym\":");
        append_string(inlined, readable ? readable : function);
        append_string(g_string_append(inlined, ",\"srcline\":"), line);
        g_string_append_c(inlined, '}');
        function = next_string(frames, &at);
        line = next_string(frames, &at);
    }
    if (naming->srcline)
        append_string(g_string_append(json, ",\"srcline\":"), line);
    if (naming->inlined && frames->len > 0)
        g_string_append_printf(json, ",\"inlined\":[%s]", inlined->str);
    else if (naming->inlined)
        g_string_append(json, ",\"inlined\":null");
}

static void append_lines(const struct naming *naming, const struct code_point *point, GString *json)
{
    struct image *image = point->image;
    if (!image || !image->debug_info) {
        g_string_append(json, naming->srcline ? ",\"srcline\":null" : "");
        g_string_append(json, naming->inlined ? ",\"inlined\":null" : "");
        return;
    }
    struct memo_key key = {
        .subject = image->serial,
        .place = point->offset - (point->role == CODE_RETURN_ADDRESS),
        .form = MEMO_FRAMES | naming->srcline * FORM_SRCLINE | naming->inlined * FORM_INLINED |
                naming->demangle * FORM_DEMANGLED,
    };
    if (memo_recall(key, json))
        return;
    g_autoptr(GString) frames = g_string_new(NULL);
    bool is_final = lines_find(image, key.place, frames);
    size_t start = json->len;
    append_frames(naming, image, frames, json);
    if (is_final)
        memo_keep(key, json->str + start);
}

static void append_bytes(const struct code_point *point, GString *json)
{
    uint8_t bytes[INSTRUCTION_MAX_BYTES];
    size_t size = disassembly_read_bytes(point, bytes);
    g_string_append(json, size ? ",\"insn\":\"" : ",\"insn\":null");
    for (size_t i = 0; i < size; i++) {
        g_string_append_c(json, "0123456789abcdef"[bytes[i] >> 4]);
        g_string_append_c(json, "0123456789abcdef"[bytes[i] & 15]);
    }
    g_string_append(json, size ? "\"" : "");
}

static void append_disassembly(const struct code_point *point, GString *json)
{
    g_autoptr(GString) text = g_string_new(NULL);
    disassembly_append(point, text);
    append_string(g_string_append(json, ",\"disasm\":"), text->str);
}

void naming_append_details(const struct naming *naming, const struct code_point *point,
                           GString *text)
{
    if (naming->srcline || naming->inlined)
        append_lines(naming, point, text);
    if (point->role != CODE_SAMPLED || !(naming->insn || naming->disasm))
        return;

    if (naming->insn)
        append_bytes(point, text);
    if (naming->disasm)
        append_disassembly(point, text);
}

void naming_set_details(const struct naming *naming, const struct code_point *point, json_t *object)
{
    if (!naming_wants_details(naming))
        return;
    g_autoptr(GString) text = g_string_new(NULL);
    naming_append_details(naming, point, text);
    if (text->len == 0)
        return;
    text->str[0] = '{'; /* in place of the first comma */
    json_object_update_new(object, json_loads(g_string_append_c(text, '}')->str, 0, NULL));
}
