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
    if (filter->inside)
        label_filter_clear(filter->inside);
    g_clear_pointer(&filter->inside, g_free);
}

bool label_is_taken(const struct label *label, const struct filter *filter)
{
    const struct label_key *key = &label->key;
    const struct symbol *symbol =
        key->function ? image_symbol_at(key->dso->image, key->function->offset) : NULL;
    return filter_takes_function(filter, key->dso, symbol, key->function);
}

static bool ask(struct label_filter *filter, const struct label *label)
{
    return label->function == label->number ? label_is_taken(label, filter->filter)
                                            : label_filter_takes(filter, label->function);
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

static void keep_inside(struct label_filter *filter, struct thread_profile *profile)
{
    if (!filter->inside) {
        filter->inside = g_new(struct label_filter, 1);
        *filter->inside = (struct label_filter){filter->filter->inside, .labels = filter->labels};
    }
    g_autofree bool *is_inside = g_new0(bool, profile->end);
    for (uint32_t index = ROOT_NODE + 1; index < profile->end; index++) {
        const struct frozen_node *node = &profile->nodes[index];
        is_inside[index] =
            is_inside[node->parent] || label_filter_takes(filter->inside, node->label);
        if (!is_inside[index])
            thread_profile_zero(profile, index);
    }
}

void label_filter_apply(struct label_filter *filter, struct thread_profile *profile)
{
    if (filter->filter->inside)
        keep_inside(filter, profile);
    if (!filter_limits_code(filter->filter))
        return;
    for (uint32_t index = ROOT_NODE + 1; index < profile->end; index++) {
        if (!label_filter_takes(filter, profile->nodes[index].label))
            thread_profile_zero(profile, index);
    }
}
