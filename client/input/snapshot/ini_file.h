/*
 * One of a snapshot's .ini files. Sections and keys may repeat, keep their order, and match in any
 * letter case. What is returned belongs to the file, unless a comment says otherwise. Only one
 * thread may load at a time: see proto/key_values.h.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct ini_entry {
    char *key; /* without a suffix in brackets, as in "ETMCR(id:0x0)" */
    char *value;
    int line;
};

struct ini_section {
    const char *path; /* of its file */
    char *name;
    GPtrArray *entries; /* struct ini_entry */
};

struct ini_file {
    char *path;
    GPtrArray *sections; /* struct ini_section */
};

struct ini_file *ini_file_load(const char *path, GError **error);
void ini_file_free(struct ini_file *file);
typedef struct ini_file IniFile;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(IniFile, ini_file_free)

/* These find the first match. Without one they fail with an error, which the caller may ignore. */
const struct ini_section *ini_file_section(const struct ini_file *file, const char *name,
                                           GError **error);
const char *ini_section_text(const struct ini_section *section, const char *key, GError **error);
const char *ini_file_text(const struct ini_file *file, const char *section, const char *key,
                          GError **error);

/*
 * Reads a decimal or 0x number. If a key that is not required is absent, *value is left unchanged.
 */
bool ini_section_number(const struct ini_section *section, const char *key, bool required,
                        uint64_t *value, GError **error);

/* The items of a comma-separated value, for the caller to free with g_strfreev(). */
char **ini_file_split_list(const char *value);

/* The path of a file that this one names, for the caller to free. */
char *ini_file_resolve(const struct ini_file *file, const char *name);
