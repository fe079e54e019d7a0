#include "client/input/snapshot/ini_file.h"

#include <ini.h>
#include <string.h>

#include "client/input/file.h"

enum {
    MAX_FILE_BYTES = 16 << 20
};

struct parser {
    IniFile *file;
    struct cursor text;
    char line_end;
    int line;
    bool in_new_section;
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

/* inih tells its handler neither the line nor that a section of the same name has begun. */
static char *next_line(char *line, int room, void *context)
{
    struct parser *parser = context;
    if (parser->text.left == 0)
        return NULL;
    const uint8_t *newline = memchr(parser->text.at, parser->line_end, parser->text.left);
    size_t length = newline ? (size_t)(newline + 1 - parser->text.at) : parser->text.left;
    g_assert(length < (size_t)room);
    memcpy(line, cursor_take(&parser->text, length).at, length);
    line[length] = '\0';
    parser->line++;
    if (line[strspn(line, " \t")] == '[')
        parser->in_new_section = true;
    return line;
}

static struct ini_section *current_section(struct parser *parser, const char *name)
{
    GPtrArray *sections = parser->file->sections;
    if (parser->in_new_section || sections->len == 0) {
        struct ini_section *section = g_new(struct ini_section, 1);
        section->path = parser->file->path;
        section->name = g_strstrip(g_strdup(name));
        section->entries = g_ptr_array_new_with_free_func(free_entry);
        g_ptr_array_add(sections, section);
        parser->in_new_section = false;
    }
    return sections->pdata[sections->len - 1];
}

static char *unquote(char *value)
{
    size_t length = strlen(value);
    if (length >= 2 && value[0] == '"' && strchr(value + 1, '"') == value + length - 1) {
        memmove(value, value + 1, length - 2);
        value[length - 2] = '\0';
    }
    return value;
}

static int add_entry(void *context, const char *section, const char *key, const char *value)
{
    struct parser *parser = context;
    /* inih also splits at a colon, such as that of "ETMCR(id:0x0)=1". */
    if (strchr(key, '(') && !strchr(key, ')')) {
        value = strchr(value, '=');
        if (!value)
            return false;
        value++;
    }
    struct ini_entry *entry = g_new(struct ini_entry, 1);
    bool is_register = g_ascii_strcasecmp(section, "regs") == 0;
    entry->key = g_strstrip(g_strndup(key, is_register ? strcspn(key, "(") : strlen(key)));
    entry->value = unquote(g_strstrip(g_strdup(value)));
    entry->line = parser->line;
    g_ptr_array_add(current_section(parser, section)->entries, entry);
    return true;
}

static bool parse(IniFile *file, struct cursor text, GError **error)
{
    static char comment_prefixes[] = ";#";
    if (memchr(text.at, '\0', text.left))
        return file_refuse(file->path, error,
                           "not text: is it binary, or UTF-16 with no byte order mark?");
    ini_allow_multiline = false;
    ini_inline_comment_prefixes = comment_prefixes;
    ini_use_stack = false;
    ini_allow_realloc = false;
    ini_initial_alloc = ini_max_line = (int)text.left + 3;

    struct parser parser = {.file = file, .text = text};
    parser.line_end = memchr(text.at, '\n', text.left) ? '\n' : '\r';
    int bad_line = ini_parse_stream(next_line, &parser, add_entry, &parser);
    return bad_line == 0 ||
           file_refuse(file->path, error, "line %d is not a [section], a key=value or a comment",
                       bad_line);
}

IniFile *ini_file_load(const char *path, GError **error)
{
    g_autoptr(File) source = file_open(path, error);
    if (!source)
        return NULL;
    if (source->size > MAX_FILE_BYTES) {
        file_refuse(path, error, "too large for an .ini file");
        return NULL;
    }
    g_autoptr(IniFile) file = g_new(IniFile, 1);
    file->path = g_strdup(path);
    file->sections = g_ptr_array_new_with_free_func(free_section);
    struct cursor text = file_read(source, 0, source->size);
    g_autofree char *converted = NULL;
    size_t size = 0;
    if (cursor_starts_with(text, "\xff\xfe") || cursor_starts_with(text, "\xfe\xff"))
        converted = g_convert((const char *)text.at, (gssize)text.left, "UTF-8", "UTF-16", NULL,
                              &size, NULL);
    return parse(file, converted ? cursor_over(converted, size) : text, error)
               ? g_steal_pointer(&file)
               : NULL;
}

void ini_file_free(IniFile *file)
{
    if (!file)
        return;
    g_ptr_array_unref(file->sections);
    g_free(file->path);
    g_free(file);
}

const struct ini_section *ini_file_section(const IniFile *file, const char *name, GError **error)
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

const char *ini_file_text(const IniFile *file, const char *section, const char *key, GError **error)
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

char **ini_split_list(const char *value)
{
    g_auto(GStrv) items = g_strsplit(value, ",", -1);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (char **item = items; *item; item++) {
        if (*g_strstrip(*item))
            g_strv_builder_add(builder, *item);
    }
    return g_strv_builder_end(builder);
}

char *ini_file_resolve(const IniFile *file, const char *name)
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
