/*
 * The one reader of key=value files: the daemon's configuration, a snapshot's .ini files and the
 * forwarder's credentials. It is built on inih.
 *
 * The text is UTF-8, with or without a byte order mark, and its lines end in LF or CRLF. A line is
 * a [section], a "key = value", a "key: value", or a comment that starts with # or ;. The reader
 * repairs nothing: other text is refused with an error that names the cause.
 *
 * inih keeps its options in global variables, so only one thread may parse at a time.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum key_values_flags {
    /* A value is the rest of its line. Otherwise it may be quoted, and a comment may follow it. */
    KEY_VALUES_LITERAL = 1 << 0,
    /* A value may hold no-break spaces. Otherwise they are refused, as they look like spaces. */
    KEY_VALUES_FREE_TEXT = 1 << 1,
};

/* The strings have no white space around them, and are valid only during the handler's call. */
struct key_value {
    const char *section; /* "" before the first [section] */
    bool starts_section; /* it is the first entry of its section, whose name may be a repeat */
    const char *key;
    const char *value;
    int line;
};

/* Returns false, with an error, to stop the parser. */
typedef bool (*key_value_handler)(const struct key_value *entry, void *user_data, GError **error);

/*
 * Calls the handler for each entry, in order, until the first fault. Returns 0, or the number of
 * the line at fault. The error is then the handler's, or else one in G_KEY_FILE_ERROR's domain
 * that completes the sentence "line N is ...". The latter never quotes the text, which may be
 * secret.
 */
int key_values_parse(const char *text, size_t size, enum key_values_flags flags,
                     key_value_handler handler, void *user_data, GError **error);
