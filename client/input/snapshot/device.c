#include "client/input/snapshot/device.h"

#include <string.h>

enum {
    TRACE_ID_MASK = 0x7f,
    MAX_REQUIRED = 5,
};

/* The first entry whose prefix matches a source's type gives its kind. */
static const struct source_kind {
    const char *prefix;
    enum auxtrace_protocol protocol;
    const char *id_register;
    const char *required[MAX_REQUIRED + 1];
    const char *optional;
} source_kinds[] = {
    {"ETM3", AUXTRACE_ETM3, "ETMTRACEIDR", {"ETMCR", "ETMIDR", "ETMCCER"}, NULL},
    {"PTM", AUXTRACE_PTM, "ETMTRACEIDR", {"ETMCR", "ETMIDR", "ETMCCER"}, NULL},
    {"PFT", AUXTRACE_PTM, "ETMTRACEIDR", {"ETMCR", "ETMIDR", "ETMCCER"}, NULL},
    {"ETM4",
     AUXTRACE_ETM4,
     "TRCTRACEIDR",
     {"TRCCONFIGR", "TRCIDR0", "TRCIDR1", "TRCIDR2"},
     "TRCIDR8"},
    {"ETE",
     AUXTRACE_ETE,
     "TRCTRACEIDR",
     {"TRCCONFIGR", "TRCIDR0", "TRCIDR1", "TRCIDR2", "TRCDEVARCH"},
     "TRCIDR8"},
};

static bool has_prefix(const char *text, const char *prefix)
{
    return g_ascii_strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static const struct source_kind *find_source_kind(const char *type)
{
    for (size_t i = 0; i < G_N_ELEMENTS(source_kinds); i++) {
        if (has_prefix(type, source_kinds[i].prefix))
            return &source_kinds[i];
    }
    return NULL;
}

static enum device_class classify(const char *class, const char *type)
{
    if (g_ascii_strcasecmp(class, "core") == 0)
        return DEVICE_CORE;
    if (g_ascii_strcasecmp(class, "memory_space") == 0)
        return DEVICE_MEMORY;
    if (g_ascii_strcasecmp(class, "trace_source") == 0 && find_source_kind(type))
        return DEVICE_INSTRUCTION_TRACE;
    return DEVICE_OTHER;
}

static bool read_dumps(struct device *device, GError **error)
{
    for (guint i = 0; i < device->ini->sections->len; i++) {
        const struct ini_section *section = device->ini->sections->pdata[i];
        if (!has_prefix(section->name, "dump"))
            continue;
        struct device_dump dump = {.name = ini_section_text(section, "file", error)};
        dump.has_address = ini_section_text(section, "address", NULL) != NULL;
        if (!dump.name || !ini_section_number(section, "address", false, &dump.address, error) ||
            !ini_section_number(section, "offset", false, &dump.offset, error) ||
            !ini_section_number(section, "length", false, &dump.length, error))
            return false;
        g_array_append_val(device->dumps, dump);
    }
    return true;
}

struct device *device_load(const char *path, GError **error)
{
    struct ini_file *ini = ini_file_load(path, error);
    if (!ini)
        return NULL;
    g_autoptr(Device) device = g_new0(struct device, 1);
    device->ini = ini;
    device->cpu = AUXTRACE_NONE;
    device->dumps = g_array_new(false, false, sizeof(struct device_dump));
    device->name = ini_file_text(ini, "device", "name", error);
    if (!device->name || !read_dumps(device, error))
        return NULL;
    const char *type = ini_file_text(ini, "device", "type", NULL);
    const char *class = ini_file_text(ini, "device", "class", NULL);
    device->type = type ? type : "";
    device->class = class ? classify(class, device->type) : DEVICE_OTHER;
    return g_steal_pointer(&device);
}

void device_free(struct device *device)
{
    if (!device)
        return;
    g_array_unref(device->dumps);
    ini_file_free(device->ini);
    g_free(device);
}

const char *device_core_kind_named(const char *name)
{
    static const struct {
        const char *pattern;
        const char *core_kind;
    } families[] = {
        {"(arm[-_ ]?)?cortex[-_ ]?m|m\\d|m$|armv[\\d.]+e?-?m|star-mc|sc300", "m"},
        {"(arm[-_ ]?)?cortex[-_ ]?r|r\\d|r$|armv[\\d.]+-?r", "r"},
        {"(arm[-_ ]?)?cortex[-_ ]?[ax]|a\\d|a$|armv[\\d.]+-?a|neoverse", "a"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(families); i++) {
        if (g_regex_match_simple(families[i].pattern, name,
                                 G_REGEX_CASELESS | G_REGEX_ANCHORED | G_REGEX_RAW, 0))
            return families[i].core_kind;
    }
    return NULL;
}

static bool add_register(struct auxtrace_unit *unit, const struct ini_section *registers,
                         const char *name, bool required, GError **error)
{
    struct auxtrace_register *added = &unit->registers[unit->register_count++];
    added->name = name;
    return ini_section_number(registers, name, required, &added->value, error);
}

bool device_describe_unit(const struct device *source, const struct device *core,
                          struct auxtrace_unit *unit, GError **error)
{
    const struct source_kind *kind = find_source_kind(source->type);
    const struct ini_section *registers = ini_file_section(source->ini, "regs", error);
    uint64_t trace_id = 0;
    if (!registers || !ini_section_number(registers, kind->id_register, true, &trace_id, error))
        return false;
    *unit = (struct auxtrace_unit){
        .protocol = kind->protocol,
        .profile = core ? device_core_kind_named(core->type) : NULL,
        .cpu = core ? core->cpu : AUXTRACE_NONE,
        .trace_id = (int32_t)(trace_id & TRACE_ID_MASK),
    };
    for (const char *const *name = kind->required; *name; name++) {
        if (!add_register(unit, registers, *name, true, error))
            return false;
    }
    return !kind->optional || add_register(unit, registers, kind->optional, false, error);
}
