#include "client/input/snapshot/ini_file.h"

#include <string.h>

#include "client/input/common/file.h"
#include "proto/key_values.h"

enum {
    MAX_FILE_BYTES = 16 << 20
};

static void free_entry(void *data)
{
    struct ini_entry *entry = data;
    g_free(entry->key);
    g_free(entry->value);
    g_free(entry);
}

static void free_section(void *data)
{
    struct ini_section *section = data;
    g_ptr_array_unref(section->entries);
    g_free(section->name);
    g_free(section);
}

static bool add_entry(const struct key_value *read, void *user_data, GError **error G_GNUC_UNUSED)
{
    struct ini_file *file = user_data;
    if (read->starts_section) {
        struct ini_section *added = g_new(struct ini_section, 1);
        *added = (struct ini_section){file->path, g_strdup(read->section),
                                      g_ptr_array_new_with_free_func(free_entry)};
        g_ptr_array_add(file->sections, added);
    }
    struct ini_section *section = file->sections->pdata[file->sections->len - 1];
    bool is_register = g_ascii_strcasecmp(section->name, "regs") == 0;
    char *key = g_strndup(read->key, is_register ? strcspn(read->key, "(") : strlen(read->key));
    struct ini_entry *entry = g_new(struct ini_entry, 1);
    *entry = (struct ini_entry){g_strchomp(key), g_strdup(read->value), read->line};
    g_ptr_array_add(section->entries, entry);
    return true;
}

/*
 * The manual promises UTF-16 with a byte order mark, and any line ends. This turns both into what
 * the key=value reader takes. The caller frees the result.
 */
static char *read_as_utf8(struct file *source, GError **error)
{
    struct cursor bytes = file_read(source, 0, source->size);
    g_autoptr(GError) failure = NULL;
    size_t size = bytes.left;
    g_autofree char *text =
        cursor_starts_with(bytes, "\xff\xfe") || cursor_starts_with(bytes, "\xfe\xff")
            ? g_convert((const char *)bytes.at, (gssize)size, "UTF-8", "UTF-16", NULL, &size,
                        &failure)
            : g_strndup((const char *)bytes.at, size);
    if (failure) {
        file_refuse(source->path, error, "damaged UTF-16: %s", failure->message);
        return NULL;
    }
    if (strlen(text) < size) {
        file_refuse(source->path, error,
                    "not text: is it binary, or UTF-16 with no byte order mark?");
        return NULL;
    }
    for (char *at = text; (at = strchr(at, '\r')); at++) {
        if (at[1] != '\n')
            *at = '\n';
    }
    return g_steal_pointer(&text);
}

struct ini_file *ini_file_load(const char *path, GError **error)
{
    g_autoptr(File) source = file_open(path, error);
    if (!source)
        return NULL;
    if (source->size > MAX_FILE_BYTES) {
        file_refuse(path, error, "too large for an .ini file");
        return NULL;
    }
    g_autofree char *text = read_as_utf8(source, error);
    if (!text)
        return NULL;
    g_autoptr(IniFile) file = g_new(struct ini_file, 1);
    file->path = g_strdup(path);
    file->sections = g_ptr_array_new_with_free_func(free_section);
    g_autoptr(GError) fault = NULL;
    int line = key_values_parse(text, strlen(text), KEY_VALUES_FREE_TEXT, add_entry, file, &fault);
    if (line == 0)
        return g_steal_pointer(&file);
    file_refuse(path, error, "line %d is %s", line, fault->message);
    return NULL;
}

void ini_file_free(struct ini_file *file)
{
    if (!file)
        return;
    g_ptr_array_unref(file->sections);
    g_free(file->path);
    g_free(file);
}

const struct ini_section *ini_file_section(const struct ini_file *file, const char *name,
                                           GError **error)
{
    for (guint i = 0; i < file->sections->len; i++) {
        const struct ini_section *section = file->sections->pdata[i];
        if (g_ascii_strcasecmp(section->name, name) == 0)
            return section;
    }
    file_refuse(file->path, error, "the section [%s] is missing or empty", name);
    return NULL;
}

static const struct ini_entry *find_entry(const struct ini_section *section, const char *key,
                                          GError **error)
{
    for (guint i = 0; i < section->entries->len; i++) {
        const struct ini_entry *entry = section->entries->pdata[i];
        if (g_ascii_strcasecmp(entry->key, key) == 0)
            return entry;
    }
    file_refuse(section->path, error, "[%s] has no %s", section->name, key);
    return NULL;
}

const char *ini_section_text(const struct ini_section *section, const char *key, GError **error)
{
    const struct ini_entry *entry = find_entry(section, key, error);
    if (entry && !*entry->value)
        file_refuse(section->path, error, "line %d: %s is empty", entry->line, entry->key);
    return entry && *entry->value ? entry->value : NULL;
}

const char *ini_file_text(const struct ini_file *file, const char *section, const char *key,
                          GError **error)
{
    const struct ini_section *found = ini_file_section(file, section, error);
    return found ? ini_section_text(found, key, error) : NULL;
}

bool ini_section_number(const struct ini_section *section, const char *key, bool required,
                        uint64_t *value, GError **error)
{
    const struct ini_entry *entry = find_entry(section, key, required ? error : NULL);
    if (!entry)
        return !required;
    bool is_hex = g_ascii_strncasecmp(entry->value, "0x", 2) == 0;
    guint64 number = 0;
    if (!g_ascii_string_to_unsigned(entry->value + (is_hex ? 2 : 0), is_hex ? 16 : 10, 0,
                                    UINT64_MAX, &number, NULL))
        return file_refuse(section->path, error, "line %d: %s is '%s', not a decimal or 0x number",
                           entry->line, entry->key, entry->value);
    *value = number;
    return true;
}

char **ini_file_split_list(const char *value)
{
    g_auto(GStrv) items = g_strsplit(value, ",", -1);
    g_autoptr(GStrvBuilder) kept = g_strv_builder_new();
    for (char **item = items; *item; item++) {
        if (*g_strstrip(*item))
            g_strv_builder_add(kept, *item);
    }
    return g_strv_builder_end(kept);
}

char *ini_file_resolve(const struct ini_file *file, const char *name)
{
    g_autofree char *portable = g_strdelimit(g_strdup(name), "\\", '/');
    g_autofree char *directory = g_path_get_dirname(file->path);
    char *found = file_find(g_path_is_absolute(portable) ? "/" : directory, portable);
    /* A path from the machine that made the snapshot, such as C:\trace\cpu_0.ini. */
    if (!found && strchr(portable, '/'))
        found = file_find(directory, strrchr(portable, '/') + 1);
    if (found)
        return found;
    return g_path_is_absolute(portable) ? g_steal_pointer(&portable)
                                        : g_build_filename(directory, portable, NULL);
}
