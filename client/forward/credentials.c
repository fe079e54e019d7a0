#include "client/forward/credentials.h"

#include <string.h>

void credentials_clear(struct credentials *credentials)
{
    g_free(credentials->username);
    g_free(credentials->password);
    g_free(credentials->token);
    g_free(credentials->tenant);
    *credentials = (struct credentials){0};
}

/* Returns what is wrong with it, or NULL. */
static const char *read_line(char *line, struct credentials *credentials)
{
    const struct {
        const char *key;
        char **value;
    } fields[] = {
        {"username", &credentials->username},
        {"password", &credentials->password},
        {"token", &credentials->token},
        {"tenant", &credentials->tenant},
    };
    if (!*g_strstrip(line) || *line == '#')
        return NULL;
    g_auto(GStrv) sides = g_strsplit(line, "=", 2);
    for (size_t i = 0; sides[1] && i < G_N_ELEMENTS(fields); i++) {
        if (!g_str_equal(g_strstrip(sides[0]), fields[i].key))
            continue;
        if (*fields[i].value)
            return "repeats a key";
        *fields[i].value = g_strdup(g_strstrip(sides[1]));
        for (const char *byte = sides[1]; *byte; byte++) {
            if (g_ascii_iscntrl(*byte))
                return "holds a control character";
        }
        return *sides[1] ? NULL : "has no value";
    }
    return "is not username=, password=, token= or tenant=";
}

bool credentials_read(const char *path, struct credentials *credentials, GError **error)
{
    g_autofree char *text = NULL;
    if (path && !g_file_get_contents(path, &text, NULL, error))
        return false;
    g_auto(GStrv) lines = g_strsplit(text ?: "", "\n", -1);
    for (size_t i = 0; lines[i]; i++) {
        const char *fault = read_line(lines[i], credentials);
        if (fault) {
            g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL, "%s: line %zu %s", path, i + 1,
                        fault);
            return false;
        }
    }
    if (!credentials->username == !credentials->password &&
        !(credentials->username && credentials->token))
        return true;
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                "%s: give a username and a password, or else a token", path);
    return false;
}
