#include "daemon/decode/protocol.h"

#include <pthread.h>

static const struct protocol *const protocols[] = {
    &coresight_protocol,
};

static const char *const *all_formats;

static void list_formats(void)
{
    GPtrArray *formats = g_ptr_array_new();
    for (size_t i = 0; i < G_N_ELEMENTS(protocols); i++) {
        for (const char *const *format = protocols[i]->formats; *format; format++)
            g_ptr_array_add(formats, (char *)*format);
    }
    g_ptr_array_add(formats, NULL);
    all_formats = (const char *const *)g_ptr_array_free(formats, false);
}

const char *const *protocol_all_formats(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_formats);
    return all_formats;
}

const struct protocol *protocol_of_format(unsigned *format)
{
    for (size_t i = 0; i < G_N_ELEMENTS(protocols); i++) {
        unsigned count = g_strv_length((char **)protocols[i]->formats);
        if (*format < count)
            return protocols[i];
        *format -= count;
    }
    g_assert_not_reached();
}

int32_t protocol_max_trace_id(void)
{
    int32_t highest = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(protocols); i++) {
        if (protocols[i]->deframer)
            highest = MAX(highest, protocols[i]->deframer->max_trace_id);
    }
    return highest;
}

const struct deframer_type *protocol_choose_deframer(const struct unit *unit)
{
    const struct deframer_type *type = unit ? unit->protocol->deframer : NULL;
    for (size_t i = 0; !type && i < G_N_ELEMENTS(protocols); i++)
        type = protocols[i]->deframer;
    return type;
}
