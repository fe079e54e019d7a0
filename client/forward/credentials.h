/*
 * The file of KEY=VALUE lines that says who pushes to the server. One thread at a time may read
 * one.
 */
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

/* With no path there are none. Its errors never quote the file. */
bool credentials_read(const char *path, struct credentials *credentials, GError **error);
void credentials_clear(struct credentials *credentials);
typedef struct credentials Credentials;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Credentials, credentials_clear)
