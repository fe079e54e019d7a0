/* AddSaved: takes the parts of a saved capture. */
#include "daemon/base/fault.h"
#include "daemon/server/methods/types.h"

enum {
    MAX_COLUMNS = 256,
    MAX_PART_BYTES = 16 << 20,
};

static GPtrArray *read_strings(struct fields *part, const char *name, size_t max_count)
{
    GPtrArray *strings = g_ptr_array_new();
    struct fields list = fields_short_array(part, name, OPTIONAL, max_count);
    while (fields_next(&list))
        g_ptr_array_add(strings, (void *)fields_string(&list, NULL, REQUIRED, MAX_PART_BYTES));
    return strings;
}

static bool add_saved(struct call *call, GError **error)
{
    struct fields fields = fields_of_feed(call, error);
    struct fields object = fields_object(&fields, "part", OPTIONAL);
    struct saved_part part = {.table = fields_string(&object, "table", OPTIONAL, MAX_NAME_SIZE)};
    g_autoptr(GPtrArray) columns = part.columns = read_strings(&object, "columns", MAX_COLUMNS);
    g_autoptr(GPtrArray) texts = part.texts = read_strings(&object, "texts", MAX_PART_BYTES);
    fields_finish(&object);
    struct blob blob;
    bool has_data = read_bytes(call, &fields, "data", object.json ? REQUIRED : OPTIONAL, &blob);
    if (has_data && !object.json)
        fields_refuse(&fields, "part", "is missing");
    if (has_data && blob.size > MAX_PART_BYTES)
        fields_refuse(&fields, "data", "may have %d bytes at most", MAX_PART_BYTES);
    bool is_last = fields_bool(&fields, "last", false);
    if (!fields_finish(&fields))
        return false;

    g_autofree uint8_t *data = has_data ? blob_read(&blob, &part.size, error) : NULL;
    part.data = data;
    return !*error && capture_add_saved(call->user_data, has_data ? &part : NULL, is_last, error);
}

bool method_add_saved(struct capture_list *captures, struct call *call, struct fields *fields)
{
    const struct capture_entry *entry = read_open_capture(captures, call, fields);
    if (!entry)
        return false;
    call->user_data = entry->capture;
    call_on_worker(call, add_saved, call_conclude);
    return true;
}
