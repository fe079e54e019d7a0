#include "client/rpc/capture_choice.h"

#include "proto/wire.h"

static bool parse_id(const char *typed, guint64 *id)
{
    return *typed == '#' && g_ascii_string_to_unsigned(typed + 1, 10, 0, INT64_MAX, id, NULL);
}

bool capture_choice_is_one_name(char *const *typed)
{
    return typed[0] && !typed[1] && !parse_id(typed[0], NULL);
}

void capture_choice_set(json_t *parameters, char *const *typed)
{
    json_object_del(parameters, "capture");
    json_object_del(parameters, "captures");
    if (capture_choice_is_one_name(typed)) {
        json_object_set_new(parameters, "capture", wire_text(typed[0]));
        return;
    }
    g_autoptr(json_t) list = json_array();
    for (guint64 id = 0; *typed; typed++)
        json_array_append_new(list, parse_id(*typed, &id)
                                        ? json_pack("{sI}", "id", (json_int_t)id)
                                        : json_pack("{so}", "name", wire_text(*typed)));
    if (json_array_size(list) > 0)
        json_object_set(parameters, "captures", list);
}

void capture_choice_set_id(json_t *parameters, json_int_t id)
{
    json_object_del(parameters, "capture");
    json_object_set_new(parameters, "captures", json_pack("[{sI}]", "id", id));
}

bool capture_choice_include(const json_t *parameters, const json_t *status)
{
    const json_t *name = json_object_get(status, "capture");
    const json_t *list = json_object_get(parameters, "captures");
    if (json_object_get(parameters, "capture"))
        return json_equal(json_object_get(parameters, "capture"), name);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *choice = json_array_get(list, i);
        if (json_equal(json_object_get(choice, "name"), name) ||
            json_equal(json_object_get(choice, "id"), json_object_get(status, "id")))
            return true;
    }
    return !list;
}

static bool has_newer_namesake(const json_t *statuses, size_t index)
{
    const json_t *name = json_object_get(json_array_get(statuses, index), "capture");
    for (size_t i = index + 1; i < json_array_size(statuses); i++) {
        if (json_equal(name, json_object_get(json_array_get(statuses, i), "capture")))
            return true;
    }
    return false;
}

json_t *capture_choice_pick(const json_t *parameters, const json_t *statuses)
{
    json_t *picked = json_array();
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        json_t *status = json_array_get(statuses, i);
        g_autoptr(json_t) nameless = json_pack("{sO*}", "id", json_object_get(status, "id"));
        if (capture_choice_include(parameters, has_newer_namesake(statuses, i) ? nameless : status))
            json_array_append(picked, status);
    }
    return picked;
}

void capture_choice_list_also(json_t *question, const json_t *parameters)
{
    json_t *name = json_object_get(parameters, "capture");
    json_t *list = name ? json_pack("[{sO}]", "name", name)
                        : json_incref(json_object_get(parameters, "captures"));
    if (list)
        json_object_set_new(question, "also", list);
}
