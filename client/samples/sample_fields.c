#include "client/samples/sample_fields.h"

/* In the order of their bits. */
static const char *const names[] = {
    "capture", "comm", "pid",   "tid",    "cpu",     "time",    "event", "ip",     "addr", "sym",
    "symoff",  "dso",  "flags", "period", "brstack", "srcline", "insn",  "disasm", NULL,
};

static bool has_sign(const char *item)
{
    return *item == '+' || *item == '-';
}

static unsigned find_field(const char *name, GError **error)
{
    for (unsigned bit = 0; names[bit]; bit++) {
        if (g_str_equal(name, names[bit]))
            return 1U << bit;
    }
    g_autofree char *known = g_strjoinv(",", (char **)names);
    g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE,
                "there is no field '%s'; the fields are %s", name, known);
    return 0;
}

bool sample_fields_parse(const char *list, unsigned *fields, GError **error)
{
    g_auto(GStrv) items = g_strsplit(list, ",", -1);
    if (!items[0])
        return find_field("", error);
    bool relative = has_sign(g_strstrip(items[0]));
    if (!relative)
        *fields = 0;
    for (char **item = items; *item; item++) {
        if (has_sign(g_strstrip(*item)) != relative) {
            g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE,
                        "give every field a + or -, or none of them");
            return false;
        }
        unsigned field = find_field(relative ? *item + 1 : *item, error);
        if (!field)
            return false;
        *fields = **item == '-' ? *fields & ~field : *fields | field;
    }
    return true;
}
