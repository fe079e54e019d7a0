#include "proto/key_values.h"

#include <ini.h>
#include <string.h>

#define NO_BREAK_SPACE "\u00a0"

struct key_values_parser {
    const char *rest;
    const char *end;
    enum key_values_flags flags;
    key_value_handler handler;
    void *user_data;

    int line;
    bool line_has_no_break_space;
    bool starts_section;
    GError *error;
};

static bool refuse(struct key_values_parser *parser, const char *cause)
{
    g_set_error_literal(&parser->error, G_KEY_FILE_ERROR, G_KEY_FILE_ERROR_PARSE, cause);
    return false;
}

static bool refuse_no_break_space(struct key_values_parser *parser)
{
    return refuse(parser, "written with a no-break space (U+00A0): type a plain space instead");
}

/* inih would silently drop what follows a NUL, and read on through a carriage return. */
static bool check_line(struct key_values_parser *parser, char *line, size_t length)
{
    if (strlen(line) < length)
        return refuse(parser, "not UTF-8 text: is the file saved as UTF-16?");
    if (strchr(g_strchomp(line), '\r'))
        return refuse(parser, "ended by a carriage return alone: save the file with LF or CRLF "
                              "line ends");
    return true;
}

/* Feeds inih one line at a time, as it tells a handler neither line numbers nor of new sections. */
static char *next_line(char *line, int room, void *user_data)
{
    struct key_values_parser *parser = user_data;
    if (parser->rest == parser->end)
        return NULL;
    const char *newline = memchr(parser->rest, '\n', parser->end - parser->rest);
    size_t length = (newline ? newline + 1 : parser->end) - parser->rest;
    g_assert(length < (size_t)room);
    memcpy(line, parser->rest, length);
    line[length] = '\0';
    parser->rest += length;
    parser->line++;
    parser->line_has_no_break_space = strstr(line, NO_BREAK_SPACE) != NULL;
    parser->starts_section |= line[strspn(line, " \t")] == '[';
    return check_line(parser, line, length) ? line : NULL;
}

static char *unquote(char *value)
{
    size_t length = strlen(value);
    if (length < 2 || !strchr("\"'", value[0]) || value[length - 1] != value[0])
        return value;
    value[length - 1] = '\0';
    return value + 1;
}

static int take_entry(void *user_data, const char *section, const char *key, const char *value)
{
    struct key_values_parser *parser = user_data;
    /* inih splits a line at its first colon, even at the one in "ETMCR(id:0x0)=1". */
    g_autofree char *whole_key = NULL;
    if (strchr(key, '(') && !strchr(key, ')')) {
        const char *equals = strchr(value, '=');
        if (!equals)
            return false;
        key = whole_key = g_strchomp(g_strdup_printf("%s:%.*s", key, (int)(equals - value), value));
        value = equals + 1;
    }
    if (strstr(section, NO_BREAK_SPACE))
        return refuse(parser, "in a [section] whose name has a no-break space (U+00A0): type a "
                              "plain space instead");
    if (strstr(key, NO_BREAK_SPACE) ||
        (!(parser->flags & KEY_VALUES_FREE_TEXT) && strstr(value, NO_BREAK_SPACE)))
        return refuse_no_break_space(parser);
    g_autofree char *bare_section = g_strstrip(g_strdup(section));
    g_autofree char *bare_value = g_strstrip(g_strdup(value));
    struct key_value entry = {
        .section = bare_section,
        .starts_section = parser->starts_section,
        .key = key,
        .value = parser->flags & KEY_VALUES_LITERAL ? bare_value : unquote(bare_value),
        .line = parser->line,
    };
    parser->starts_section = false;
    return parser->handler(&entry, parser->user_data, &parser->error);
}

int key_values_parse(const char *text, size_t size, enum key_values_flags flags,
                     key_value_handler handler, void *user_data, GError **error)
{
    enum {
        SPARE_BYTES = 3 /* inih wants room for CR, LF and NUL beyond the longest line */
    };
    static char comment_prefixes[] = ";#";
    struct key_values_parser parser = {text,    text + size, flags,
                                       handler, user_data,   .starts_section = true};
    if (size > INT_MAX - SPARE_BYTES) {
        g_set_error_literal(error, G_KEY_FILE_ERROR, G_KEY_FILE_ERROR_PARSE,
                            "the start of a file that is too large");
        return 1;
    }
    ini_allow_multiline = ini_use_stack = ini_allow_realloc = false;
    ini_stop_on_first_error = true;
    ini_allow_inline_comments = !(flags & KEY_VALUES_LITERAL);
    ini_inline_comment_prefixes = comment_prefixes;
    ini_initial_alloc = ini_max_line = (int)size + SPARE_BYTES;
    bool is_parsed = ini_parse_stream(next_line, &parser, take_entry, &parser) == 0;
    if (is_parsed && !parser.error)
        return 0;
    if (!parser.error && parser.line_has_no_break_space)
        refuse_no_break_space(&parser);
    else if (!parser.error)
        refuse(&parser, "not a [section], a key = value or a comment");
    g_propagate_error(error, parser.error);
    return MAX(parser.line, 1);
}
