#include "client/input/perf/trace_format.h"

#include <string.h>

static const struct perf_trace_format *const formats[] = {&perf_trace_format_coresight};

/* Such as "A or B". The caller frees it. */
static char *list_names(void)
{
    GString *names = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
        g_string_append_printf(names, "%s%s", names->len ? " or " : "", formats[i]->name);
    return g_string_free(names, false);
}

static const char *name_other_type(uint32_t type)
{
    static const char *const names[] = {
        [1] = "Intel PT",      [2] = "Intel BTS",     [4] = "Arm SPE",
        [5] = "s390 sampling", [6] = "HiSilicon PTT", [7] = "PowerPC dispatch",
    };
    return type < G_N_ELEMENTS(names) && names[type] ? names[type] : "an unknown kind of";
}

const struct perf_trace_format *perf_trace_format_find(uint32_t auxtrace_type, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (formats[i]->auxtrace_type == auxtrace_type)
            return formats[i];
    }
    g_autofree char *names = list_names();
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL, "this is %s trace, not %s",
                name_other_type(auxtrace_type), names);
    return NULL;
}

char *perf_trace_format_explain_absence(const char *content, const char *event_names)
{
    g_autofree char *names = list_names();
    g_autoptr(GString) advice = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (event_names && strstr(event_names, formats[i]->event_name)) {
            g_string_assign(advice, "perf inject may have taken it out, so give the original");
            break;
        }
        g_string_append_printf(advice, "%s -e %s//",
                               advice->len ? " or" : "record with perf record",
                               formats[i]->event_name);
    }
    return g_strdup_printf("holds no %s trace, but %s: %s", names, content, advice->str);
}
