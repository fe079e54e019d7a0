/* The calls that open a capture, describe it, close it and drop it. */
#include "daemon/server/methods/types.h"

#include "daemon/base/fault.h"
#include "daemon/server/methods/choices.h"

#include <inttypes.h>

#include <string.h>

enum {
    MAX_LABELS = 64,
    MAX_LABEL_SIZE = 4096,
};

static json_t *read_labels(struct fields *fields)
{
    struct fields labels = fields_object(fields, "labels", OPTIONAL);
    json_t *object = (json_t *)labels.json;
    if (json_object_size(object) > MAX_LABELS)
        fields_refuse(fields, "labels", "may have %d entries at most", MAX_LABELS);
    for (void *at = json_object_iter(object); at && !*fields->error;
         at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        fields_string(&labels, key, REQUIRED, MAX_LABEL_SIZE);
        if (!*key || strlen(key) > MAX_NAME_SIZE)
            fields_refuse(fields, "labels", "a key must have 1 to %d bytes", MAX_NAME_SIZE);
    }
    return object ? json_incref(object) : json_object();
}

static bool read_clock(struct fields *fields, struct trace_clock *clock)
{
    struct fields object = fields_object(fields, "clock", OPTIONAL);
    clock->shift = fields_hex(&object, "shift", REQUIRED);
    clock->mult = fields_hex(&object, "mult", REQUIRED);
    clock->zero = fields_hex(&object, "zero", REQUIRED);
    clock->cycles = fields_hex(&object, "cycles", OPTIONAL);
    clock->mask = fields_hex(&object, "mask", OPTIONAL);
    if (!fields_has(&object, "mask"))
        clock->mask = UINT64_MAX;
    if (clock->shift >= 64)
        fields_refuse(&object, "shift", "must be below 0x40");
    fields_finish(&object);
    return object.json != NULL;
}

static void read_kind(struct fields *fields, const struct config *config,
                      struct capture_setup *setup)
{
    int64_t version = fields_number(fields, "saved_version", OPTIONAL, INT64_MAX);
    setup->is_saved = version >= 0;
    setup->settings.keeps_only = fields_bool(fields, "keep_only", false);
    if (setup->is_saved && version != SAVED_VERSION)
        fields_refuse(fields, "saved_version",
                      "this daemon reads saved captures of version %d, and not %" PRId64,
                      SAVED_VERSION, version);
    if (setup->is_saved &&
        (setup->settings.live || setup->store.clock || setup->settings.keeps_only))
        fields_refuse(fields, "saved_version",
                      "cannot be given together with live, clock or keep_only");
    if (setup->settings.keeps_only && config->history == 0)
        fields_refuse(fields, "keep_only", "the daemon keeps no trace, as [limits] history is 0");
}

bool method_open_capture(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct capture_setup setup = {.name = fields_string(fields, "name", REQUIRED, MAX_NAME_SIZE)};
    if (setup.name && !*setup.name)
        fields_refuse(fields, "name", "is empty");
    g_autoptr(json_t) labels = setup.labels = read_labels(fields);
    setup.settings.live = fields_bool(fields, "live", false);
    setup.settings.shed = fields_bool(fields, "shed", false);
    setup.store.timed = fields_bool(fields, "timed", true);
    setup.store.ignore_timestamps = fields_bool(fields, "ignore_timestamps", false);
    struct trace_clock clock;
    setup.store.clock =
        read_clock(fields, &clock) && !setup.store.ignore_timestamps ? &clock : NULL;
    if (setup.store.clock && !setup.store.timed)
        fields_refuse(fields, "clock", "needs a capture that is timed");
    read_kind(fields, call->peer->host->config, &setup);
    if (!fields_finish(fields))
        return false;
    const struct capture_entry *entry =
        capture_list_open(captures, call->peer, &setup, fields->error);
    if (entry)
        call_reply(call, json_pack("{sI}", "id", (json_int_t)entry->id));
    return entry != NULL;
}

static uint64_t read_register(void *registers, const char *name, bool is_required)
{
    return fields_hex(registers, name, is_required ? REQUIRED : OPTIONAL);
}

static struct named_unit read_unit(struct fields *list)
{
    struct fields object = fields_object(list, NULL, REQUIRED);
    unsigned format = fields_choice(&object, "protocol", REQUIRED, protocol_all_formats());
    const struct protocol *protocol = protocol_of_format(&format);
    unsigned core_kind = fields_choice(&object, "profile", OPTIONAL, protocol->core_kinds);
    struct named_unit named = {.trace_id = NO_ID, .unit.protocol = protocol};
    named.unit.cpu = read_cpu(&object, OPTIONAL);
    if (protocol->deframer)
        named.trace_id =
            (int32_t)fields_number(&object, "trace_id", REQUIRED, protocol->deframer->max_trace_id);
    named.sink = fields_string(&object, "sink", OPTIONAL, MAX_NAME_SIZE) ?: DEFAULT_SINK;
    struct fields registers = fields_object(&object, "registers", REQUIRED);
    protocol->configure(&named.unit,
                        &(struct unit_description){format, core_kind, read_register, &registers});
    fields_finish(&object);
    return named;
}

static bool add_units(struct call *call, GError **error)
{
    struct fields fields = fields_of_feed(call, error);
    g_autoptr(GArray) units = g_array_new(false, false, sizeof(struct named_unit));
    struct fields list = fields_short_array(&fields, "units", REQUIRED, MACHINE_MAX_CPUS);
    while (fields_next(&list)) {
        struct named_unit unit = read_unit(&list);
        g_array_append_val(units, unit);
    }
    return fields_finish(&fields) &&
           capture_add_units(call->user_data, (const void *)units->data, units->len, error);
}

bool method_add_units(struct capture_list *captures, struct call *call, struct fields *fields)
{
    return feed_on_worker(captures, call, fields, add_units);
}

bool method_set_traced_time(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct capture_entry *entry = read_open_capture(captures, call, fields);
    struct traced_time time = {.traced = fields_number(fields, "traced", REQUIRED, INT64_MAX)};
    time.elapsed = fields_number(fields, "elapsed", REQUIRED, INT64_MAX);
    if (time.traced > time.elapsed)
        fields_refuse(fields, "traced", "is more than elapsed");
    if (!fields_finish(fields))
        return false;
    capture_set_traced_time(entry->capture, time);
    json_int_t cpu_time = call->peer->cpu_time + pass_cpu_time(capture_pass(entry->capture));
    call_reply(call, json_pack("{sI}", "cpu_time", cpu_time));
    return true;
}

bool method_set_wall_clock(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct capture_entry *entry = read_open_capture(captures, call, fields);
    int64_t position = read_position(fields, REQUIRED);
    int64_t time = fields_number(fields, "time", REQUIRED, INT64_MAX);
    if (!fields_finish(fields))
        return false;
    capture_set_wall_clock(entry->capture, position, time);
    call_reply(call, NULL);
    return true;
}

bool method_close_capture(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct capture_entry *entry = read_open_capture(captures, call, fields);
    if (!fields_finish(fields))
        return false;
    capture_list_close(entry, call);
    return true;
}

bool method_drop_capture(struct capture_list *captures, struct call *call, struct fields *fields)
{
    g_autoptr(GArray) choices = read_capture_choices(fields);
    if (choices->len == 0)
        fields_refuse(fields, "capture", "is missing");
    const struct identity *caller = &call->peer->identity;
    g_autoptr(GPtrArray) entries =
        fields_finish(fields) ? capture_list_select(captures, caller, choices, fields->error)
                              : NULL;
    for (guint i = 0; entries && i < entries->len; i++) {
        const struct capture_entry *entry = entries->pdata[i];
        if (!entry->is_finished)
            return FAIL(fields->error, FAULT_CAPTURE_EXISTS,
                        "the capture '%s' is still open: stop its agent first", entry->name);
        if (entry->owner.uid != caller->uid && caller->uid != 0)
            return FAIL(fields->error, FAULT_NO_SUCH_CAPTURE, "the capture '%s' is another user's",
                        entry->name);
    }
    if (!entries)
        return false;
    /* Backwards, since a view goes with its source. */
    for (guint i = entries->len; i-- > 0;)
        capture_list_drop(entries->pdata[i]);
    call_reply(call, NULL);
    return true;
}
