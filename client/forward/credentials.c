#include "client/forward/credentials.h"

#include "proto/key_values.h"

void credentials_clear(struct credentials *credentials)
{
    g_free(credentials->username);
    g_free(credentials->password);
    g_free(credentials->token);
    g_free(credentials->tenant);
    *credentials = (struct credentials){0};
}

/* The message completes "line N is ...", as those of key_values_parse() do. */
static bool refuse(const char *cause, GError **error)
{
    g_set_error_literal(error, G_KEY_FILE_ERROR, G_KEY_FILE_ERROR_INVALID_VALUE, cause);
    return false;
}

static bool set_value(char **field, const char *value, GError **error)
{
    if (*field)
        return refuse("a repeat of an earlier key", error);
    *field = g_strdup(value);
    for (const char *byte = value; *byte; byte++) {
        if (g_ascii_iscntrl(*byte))
            return refuse("written with a control character", error);
    }
    return *value || refuse("a key with no value", error);
}

static bool take_entry(const struct key_value *entry, void *user_data, GError **error)
{
    struct credentials *credentials = user_data;
    const struct {
        const char *key;
        char **value;
    } fields[] = {
        {"username", &credentials->username},
        {"password", &credentials->password},
        {"token", &credentials->token},
        {"tenant", &credentials->tenant},
    };
    if (*entry->section)
        return refuse("in a [section], and this file has none", error);
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        if (g_str_equal(entry->key, fields[i].key))
            return set_value(fields[i].value, entry->value, error);
    }
    return refuse("not username=, password=, token= or tenant=", error);
}

bool credentials_read(const char *path, struct credentials *credentials, GError **error)
{
    if (!path)
        return true;
    g_autofree char *text = NULL;
    size_t size = 0;
    if (!g_file_get_contents(path, &text, &size, error))
        return false;
    /* A password may hold quotes, # and ;, so values are taken as they stand. */
    int bad_line = key_values_parse(text, size, KEY_VALUES_LITERAL | KEY_VALUES_FREE_TEXT,
                                    take_entry, credentials, error);
    if (bad_line != 0) {
        g_prefix_error(error, "%s: line %d is ", path, bad_line);
        return false;
    }
    if (!credentials->username == !credentials->password &&
        !(credentials->username && credentials->token))
        return true;
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                "%s: give a username and a password, or else a token", path);
    return false;
}
