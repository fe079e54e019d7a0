#include "client/lib/encode.h"

#include <string.h>

#include "proto/wire.h"

/* The setters leave out a field that has its default. */
static void set_number(json_t *object, const char *key, int64_t value)
{
    if (value != AUXTRACE_NONE)
        json_object_set_new_nocheck(object, key, json_integer(value));
}

static void set_positive(json_t *object, const char *key, int64_t value)
{
    if (value > 0)
        set_number(object, key, value);
}

static void set_text(json_t *object, const char *key, const char *text)
{
    if (text)
        json_object_set_new_nocheck(object, key, wire_text(text));
}

static void set_flag(json_t *object, const char *key, bool value)
{
    if (value)
        json_object_set_new_nocheck(object, key, json_true());
}

static void set_hex(json_t *object, const char *key, uint64_t value)
{
    json_object_set_new_nocheck(object, key, wire_hex(value));
}

json_t *encode_base64(const void *data, size_t size)
{
    g_autofree char *text = g_base64_encode(data, size);
    return json_string_nocheck(text);
}

static json_t *encode_registers(const struct auxtrace_register *registers, size_t count)
{
    json_t *object = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set_new(object, registers[i].name, wire_hex(registers[i].value));
    return object;
}

static json_t *encode_labels(const char *const *labels)
{
    json_t *object = json_object();
    for (; *labels; labels++) {
        g_autofree char *label = g_utf8_make_valid(*labels, -1);
        size_t key_length = strcspn(label, "=");
        const char *value = label[key_length] ? label + key_length + 1 : "";
        json_object_setn_new(object, label, key_length, json_string(value));
    }
    return object;
}

static json_t *encode_clock(const struct auxtrace_clock *clock)
{
    json_t *object = json_object();
    set_hex(object, "shift", clock->shift);
    set_hex(object, "mult", clock->mult);
    set_hex(object, "zero", clock->zero);
    if (clock->is_short) {
        set_hex(object, "cycles", clock->cycles);
        set_hex(object, "mask", clock->mask);
    }
    return object;
}

json_t *encode_capture(const struct auxtrace_capture *capture)
{
    json_t *object = json_object();
    set_text(object, "name", capture->name);
    json_object_set_new(object, "timed", json_boolean(capture->timed));
    set_flag(object, "ignore_timestamps", capture->ignore_timestamps);
    set_flag(object, "live", capture->live);
    set_flag(object, "shed", capture->shed);
    if (capture->labels)
        json_object_set_new(object, "labels", encode_labels(capture->labels));
    if (capture->clock)
        json_object_set_new(object, "clock", encode_clock(capture->clock));
    return object;
}

json_t *encode_unit(const struct auxtrace_unit *unit)
{
    static const char *const protocols[] = {[AUXTRACE_ETM3] = "etm3",
                                            [AUXTRACE_PTM] = "ptm",
                                            [AUXTRACE_ETM4] = "etm4",
                                            [AUXTRACE_ETE] = "ete"};
    json_t *object = json_object();
    set_text(object, "protocol", protocols[unit->protocol]);
    set_text(object, "profile", unit->profile);
    set_text(object, "sink", unit->sink);
    set_number(object, "cpu", unit->cpu);
    set_number(object, "trace_id", unit->trace_id);
    json_object_set_new(object, "registers",
                        encode_registers(unit->registers, unit->register_count));
    return object;
}

static void set_mmap(json_t *object, const struct auxtrace_mmap *mmap)
{
    set_hex(object, "address", mmap->address);
    set_hex(object, "length", mmap->length);
    set_hex(object, mmap->anchor ? "anchor_address" : "offset", mmap->offset);
    set_text(object, "anchor", mmap->anchor);
    set_text(object, "path", mmap->path);
    set_text(object, "build_id", mmap->build_id);
}

json_t *encode_sideband(const struct auxtrace_sideband *record)
{
    static const char *const types[] = {
        [AUXTRACE_MMAP] = "mmap",           [AUXTRACE_COMM] = "comm",
        [AUXTRACE_FORK] = "fork",           [AUXTRACE_EXIT] = "exit",
        [AUXTRACE_SWITCH_IN] = "switch_in", [AUXTRACE_SWITCH_OUT] = "switch_out",
        [AUXTRACE_POKE] = "poke",           [AUXTRACE_UNTRACED] = "untraced",
        [AUXTRACE_SERVICE] = "service",
    };
    json_t *object = json_object();
    set_text(object, "type", types[record->type]);
    set_number(object, "position", record->position);
    set_number(object, "pid", record->pid);
    set_number(object, "tid", record->tid);
    set_number(object, "cpu", record->cpu);
    set_positive(object, "exception_level", record->exception_level);
    if (record->type == AUXTRACE_MMAP) {
        set_mmap(object, &record->mmap);
    } else if (record->type == AUXTRACE_COMM) {
        set_text(object, "comm", record->comm.name);
        set_flag(object, "exec", record->comm.exec);
    } else if (record->type == AUXTRACE_FORK) {
        set_number(object, "parent_pid", record->parent.pid);
        set_number(object, "parent_tid", record->parent.tid);
    } else if (record->type == AUXTRACE_POKE) {
        set_hex(object, "address", record->poke.address);
        if (record->poke.data)
            json_object_set_new(object, "data",
                                encode_base64(record->poke.data, record->poke.size));
        else
            set_hex(object, "length", record->poke.size);
    } else if (record->type == AUXTRACE_UNTRACED) {
        set_number(object, "until", record->until);
    } else if (record->type == AUXTRACE_SERVICE) {
        set_text(object, "service", record->service);
    }
    return object;
}

json_t *encode_stack_sample(const struct auxtrace_stack_sample *sample)
{
    json_t *object = json_object();
    set_number(object, "position", sample->position);
    set_number(object, "pid", sample->pid);
    set_number(object, "tid", sample->tid);
    set_text(object, "mode", sample->mode);
    if (sample->depth > 0) {
        json_t *callchain = json_array();
        for (size_t i = 0; i < sample->depth; i++)
            json_array_append_new(callchain, wire_hex(sample->callchain[i]));
        json_object_set_new(object, "callchain", callchain);
    } else {
        json_object_set_new(object, "registers",
                            encode_registers(sample->registers, sample->register_count));
        json_object_set_new(object, "stack", encode_base64(sample->stack, sample->stack_size));
    }
    return object;
}

json_t *encode_symbols(const struct auxtrace_symbol *symbols, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *object = json_object();
        set_text(object, "name", symbols[i].name);
        set_number(object, "offset", (int64_t)symbols[i].offset);
        set_positive(object, "size", (int64_t)symbols[i].size);
        json_array_append_new(list, object);
    }
    return list;
}

json_t *encode_watermarks(struct auxtrace_watermarks watermarks,
                          const struct auxtrace_cpu_watermark *cpus, size_t cpu_count)
{
    json_t *object = json_object();
    set_positive(object, "sideband", watermarks.sideband);
    set_positive(object, "trace", watermarks.trace);
    if (cpu_count > 0)
        json_object_set_new(object, "cpus", json_array());
    for (size_t i = 0; i < cpu_count; i++)
        json_array_append_new(
            json_object_get(object, "cpus"),
            json_pack("{s:i, s:I}", "cpu", cpus[i].cpu, "trace", (json_int_t)cpus[i].trace));
    return object;
}

json_t *encode_image_name(const char *path, const char *build_id)
{
    json_t *object = json_object();
    set_text(object, "path", path);
    set_text(object, "build_id", build_id);
    return object;
}

json_t *encode_image(const struct auxtrace_image *image)
{
    json_t *object = encode_image_name(image->path, image->build_id);
    set_text(object, "format", image->raw ? "raw" : "elf");
    set_text(object, "key", image->key);
    return object;
}

json_t *encode_aux(const struct auxtrace_aux *aux)
{
    json_t *object = json_object();
    set_text(object, "format", aux->raw ? "raw" : "framed");
    set_number(object, "position", aux->position);
    set_positive(object, "horizon", aux->horizon);
    set_text(object, "sink", aux->sink);
    set_number(object, "cpu", aux->cpu);
    set_positive(object, "trace_id", aux->trace_id);
    set_number(object, "tid", aux->tid);
    set_flag(object, "truncated", aux->truncated);
    set_flag(object, "lost_before", aux->lost_before);
    set_flag(object, "partial", aux->partial);
    json_object_set_new(object, "watermarks", encode_watermarks(aux->watermarks, NULL, 0));
    return object;
}
