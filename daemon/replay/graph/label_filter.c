#include "daemon/replay/graph/label_filter.h"

#include <string.h>

enum verdict {
    UNKNOWN,
    TAKEN,
    LEFT_OUT,
};

void label_filter_clear(struct label_filter *filter)
{
    g_clear_pointer(&filter->verdicts, g_byte_array_unref);
}

static bool ask(struct label_filter *filter, const struct label *label)
{
    if (label->function != label->number)
        return label_filter_takes(filter, label->function);
    const struct label_key *key = &label->key;
    const struct symbol *symbol =
        key->function ? image_symbol_at(key->dso->image, key->function->offset) : NULL;
    return filter_takes_function(filter->filter, key->dso, symbol, key->function);
}

bool label_filter_takes(struct label_filter *filter, uint32_t label)
{
    if (!filter_limits_code(filter->filter))
        return true;
    if (!filter->verdicts)
        filter->verdicts = g_byte_array_new();
    guint known = filter->verdicts->len;
    if (label >= known)
        memset(g_byte_array_set_size(filter->verdicts, label + 1)->data + known, UNKNOWN,
               label + 1 - known);
    if (filter->verdicts->data[label] == UNKNOWN) {
        bool is_taken = ask(filter, labels_get(filter->labels, label));
        filter->verdicts->data[label] = is_taken ? TAKEN : LEFT_OUT;
    }
    return filter->verdicts->data[label] == TAKEN;
}

void label_filter_apply(struct label_filter *filter, struct thread_profile *profile)
{
    if (!filter_limits_code(filter->filter))
        return;
    for (uint32_t index = ROOT_NODE + 1; index < profile->end; index++) {
        if (!label_filter_takes(filter, profile->nodes[index].label))
            thread_profile_zero(profile, index);
    }
}
