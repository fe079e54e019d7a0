/* AddSideband. A worker reads a batch that is long. */
#include "daemon/server/methods/types.h"

enum {
    MAX_POKE_TEXT = 88 << 10, /* perf's longest is 64 KiB */
    MAX_SHORT_RECORDS = 32,
};

static enum need needed_if(bool condition)
{
    return condition ? REQUIRED : OPTIONAL;
}

static void read_mapping(struct fields *object, struct sideband *record, GPtrArray *strings)
{
    enum need need = needed_if(record->type == SIDEBAND_MMAP);
    record->address =
        fields_hex(object, "address", record->type == SIDEBAND_POKE ? REQUIRED : need);
    record->length = fields_hex(object, "length", need);
    record->offset = fields_hex(object, "offset", OPTIONAL);
    record->path = fields_string(object, "path", need, MAX_PATH_SIZE);
    char *build_id = read_build_id(object);
    g_ptr_array_add(strings, build_id);
    record->build_id = build_id;
    const char *anchor = fields_string(object, "anchor", OPTIONAL, MAX_NAME_SIZE);
    record->anchor = anchor ? image_anchor_named(anchor) : ANCHOR_NONE;
    if (anchor && record->anchor == ANCHOR_NONE)
        fields_refuse(object, "anchor", "must be _text or _stext");
    record->anchor_address = fields_hex(object, "anchor_address", needed_if(anchor));
}

static void read_kernel_fields(struct fields *object, struct sideband *record, GPtrArray *strings)
{
    bool is_poke = record->type == SIDEBAND_POKE;
    record->domain = (int)fields_number(object, "exception_level", OPTIONAL, MACHINE_DOMAINS - 1);
    bool is_global = record->type == SIDEBAND_MMAP && record->pid == NO_ID && record->cpu == NO_ID;
    if (record->domain != NO_DOMAIN && !is_global && !is_poke)
        fields_refuse(object, "exception_level", "goes with a poke, or an mmap with no pid or cpu");
    bool needs_data = is_poke && (record->length == 0 || record->length > ~record->address);
    struct blob data = {.base64 =
                            fields_string(object, "data", needed_if(needs_data), MAX_POKE_TEXT)};
    if (!data.base64)
        return;
    uint8_t *bytes = blob_read(&data, &record->data_size, NULL);
    g_ptr_array_add(strings, bytes);
    record->data = bytes;
    if (!is_poke)
        fields_refuse(object, "data", "goes with a poke");
    else if (record->data_size == 0)
        fields_refuse(object, "data", "must be padded base64, of at least one byte");
    else if (record->address > UINT64_MAX - record->data_size)
        fields_refuse(object, "data", "runs past the last address");
}

/* `strings` keeps what the record borrows, other than from the request. */
static struct sideband read_record(struct fields *list, GPtrArray *strings)
{
    static const char *const types[] = {"mmap",       "comm", "fork",     "exit",    "switch_in",
                                        "switch_out", "poke", "untraced", "service", NULL};
    struct fields object = fields_object(list, NULL, REQUIRED);
    struct sideband record = {.type = fields_choice(&object, "type", REQUIRED, types)};
    bool is_switch = record.type == SIDEBAND_SWITCH_IN || record.type == SIDEBAND_SWITCH_OUT;
    bool is_code = record.type == SIDEBAND_MMAP || record.type == SIDEBAND_POKE;
    bool is_service = record.type == SIDEBAND_SERVICE;
    record.position = read_position(&object, OPTIONAL);
    bool is_untraced = record.type == SIDEBAND_UNTRACED;
    bool is_anyones = is_untraced && !fields_has(&object, "pid") && !fields_has(&object, "tid");
    record.until = fields_number(&object, "until", needed_if(is_untraced), MAX_POSITION);
    if (record.until >= 0 && (!is_untraced || record.until < record.position))
        fields_refuse(&object, "until", is_untraced ? "is before position" : "goes with untraced");
    record.pid = read_id(&object, "pid", needed_if(!is_code && !is_anyones));
    record.tid = read_id(&object, "tid", needed_if(!is_code && !is_anyones && !is_service));
    record.cpu = read_cpu(&object, needed_if(is_switch));
    record.parent_pid = read_id(&object, "parent_pid", needed_if(record.type == SIDEBAND_FORK));
    record.parent_tid = read_id(&object, "parent_tid", needed_if(record.type == SIDEBAND_FORK));
    record.comm =
        fields_string(&object, is_service ? "service" : "comm",
                      needed_if(is_service || record.type == SIDEBAND_COMM), MAX_NAME_SIZE);
    record.exec = fields_bool(&object, "exec", false);
    read_mapping(&object, &record, strings);
    read_kernel_fields(&object, &record, strings);
    fields_finish(&object);
    return record;
}

static bool add_sideband(struct call *call, GError **error)
{
    struct capture *capture = call->user_data;
    struct fields fields = fields_of_feed(call, error);
    g_autoptr(GPtrArray) strings = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GArray) records = g_array_new(false, false, sizeof(struct sideband));
    struct fields list = fields_array(&fields, "records", REQUIRED);
    while (fields_next(&list)) {
        struct sideband record = read_record(&list, strings);
        g_array_append_val(records, record);
    }
    g_auto(Watermarks) watermarks = read_watermarks(&fields, OPTIONAL);
    if (!fields_finish(&fields) ||
        !machine_add_sideband(capture_machine(capture), (const void *)records->data, records->len,
                              error))
        return false;
    capture_set_watermarks(capture, &watermarks);
    return true;
}

bool method_add_sideband(struct capture_list *captures, struct call *call, struct fields *fields)
{
    /* A few records come before most buffers, and must not wait behind decoding. */
    const json_t *records = json_object_get(call->parameters, "records");
    if (json_array_size(records) > MAX_SHORT_RECORDS || fields_has(fields, "watermarks"))
        return feed_on_worker(captures, call, fields, add_sideband);
    const struct capture_entry *entry = read_fed_capture(captures, call, fields);
    if (!entry)
        return false;
    call->user_data = entry->capture;
    call_on_short_worker(call, add_sideband, call_conclude);
    return true;
}
