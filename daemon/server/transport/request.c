#include "daemon/server/transport/request.h"

#include "daemon/base/fault.h"
#include "daemon/server/transport/plain_json.h"

#include <string.h>

enum {
    MAX_VALUES = 2 << 20,
    MAX_METHOD_SIZE = 1024,
    /* About what a value takes once parsed, though two bytes can spell it. */
    VALUE_BYTES = 128,
    /* So that a small request needs no more of the budget than its text. */
    UNCOUNTED_VALUES = 256,
};

/* Returns the string's closing quote, or the end of the text. */
static const char *skip_string(const char *at)
{
    for (at += strcspn(at, "\"\\"); *at == '\\' && at[1]; at += strcspn(at, "\"\\"))
        at += 2;
    return at;
}

/* jansson has no limits that a caller can set. The text ends with a NUL. */
static bool check_shape(const char *text, unsigned max_depth, size_t *values, GError **error)
{
    int64_t depth = 0;
    for (const char *at = text; *at; at++) {
        if (*at == '"' && !*(at = skip_string(at + 1)))
            break;
        bool opens = *at == '[' || *at == '{';
        depth += opens - (*at == ']' || *at == '}');
        *values += opens || *at == ',';
        if (depth > max_depth)
            return FAIL(error, FAULT_LIMIT_EXCEEDED,
                        "the message nests deeper than [limits] message_depth = %u", max_depth);
        if (*values > MAX_VALUES)
            return FAIL(error, FAULT_LIMIT_EXCEEDED,
                        "the message has more than %d values: send them in several calls",
                        MAX_VALUES);
    }
    return true;
}

static bool read_flag(const json_t *json, const char *name, bool *flag, GError **error)
{
    const json_t *value = json_object_get(json, name);
    *flag = json_is_true(value);
    return !value || json_is_boolean(value) || json_is_null(value) ||
           FAIL(error, FAULT_INVALID_FIELD, "%s: must be true or false", name);
}

bool request_parse(const GString *text, unsigned max_depth, struct budget *budget,
                   struct request *request, GError **error)
{
    size_t values = 0;
    if (!check_shape(text->str, max_depth, &values, error))
        return false;
    uint64_t weight = values > UNCOUNTED_VALUES ? values * VALUE_BYTES : 0;
    if (!budget_take(budget, RESOURCE_MESSAGE_BYTES, weight, error))
        return false;
    request->weight = weight;
    json_error_t cause;
    json_t *json = request->json =
        plain_json_load(text->str)
            ?: json_loadb(text->str, text->len, JSON_REJECT_DUPLICATES, &cause);
    if (!json)
        return FAIL(error, FAULT_INVALID_FIELD, "message: is not JSON: %s, at byte %d", cause.text,
                    cause.position);
    if (!json_is_object(json))
        return FAIL(error, FAULT_INVALID_FIELD, "message: must be an object");
    if (!read_flag(json, "oneway", &request->oneway, error) ||
        !read_flag(json, "more", &request->more, error) ||
        !read_flag(json, "upgrade", &request->upgrade, error))
        return false;
    /* Replies that nobody gets must not occupy the connection. */
    request->more &= !request->oneway;
    request->method = json_string_value(json_object_get(json, "method"));
    if (!request->method)
        return FAIL(error, FAULT_INVALID_FIELD, "method: must be a string");
    if (strlen(request->method) > MAX_METHOD_SIZE) /* an error would repeat it */
        return FAIL(error, FAULT_INVALID_FIELD, "method: must be %d bytes long at most",
                    MAX_METHOD_SIZE);
    request->parameters = json_object_get(json, "parameters");
    if (!request->parameters || json_is_null(request->parameters))
        json_object_set_new(json, "parameters", request->parameters = json_object());
    return json_is_object(request->parameters) ||
           FAIL(error, FAULT_INVALID_FIELD, "parameters: must be an object");
}
