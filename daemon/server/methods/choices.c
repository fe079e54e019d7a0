#include "daemon/server/methods/choices.h"

#include "daemon/server/methods/types.h"

enum {
    MAX_CHOICES = 512
};

static struct capture_choice read_choice(struct fields *list)
{
    struct fields object = fields_object(list, NULL, REQUIRED);
    const char *name = fields_string(&object, "name", OPTIONAL, MAX_NAME_SIZE);
    int64_t id = fields_number(&object, "id", name ? OPTIONAL : REQUIRED, INT64_MAX);
    if (name && id >= 0)
        fields_refuse(&object, "id", "cannot be given together with name");
    fields_finish(&object);
    return (struct capture_choice){name, name ? 0 : (uint64_t)id};
}

GArray *read_choice_list(struct fields *fields, const char *name)
{
    GArray *choices = g_array_new(false, false, sizeof(struct capture_choice));
    struct fields list = fields_short_array(fields, name, OPTIONAL, MAX_CHOICES);
    if (list.json && json_array_size(list.json) == 0)
        fields_refuse(fields, name, "is empty");
    while (fields_next(&list)) {
        struct capture_choice choice = read_choice(&list);
        g_array_append_val(choices, choice);
    }
    return choices;
}

GArray *read_capture_choices(struct fields *fields)
{
    struct capture_choice named = {fields_string(fields, "capture", OPTIONAL, MAX_NAME_SIZE), 0};
    GArray *choices = read_choice_list(fields, "captures");
    if (named.name)
        g_array_prepend_val(choices, named);
    return choices;
}

struct capture_entry *read_chosen_capture(const struct capture_list *captures,
                                          const struct call *call, struct fields *fields)
{
    g_autoptr(GArray) choices = read_capture_choices(fields);
    if (choices->len != 1)
        fields_refuse(fields, "capture", "must pick exactly one capture");
    return fields_finish(fields)
               ? capture_list_find_chosen(captures, &call->peer->identity,
                                          g_array_index(choices, struct capture_choice, 0),
                                          fields->error)
               : NULL;
}
