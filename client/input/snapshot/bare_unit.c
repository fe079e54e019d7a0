#include "client/input/snapshot/bare_unit.h"

#include <string.h>

enum register_index {
    ETMCR,
    ETMIDR,
    ETMCCER,
    TRCCONFIGR,
    TRCIDR0,
    TRCIDR1,
    TRCIDR2,
    TRCIDR8,
    TRCDEVARCH,
    REGISTER_COUNT,
};

/*
 * A Cortex-M unit traces no context ID, so its packets read alike however it is set up, and these
 * defaults will do. They expect timestamps and a return stack, which does no harm if those are off.
 */
static const struct {
    const char *name;
    unsigned offset; /* from the unit's base address */
    uint32_t of_cortex_m;
} registers[REGISTER_COUNT] = {
    [ETMCR] = {"ETMCR", 0x000, 0x10000000},     [ETMIDR] = {"ETMIDR", 0x1e4, 0x4114f250},
    [ETMCCER] = {"ETMCCER", 0x1e8, 0x18541800}, [TRCCONFIGR] = {"TRCCONFIGR", 0x010, 0x1801},
    [TRCIDR0] = {"TRCIDR0", 0x1e0, 0x280006e1}, [TRCIDR1] = {"TRCIDR1", 0x1e4, 0x4100f420},
    [TRCIDR2] = {"TRCIDR2", 0x1e8, 0x4},        [TRCIDR8] = {"TRCIDR8", 0x180, 0},
    [TRCDEVARCH] = {"TRCDEVARCH", 0xfbc, 0},
};

struct register_values {
    bool is_given[REGISTER_COUNT];
    uint64_t of[REGISTER_COUNT];
};

static bool read_pair(struct register_values *values, char *pair, const char *path, GError **error)
{
    g_auto(GStrv) sides = g_strsplit(pair, "=", 2);
    const char *name = sides[0] ? g_strstrip(sides[0]) : "";
    const char *text = sides[0] && sides[1] ? g_strstrip(sides[1]) : "";
    size_t index = 0;
    while (index < REGISTER_COUNT && g_ascii_strcasecmp(name, registers[index].name) != 0)
        index++;
    if (index == REGISTER_COUNT)
        return file_refuse(path, error,
                           "--register: '%s' is not one of ETMCR, ETMIDR, ETMCCER, TRCCONFIGR, "
                           "TRCIDR0, TRCIDR1, TRCIDR2, TRCIDR8 and TRCDEVARCH",
                           name);
    /* Debuggers often print hexadecimal with no 0x, so a bare number above 9 is ambiguous. */
    bool has_prefix = g_ascii_strncasecmp(text, "0x", 2) == 0;
    values->is_given[index] = true;
    return g_ascii_string_to_unsigned(has_prefix ? text + 2 : text, 16, 0,
                                      has_prefix ? UINT32_MAX : 9, &values->of[index], NULL) ||
           file_refuse(path, error,
                       "--register: %s is '%s', not a 32-bit value that starts with 0x",
                       registers[index].name, text);
}

static bool read_values(struct register_values *values, char *const *given, const char *path,
                        GError **error)
{
    for (; given && *given; given++) {
        g_auto(GStrv) pairs = g_strsplit(*given, ",", -1);
        for (char **pair = pairs; *pair; pair++) {
            if (!read_pair(values, *pair, path, error))
                return false;
        }
    }
    return true;
}

static enum auxtrace_protocol find_protocol(const struct register_values *values,
                                            const struct sync_points *points)
{
    enum {
        PTM_MAJOR_VERSION = 3,
        SEE_TRCDEVARCH = 0xff,
    };
    if (points->older > points->etm4)
        return (values->of[ETMIDR] >> 8 & 0xf) == PTM_MAJOR_VERSION ? AUXTRACE_PTM : AUXTRACE_ETM3;
    return (values->of[TRCIDR1] >> 4 & 0xff) == SEE_TRCDEVARCH ? AUXTRACE_ETE : AUXTRACE_ETM4;
}

static bool is_of(enum register_index index, enum auxtrace_protocol protocol)
{
    return (index < TRCCONFIGR) == (protocol == AUXTRACE_ETM3 || protocol == AUXTRACE_PTM);
}

static bool is_needed(enum register_index index, const struct auxtrace_unit *unit,
                      const struct sync_points *points)
{
    if (index == TRCDEVARCH)
        return unit->protocol == AUXTRACE_ETE;
    /*
     * TRCIDR0 says whether a cycle count has one field or two, and Cortex-M cores differ in that.
     */
    return !g_str_equal(unit->profile, "m") || (index == TRCIDR0 && points->counts_cycles);
}

bool bare_unit_describe(struct auxtrace_unit *unit, const struct sync_points *points,
                        char *const *given, const char *path, GError **error)
{
    struct register_values values = {0};
    if (!read_values(&values, given, path, error))
        return false;
    if (points->traces_more)
        return file_refuse(path, error,
                           "the unit traced conditional instructions or loads and stores, which is "
                           "not supported: clear COND and INSTP0 in TRCCONFIGR");
    unit->protocol = find_protocol(&values, points);
    const char *kind = is_of(ETMCR, unit->protocol) ? "ETMv3 or PTM" : "ETMv4 or ETE";
    g_autoptr(GString) lacking = g_string_new(NULL);
    for (enum register_index i = 0; i < REGISTER_COUNT; i++) {
        if (values.is_given[i] && !is_of(i, unit->protocol))
            return file_refuse(path, error, "this is %s trace, whose unit has no %s", kind,
                               registers[i].name);
        if (!is_of(i, unit->protocol))
            continue;
        if (!values.is_given[i] && is_needed(i, unit, points))
            g_string_append_printf(lacking, "%s%s (at offset 0x%03x)", lacking->len ? ", " : "",
                                   registers[i].name, registers[i].offset);
        unit->registers[unit->register_count++] = (struct auxtrace_register){
            registers[i].name, values.is_given[i] ? values.of[i] : registers[i].of_cortex_m};
    }
    return lacking->len == 0 ||
           file_refuse(
               path, error,
               "this %s trace cannot be read without the unit's %s: read each on the board, "
               "and give it as --register NAME=0xVALUE",
               kind, lacking->str);
}
