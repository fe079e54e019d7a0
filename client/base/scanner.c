#include "client/base/scanner.h"

enum {
    UNICODE_ESCAPE_LENGTH = sizeof "\\u0000" - 1,
    HIGH_SURROGATES = 0xd800,
    LOW_SURROGATES = 0xdc00,
    SURROGATE_BITS = 10,
    FIRST_PAIRED_CHARACTER = 0x10000,
    MAX_HEX_DIGITS = 16,
};

const char *scanner_skip_container(const char *at, const char *end)
{
    static const bool matters[256] = {
        ['"'] = true, ['['] = true, [']'] = true, ['{'] = true, ['}'] = true};
    for (size_t depth = 0; at && at < end;) {
        char character = *at;
        if (!matters[(unsigned char)character]) {
            at++;
        } else if (character == '"') {
            at = scanner_skip_string(at, end);
        } else {
            at++;
            if (character == '[' || character == '{')
                depth++;
            else if (--depth == 0)
                return at;
        }
    }
    return NULL;
}

bool scanner_is_done(struct scanner *scanner)
{
    return !scanner->has_failed && !scanner->is_at_value &&
           scanner_skip_space(scanner->at, scanner->end) == scanner->end;
}

struct json_span scanner_take_integers(struct scanner *scanner)
{
    const char *at = scanner_skip_space(scanner->at, scanner->end);
    const char *last = at < scanner->end && *at == '[' ? memchr(at, ']', scanner->end - at) : NULL;
    if (!last)
        return scanner_take(scanner);
    scanner->is_at_value = false;
    scanner->at = last + 1;
    return (struct json_span){at, scanner->at - at};
}

void scanner_take_members(struct scanner *scanner, const struct json_span *keys, size_t key_count,
                          struct json_span *values)
{
    memset(values, 0, key_count * sizeof *values);
    struct scanner copy = *scanner; /* which the compiler can keep in registers */
    for (struct json_member member = {0}; scanner_next_member(&copy, keys, key_count, &member);) {
        struct json_span value = scanner_take(&copy);
        if (member.index < key_count)
            values[member.index] = json_span_equals(value, "null") ? (struct json_span){0} : value;
    }
    *scanner = copy;
}

static inline bool read_hex_digits(const char *at, size_t count, uint64_t *value)
{
    /* Each digit's value plus one, so that 0 marks all other characters. */
    static const uint8_t digits[256] = {
        ['0'] = 1, 2,  3,  4,  5,  6,          7,  8,  9,  10, ['A'] = 11,
        12,        13, 14, 15, 16, ['a'] = 11, 12, 13, 14, 15, 16,
    };
    uint64_t number = 0;
    for (size_t i = 0; i < count; i++) {
        unsigned digit = digits[(unsigned char)at[i]];
        if (digit == 0)
            return false;
        number = number << 4 | (digit - 1);
    }
    *value = number;
    return true;
}

static bool read_code_unit(const char **at, const char *end, uint64_t *unit)
{
    const char *escape = *at;
    if (end - escape < UNICODE_ESCAPE_LENGTH || escape[0] != '\\' || escape[1] != 'u')
        return false;
    *at += UNICODE_ESCAPE_LENGTH;
    return read_hex_digits(escape + 2, UNICODE_ESCAPE_LENGTH - 2, unit);
}

static bool is_among(uint64_t unit, uint64_t surrogates)
{
    return (unit - surrogates) >> SURROGATE_BITS == 0;
}

/* Appends the character that the escape at *at stands for, and moves *at past the escape. */
static bool append_escape(const char **at, const char *end, GString *text)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = end - *at >= 2 && (*at)[1] ? strchr(letters, (*at)[1]) : NULL;
    if (letter) {
        g_string_append_c(text, meanings[letter - letters]);
        *at += 2;
        return true;
    }
    uint64_t character = 0;
    if (!read_code_unit(at, end, &character) || is_among(character, LOW_SURROGATES))
        return false;
    if (is_among(character, HIGH_SURROGATES)) {
        uint64_t low = 0;
        if (!read_code_unit(at, end, &low) || !is_among(low, LOW_SURROGATES))
            return false;
        character = FIRST_PAIRED_CHARACTER + ((character - HIGH_SURROGATES) << SURROGATE_BITS) +
                    (low - LOW_SURROGATES);
    }
    g_string_append_unichar(text, (gunichar)character);
    return true;
}

static bool has_quotes(struct json_span span)
{
    return span.length >= 2 && span.at[0] == '"' && span.at[span.length - 1] == '"';
}

bool json_span_string(struct json_span string, GString *text)
{
    g_string_truncate(text, 0);
    if (!has_quotes(string))
        return false;
    const char *end = string.at + string.length - 1;
    for (const char *at = string.at + 1;;) {
        const char *plain = at;
        while (at < end && *at != '\\' && *at != '"' && (unsigned char)*at >= ' ')
            at++;
        if (!g_utf8_validate_len(plain, at - plain, NULL))
            return false;
        g_string_append_len(text, plain, at - plain);
        if (at == end)
            return true;
        if (*at != '\\' || !append_escape(&at, end, text))
            return false;
    }
}

/* Returns what follows the number, or NULL if there is none. */
static inline const char *read_integer(const char *at, const char *end, int64_t *value)
{
    bool is_negative = at < end && *at == '-';
    const char *digits = at + is_negative;
    uint64_t magnitude = 0;
    for (at = digits; at < end && *at >= '0' && *at <= '9'; at++)
        magnitude = magnitude * 10 + (uint64_t)(*at - '0');
    *value = (int64_t)(is_negative ? -magnitude : magnitude);
    return at > digits ? at : NULL;
}

int64_t json_span_integer(struct json_span number, int64_t fallback)
{
    if (number.length == 0)
        return fallback;
    int64_t value = 0;
    const char *end = number.at + number.length;
    return read_integer(number.at, end, &value) == end ? value : fallback;
}

uint64_t json_span_hex(struct json_span string, uint64_t fallback)
{
    size_t count = string.length - strlen("\"0x\"");
    uint64_t value = 0;
    bool is_hex = count >= 1 && count <= MAX_HEX_DIGITS && has_quotes(string) &&
                  memcmp(string.at + 1, "0x", 2) == 0 &&
                  read_hex_digits(string.at + 3, count, &value);
    return is_hex ? value : fallback;
}

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

/*
 * Reads a number and the comma after it, if both are within the eight bytes. Otherwise it returns
 * NULL. A profile's numbers vary in length at random, so this has no branch on that.
 */
static inline const char *read_short_element(const char *at, int64_t *value)
{
    uint64_t bytes = 0;
    memcpy(&bytes, at, sizeof bytes);
    bytes = GUINT64_FROM_LE(bytes);
    /* Unlike a digit or a sign, a comma is below '-'. */
    uint64_t ends = (bytes - EACH_BYTE('-')) & EACH_BYTE(0x80);
    unsigned length = (unsigned)__builtin_ctzll(ends | UINT64_C(1) << 63) / 8;
    unsigned is_negative = *at == '-';
    if (G_UNLIKELY(length <= is_negative || at[length] != ','))
        return NULL;
    uint64_t digits = (bytes ^ EACH_BYTE('0') ^ is_negative * ('-' ^ '0')) << (64 - 8 * length);
    if (G_UNLIKELY((digits | (digits + EACH_BYTE(0x80 - 10))) & EACH_BYTE(0x80)))
        return NULL;
    digits = (digits * 10 + (digits >> 8)) & UINT64_C(0xff00ff00ff00ff);
    digits = (digits * 100 + (digits >> 16)) & UINT64_C(0xffff0000ffff);
    digits = (uint32_t)(digits * 10000 + (digits >> 32));
    *value = ((int64_t)digits ^ -(int64_t)is_negative) + is_negative;
    return at + length + 1;
}

int64_t *json_span_integers(struct json_span list, size_t *count)
{
    *count = 0;
    if (list.length < 2)
        return NULL;
    const char *end = list.at + list.length - 1;
    const char *at = scanner_skip_space(list.at + 1, end);
    if (at == end)
        return g_new0(int64_t, 1);
    int64_t *values = g_new(int64_t, list.length / 2 + 1);
    for (size_t i = 0;; i++) {
        const char *next = end - at >= 8 ? read_short_element(at, &values[i]) : NULL;
        if (G_LIKELY(next)) {
            at = next;
            continue;
        }
        at = read_integer(scanner_skip_space(at, end), end, &values[i]);
        at = at ? scanner_skip_space(at, end) : NULL;
        if (at == end)
            return g_renew(int64_t, values, *count = i + 1);
        if (!at || *at++ != ',')
            break;
    }
    g_free(values);
    return NULL;
}
