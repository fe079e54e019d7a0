#include "client/web/access.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

enum {
    TOKEN_BYTES = 16,
    LEAST_TOKEN_LENGTH = 16,
    MOST_TOKEN_LENGTH = 256,
};

static char *random_token(GError **error)
{
    unsigned char bytes[TOKEN_BYTES];
    if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes) {
        g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(errno), "cannot make a token: %s",
                    g_strerror(errno));
        return NULL;
    }
    GString *token = g_string_new(NULL);
    for (size_t i = 0; i < sizeof bytes; i++)
        g_string_append_printf(token, "%02x", bytes[i]);
    return g_string_free(token, false);
}

static char *read_token(const char *path, const struct stat *status, GError **error)
{
    if (status->st_mode & S_IRWXO) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_PERM,
                    "%s is open to all users: run chmod o= on it", path);
        return NULL;
    }
    g_autofree char *token = NULL;
    if (!g_file_get_contents(path, &token, NULL, error))
        return NULL;
    size_t length = strspn(g_strstrip(token), G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-._~");
    if (!token[length] && length >= LEAST_TOKEN_LENGTH && length <= MOST_TOKEN_LENGTH)
        return g_steal_pointer(&token);
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                "%s does not hold a token: %d to %d letters, digits and -._~", path,
                LEAST_TOKEN_LENGTH, MOST_TOKEN_LENGTH);
    return NULL;
}

char *access_token(const char *path, GError **error)
{
    struct stat status;
    if (path && stat(path, &status) == 0)
        return read_token(path, &status, error);
    g_autofree char *token = random_token(error);
    if (token && path &&
        !g_file_set_contents_full(path, token, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600, error))
        return NULL;
    return g_steal_pointer(&token);
}

bool access_token_matches(const char *token, const char *offered)
{
    if (!offered || strlen(offered) != strlen(token))
        return false;
    volatile unsigned differences = 0;
    for (size_t i = 0; token[i]; i++)
        differences |= token[i] ^ offered[i];
    return differences == 0;
}

bool access_host_is_local(const char *host)
{
    static const char *const names[] = {"127.0.0.1", "localhost", "[::1]"};
    for (size_t i = 0; host && i < G_N_ELEMENTS(names); i++) {
        if (g_ascii_strncasecmp(host, names[i], strlen(names[i])) != 0)
            continue;
        const char *port = host + strlen(names[i]);
        return !*port || (*port == ':' && !port[1 + strspn(port + 1, G_CSET_DIGITS)]);
    }
    return false;
}
