/*
 * The part of scanner.h that runs for each member of each sample. It is inline, so that a caller's
 * loop keeps its scanner in registers. Only scanner.h includes this file.
 */
#pragma once

/* The skip functions return what follows the thing at `at`, or NULL if the text ends within it. */
SCANNER_STEP const char *scanner_skip_space(const char *at, const char *end)
{
    while (at < end && G_UNLIKELY((unsigned char)*at <= ' '))
        at++;
    return at;
}

SCANNER_STEP const char *scanner_skip_string(const char *at, const char *end)
{
    for (const char *quote = at; (quote = memchr(quote + 1, '"', end - quote - 1));) {
        if (G_LIKELY(quote[-1] != '\\'))
            return quote + 1;
        const char *backslashes = quote;
        while (backslashes[-1] == '\\')
            backslashes--;
        if ((quote - backslashes) % 2 == 0)
            return quote + 1;
    }
    return NULL;
}

const char *scanner_skip_container(const char *at, const char *end);

SCANNER_STEP const char *scanner_skip_value(const char *at, const char *end)
{
    if (at == end)
        return NULL;
    if (*at == '"')
        return scanner_skip_string(at, end);
    if (*at == '[' || *at == '{')
        return scanner_skip_container(at, end);
    static const bool ends_word[256] = {
        [0 ... ' '] = true, [','] = true, [']'] = true, ['}'] = true};
    const char *after = at;
    while (after < end && !ends_word[(unsigned char)*after])
        after++;
    return after > at ? after : NULL;
}

SCANNER_STEP void scanner_fail(struct scanner *scanner)
{
    scanner->at = scanner->end;
    scanner->has_failed = true;
}

SCANNER_STEP bool scanner_is_at(const struct scanner *scanner, const char *string)
{
    const char *at = scanner_skip_space(scanner->at, scanner->end);
    return (size_t)(scanner->end - at) >= strlen(string) && memcmp(at, string, strlen(string)) == 0;
}

SCANNER_STEP struct json_span scanner_take(struct scanner *scanner)
{
    const char *at = scanner_skip_space(scanner->at, scanner->end);
    const char *after = scanner_skip_value(at, scanner->end);
    scanner->is_at_value = false;
    if (G_UNLIKELY(!after)) {
        scanner_fail(scanner);
        return (struct json_span){"", 0};
    }
    scanner->at = after;
    return (struct json_span){at, after - at};
}

/* Steps over the bracket or the comma before an item, or else over the container's end. */
SCANNER_STEP bool scanner_next_item(struct scanner *scanner, char opening, char closing)
{
    const char *end = scanner->end;
    const char *at = scanner_skip_space(scanner->at, end);
    bool is_first = scanner->is_at_value;
    bool has_item = at < end && *at == (is_first ? opening : ',');
    if (has_item) {
        at = scanner_skip_space(at + 1, end);
        has_item = !is_first || at == end || *at != closing;
    } else if (is_first) {
        scanner_take(scanner);
        return false;
    }
    scanner->is_at_value = has_item;
    if (G_UNLIKELY(at == end || (!has_item && *at != closing))) {
        scanner_fail(scanner);
        return false;
    }
    scanner->at = has_item ? at : at + 1;
    return has_item;
}

SCANNER_STEP bool scanner_next_element(struct scanner *scanner)
{
    return scanner_next_item(scanner, '[', ']');
}

/*
 * Compares the bytes inline, because calling memcmp() would cost more than comparing a short key.
 */
SCANNER_STEP bool scanner_is_key(const char *at, struct json_span key)
{
    const size_t word = sizeof(uint32_t);
    if (key.length < word)
        return memcmp(at, key.at, key.length) == 0;
    for (size_t i = 0; i < key.length - word; i += word) {
        if (memcmp(at + i, key.at + i, word) != 0)
            return false;
    }
    return memcmp(at + key.length - word, key.at + key.length - word, word) == 0;
}

/* The table's keys include their quotes, so one comparison both matches a key and finds its end. */
SCANNER_STEP size_t scanner_find_key(const char *at, const char *end, const struct json_span *keys,
                                     size_t count, size_t likeliest)
{
    for (size_t tried = 0, index = likeliest; tried < count; tried++, index++) {
        if (index >= count)
            index = 0;
        struct json_span key = keys[index];
        if (key.length <= (size_t)(end - at) && scanner_is_key(at, key))
            return index;
    }
    return count;
}

SCANNER_STEP bool scanner_next_member(struct scanner *scanner, const struct json_span *keys,
                                      size_t key_count, struct json_member *member)
{
    if (!scanner_next_item(scanner, '{', '}'))
        return false;
    const char *at = scanner->at;
    const char *end = scanner->end;
    member->index =
        scanner_find_key(at, end, keys, key_count, member->key.at ? member->index + 1 : 0);
    const char *after = NULL;
    if (member->index < key_count)
        after = at + keys[member->index].length;
    else if (*at == '"')
        after = scanner_skip_string(at, end);
    const char *colon = after ? scanner_skip_space(after, end) : end;
    if (G_UNLIKELY(colon == end || *colon != ':')) {
        scanner_fail(scanner);
        return false;
    }
    member->key = (struct json_span){at, after - at};
    scanner->at = colon + 1;
    return true;
}
