/* Reads the file of --credentials, which has KEY=VALUE lines. One thread at a time may read one. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* What is not given is NULL. No value holds a control character. */
struct credentials {
    char *username;
    char *password;
    char *token;
    char *tenant;
};

/* With a NULL path there are no credentials. Errors never quote the file, which holds secrets. */
bool credentials_read(const char *path, struct credentials *credentials, GError **error);
void credentials_clear(struct credentials *credentials);
typedef struct credentials Credentials;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Credentials, credentials_clear)
