/*
 * Both what is typed and what a demangler prints are rewritten in one form, and then compared. Any
 * text has such a form, so the names of other languages simply match themselves.
 */
#include "proto/spelling.h"

#include <string.h>

enum {
    MAX_NESTING = 64
};

/* A word, "::", or else one character. A list of tokens ends with an empty one. */
struct token {
    const char *text;
    size_t length;
};

struct reader {
    const struct token *at;
    const struct token *end;
    unsigned nesting;
};

struct spelling {
    GString *stem;       /* the name without template arguments */
    GString *name;       /* and with them */
    GString *parameters; /* with their parentheses; this and the rest are empty if not given */
    GString *qualifiers;
    GString *clone;
    struct spelling *next; /* with the same stem */
};

struct spellings {
    GHashTable *texts;
    GHashTable *by_stem;
};

static bool is_word_byte(char byte)
{
    return g_ascii_isalnum(byte) || byte == '_' || byte == '$' || byte & 0x80;
}

static bool is_word(const struct token *token)
{
    return is_word_byte(token->text[0]);
}

static bool is(const struct token *token, const char *text)
{
    return token->text[0] == text[0] && strncmp(token->text, text, token->length) == 0 &&
           text[token->length] == '\0';
}

static bool is_among(const struct token *token, const char *const *texts)
{
    while (*texts && !is(token, *texts))
        texts++;
    return *texts;
}

#define IS_ANY(token, ...) is_among(token, (const char *const[]){__VA_ARGS__, NULL})

/* The length of a decoration that nobody types, if the text starts with one. */
static size_t length_of_noise(const char *text)
{
    static const char *const scopes[] = {
        "(anonymous namespace)::", "__cxx11::", "__1::", "__ndk1::"};
    if (g_ascii_isspace(text[0]))
        return 1;
    for (size_t i = 0; i < G_N_ELEMENTS(scopes); i++) {
        if (strncmp(text, scopes[i], strlen(scopes[i])) == 0)
            return strlen(scopes[i]);
    }
    if (strncmp(text, "[abi:", strlen("[abi:")) != 0)
        return 0;
    size_t length = strcspn(text, "]");
    return length + (text[length] == ']');
}

static GArray *tokenize(const char *text)
{
    GArray *tokens = g_array_new(false, false, sizeof(struct token));
    while (*text) {
        size_t noise = length_of_noise(text);
        struct token token = {text, text[0] == ':' && text[1] == ':' ? 2 : 1};
        while (!noise && is_word(&token) && is_word_byte(text[token.length]))
            token.length++;
        if (!noise)
            g_array_append_val(tokens, token);
        text += noise ?: token.length;
    }
    return g_array_append_vals(tokens, &(struct token){"", 0}, 1);
}

static bool sees(const struct reader *reader, const char *text)
{
    return reader->at < reader->end && is(reader->at, text);
}

static bool skip(struct reader *reader, const char *text)
{
    bool is_seen = sees(reader, text);
    reader->at += is_seen;
    return is_seen;
}

static void append(GString *form, const struct token *token)
{
    if (form->len > 0 && is_word_byte(form->str[form->len - 1]) && is_word(token))
        g_string_append_c(form, ' ');
    g_string_append_len(form, token->text, (gssize)token->length);
}

static void read_list(struct reader *reader, GString *form);

static bool opens_list(const struct reader *reader)
{
    return reader->nesting < MAX_NESTING && (sees(reader, "<") || sees(reader, "("));
}

/* Replaces a common typedef with the type that it is on 64-bit Linux. */
static void resolve_typedef(GString *type)
{
    static const char *const typedefs[][2] = {
        {"string", "basic_string<char>"},
        {"wstring", "basic_string<wchar_t>"},
        {"string_view", "basic_string_view<char>"},
        {"istream", "basic_istream<char>"},
        {"ostream", "basic_ostream<char>"},
        {"iostream", "basic_iostream<char>"},
        {"FILE", "_IO_FILE"},
        {"size_t", "unsigned long"},
        {"ssize_t", "long"},
        {"ptrdiff_t", "long"},
        {"intptr_t", "long"},
        {"uintptr_t", "unsigned long"},
        {"int8_t", "signed char"},
        {"int16_t", "short"},
        {"int32_t", "int"},
        {"int64_t", "long"},
        {"uint8_t", "unsigned char"},
        {"uint16_t", "unsigned short"},
        {"uint32_t", "unsigned"},
        {"uint64_t", "unsigned long"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(typedefs); i++) {
        if (g_str_equal(type->str, typedefs[i][0]))
            g_string_assign(type, typedefs[i][1]);
    }
}

/* A type's own name, without "std::", or a number without its suffix. */
static void read_type_name(struct reader *reader, GString *form)
{
    if (is(reader->at, "std") && is(reader->at + 1, "::"))
        reader->at = MIN(reader->at + 2, reader->end);
    while (reader->at < reader->end && is_word(reader->at)) {
        append(form, reader->at++);
        while (g_ascii_isdigit(form->str[0]) && strchr("ulUL", form->str[form->len - 1]))
            g_string_truncate(form, form->len - 1);
        resolve_typedef(form);
        if (sees(reader, "<") && opens_list(reader))
            read_list(reader, form);
        if (!skip(reader, "::"))
            break;
        g_string_append(form, "::");
    }
}

/* The words that may come in any order before a type's stars. */
enum specifier {
    SIGNED,
    UNSIGNED,
    SHORT,
    LONG,
    INT,
    CONST,
    VOLATILE,
    SPECIFIERS,
};

static const char *const specifiers[SPECIFIERS] = {"signed", "unsigned", "short",   "long",
                                                   "int",    "const",    "volatile"};

static void append_specifiers(GString *form, const size_t *counts, enum specifier first,
                              enum specifier last)
{
    for (enum specifier word = first; word <= last; word++) {
        for (size_t i = 0; i < counts[word]; i++)
            append(form, &(struct token){specifiers[word], strlen(specifiers[word])});
    }
}

static void read_specifiers(struct reader *reader, GString *form)
{
    size_t counts[SPECIFIERS] = {0};
    g_autoptr(GString) name = g_string_new(NULL);
    bool is_number = false;
    skip(reader, "::");
    while (reader->at < reader->end && is_word(reader->at)) {
        enum specifier word = SIGNED;
        while (word < SPECIFIERS && !is(reader->at, specifiers[word]))
            word++;
        if (word < SPECIFIERS) {
            counts[word]++;
            is_number |= word <= INT;
            reader->at++;
        } else if (IS_ANY(reader->at, "struct", "class", "union", "enum", "typename")) {
            reader->at++;
        } else if (name->len == 0 &&
                   (!is_number || IS_ANY(reader->at, "char", "double", "__int128"))) {
            read_type_name(reader, name);
        } else {
            break;
        }
    }
    counts[INT] =
        is_number && name->len == 0 && counts[UNSIGNED] + counts[SHORT] + counts[LONG] == 0;
    counts[SIGNED] &= g_str_equal(name->str, "char");
    append_specifiers(form, counts, SIGNED, INT);
    append(form, &(struct token){name->str, name->len});
    append_specifiers(form, counts, CONST, VOLATILE);
}

static void cut_suffix(GString *form, const char *suffix)
{
    if (g_str_has_suffix(form->str, suffix))
        g_string_truncate(form, form->len - strlen(suffix));
}

static void read_type(struct reader *reader, const char *closer, GString *form)
{
    read_specifiers(reader, form);
    while (reader->at < reader->end && !sees(reader, ",") && !sees(reader, closer)) {
        const struct token *token = reader->at;
        bool names_parameter = closer[0] == ')' && is_word(token) &&
                               !g_ascii_isdigit(token->text[0]) &&
                               !IS_ANY(token, "const", "volatile", "noexcept", "_Complex") &&
                               !IS_ANY(token - 1, "::", ".") && IS_ANY(token + 1, ",", ")", "[");
        if (opens_list(reader))
            read_list(reader, form);
        else if (names_parameter)
            reader->at++;
        else
            append(form, reader->at++);
    }
    if (closer[0] != ')')
        return;
    /* An array is passed as a pointer, and a parameter's own const is no part of the signature. */
    if (g_str_has_suffix(form->str, "[]"))
        g_string_append_c(g_string_truncate(form, form->len - 2), '*');
    if (g_str_has_suffix(form->str, " const") || g_str_has_suffix(form->str, "*const") ||
        g_str_has_suffix(form->str, ">const"))
        cut_suffix(form, "const");
    cut_suffix(form, " ");
}

static bool is_default_argument(const char *type)
{
    static const char *const defaults[] = {"allocator<", "char_traits<", "default_delete<",
                                           "equal_to<",  "hash<",        "less<"};
    for (size_t i = 0; i < G_N_ELEMENTS(defaults); i++) {
        if (g_str_has_prefix(type, defaults[i]))
            return true;
    }
    return false;
}

/* Parameters, or template arguments. */
static void read_list(struct reader *reader, GString *form)
{
    bool is_template = sees(reader, "<");
    const char *closer = is_template ? ">" : ")";
    append(form, reader->at++);
    reader->nesting++;
    g_autoptr(GString) type = g_string_new(NULL);
    size_t start = form->len;
    do {
        read_type(reader, closer, g_string_truncate(type, 0));
        bool is_implied = is_template ? form->len > start && is_default_argument(type->str)
                                      : g_str_equal(type->str, "void");
        if (!is_implied)
            g_string_append(g_string_append(form, form->len > start ? "," : ""), type->str);
    } while (skip(reader, ","));
    reader->nesting--;
    g_string_append(form, skip(reader, closer) ? closer : "");
}

static void append_to_name(struct spelling *spelling, const struct token *token)
{
    append(spelling->stem, token);
    append(spelling->name, token);
}

/*
 * Reads what follows "operator": its signs, in which < and ( open no list, or the type that it
 * converts to.
 */
static void read_operator(struct reader *reader, struct spelling *spelling)
{
    if (reader->at < reader->end && is_word(reader->at) && !IS_ANY(reader->at, "new", "delete")) {
        g_autoptr(GString) type = g_string_new(NULL);
        read_type(reader, "@", type);
        append_to_name(spelling, &(struct token){type->str, type->len});
        return;
    }
    for (const struct token *first = reader->at; reader->at < reader->end; reader->at++) {
        bool is_shift =
            reader->at == first + 1 && reader->at->text == first->text + 1 && is(first, "<");
        if (sees(reader, "<") && reader->at > first && !is_shift)
            break;
        append_to_name(spelling, reader->at);
    }
}

/* A demangler writes a template's return type before its name, and so does the source. */
static bool follows_return_type(const struct token *token, const struct spelling *spelling)
{
    const struct token *before = token - 1;
    if (spelling->name->len == 0 || !is_word(token) || IS_ANY(token, "const", "volatile"))
        return false;
    return is_word(before) || IS_ANY(before, "*", "&", ">", ")");
}

static void read_name(struct reader *reader, struct spelling *spelling)
{
    /* Words such as "virtual thunk to" and "{unnamed type#1}" are no return type. */
    bool is_phrase = false;
    /* Other languages have brackets too, as in Go's "main.(*Box).get". */
    bool may_have_list = false;
    skip(reader, "::");
    while (reader->at < reader->end) {
        const struct token *token = reader->at;
        is_phrase |= IS_ANY(token, "thunk", "for", "{") && is_word(token + 1);
        if (spelling->parameters->len > 0 && !is_phrase && follows_return_type(token, spelling)) {
            g_string_truncate(spelling->stem, 0);
            g_string_truncate(spelling->name, 0);
        }
        if (may_have_list && opens_list(reader)) {
            read_list(reader, spelling->name);
        } else if (g_str_equal(spelling->name->str, "std::") && is_word(token)) {
            g_autoptr(GString) type = g_string_new_len(token->text, (gssize)token->length);
            resolve_typedef(type);
            g_string_append(spelling->name, type->str);
            g_string_append_len(spelling->stem, type->str, (gssize)strcspn(type->str, "<"));
            reader->at++;
        } else {
            append_to_name(spelling, reader->at++);
        }
        if (is(token, "operator"))
            read_operator(reader, spelling);
        may_have_list = is_word(token) || is(reader->at - 1, ">");
    }
}

/* Takes the last parentheses, and what follows them, off the end, if they are parameters. */
static void read_parameters(struct reader *reader, struct spelling *spelling)
{
    const struct token *after = reader->end;
    while (after > reader->at && IS_ANY(after - 1, "const", "volatile", "&", "noexcept"))
        after--;
    if (after == reader->at || !is(after - 1, ")"))
        return;
    const struct token *open = after - 1;
    for (size_t depth = 1; depth > 0 && open > reader->at;) {
        open--;
        depth = depth + is(open, ")") - is(open, "(");
    }
    if (open == reader->at || is(open - 1, "operator"))
        return;
    read_list(&(struct reader){open, after, 0}, spelling->parameters);
    for (; after < reader->end; after++) {
        if (!is(after, "noexcept"))
            append(spelling->qualifiers, after);
    }
    reader->end = open;
}

/* Where a compiler's suffix for a copy or a part of the function starts; else the text's end. */
static char *find_clone(char *text)
{
    static const char *const kinds[] = {"cold", "constprop", "isra",       "part",
                                        "llvm", "lto_priv",  "localalias", "__uniq"};
    char *demangled = strstr(text, " [clone ");
    if (demangled)
        return demangled;
    for (char *dot = strchr(text, '.'); dot; dot = strchr(dot + 1, '.')) {
        size_t length = strcspn(dot + 1, ".");
        bool is_numbered = dot[1 + length] == '.' && g_ascii_isdigit(dot[2 + length]);
        for (size_t i = 0; dot > text && i < G_N_ELEMENTS(kinds); i++) {
            if (is(&(struct token){dot + 1, length}, kinds[i]) && (is_numbered || !dot[1 + length]))
                return dot;
        }
    }
    return text + strlen(text);
}

/* Removes a version such as "@GLIBC_2.17" or "@@CXXABI_1.3", as symbols are stored without one. */
static void cut_version(char *text)
{
    char *sign = strchr(text, '@');
    if (!sign || sign == text)
        return;
    const char *version = sign + 1 + (sign[1] == '@');
    if (g_ascii_isupper(version[0]) && !version[strspn(version, G_CSET_A_2_Z G_CSET_DIGITS "_.")])
        *sign = '\0';
}

static struct spelling *spelling_new(const char *text)
{
    struct spelling *spelling = g_new(struct spelling, 1);
    *spelling = (struct spelling){g_string_new(NULL), g_string_new(NULL), g_string_new(NULL),
                                  g_string_new(NULL), g_string_new(NULL), NULL};
    g_autofree char *rest = g_strstrip(g_strdup(text));
    cut_version(rest);
    bool is_stub = g_str_has_suffix(rest, "@plt");
    rest[strlen(rest) - (is_stub ? strlen("@plt") : 0)] = '\0';
    char *clone = find_clone(rest);
    g_string_assign(spelling->clone, clone);
    *clone = '\0';

    g_autoptr(GArray) tokens = tokenize(rest);
    struct reader reader = {(void *)tokens->data,
                            &g_array_index(tokens, struct token, tokens->len - 1), 0};
    read_parameters(&reader, spelling);
    read_name(&reader, spelling);
    g_string_append(spelling->stem, is_stub ? "@plt" : "");
    g_string_append(spelling->name, is_stub ? "@plt" : "");
    return spelling;
}

static void spelling_free(void *pointer)
{
    for (struct spelling *next = pointer; next;) {
        struct spelling *spelling = next;
        next = spelling->next;
        g_string_free(spelling->stem, true);
        g_string_free(spelling->name, true);
        g_string_free(spelling->parameters, true);
        g_string_free(spelling->qualifiers, true);
        g_string_free(spelling->clone, true);
        g_free(spelling);
    }
}

struct spellings *spellings_new(void)
{
    struct spellings *spellings = g_new(struct spellings, 1);
    spellings->texts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    spellings->by_stem = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, spelling_free);
    return spellings;
}

void spellings_free(struct spellings *spellings)
{
    if (!spellings)
        return;
    g_hash_table_unref(spellings->texts);
    g_hash_table_unref(spellings->by_stem);
    g_free(spellings);
}

void spellings_add(struct spellings *spellings, const char *typed)
{
    g_hash_table_add(spellings->texts, g_strdup(typed));
    struct spelling *spelling = spelling_new(typed);
    spelling->next = g_hash_table_lookup(spellings->by_stem, spelling->stem->str);
    g_hash_table_steal(spellings->by_stem, spelling->stem->str);
    g_hash_table_insert(spellings->by_stem, spelling->stem->str, spelling);
}

static bool allows(const GString *typed, const GString *known)
{
    return typed->len == 0 || g_string_equal(typed, known);
}

/* Whether the names are equal, but for template arguments or parameter lists that `typed` omits. */
static bool names_agree(const char *typed, const char *known)
{
    while (*known) {
        if (*typed == *known) {
            typed++;
            known++;
        } else if (*known != '<' && *known != '(') {
            return false;
        } else {
            size_t depth = 0;
            do {
                depth = depth + (*known == '<' || *known == '(') - (*known == '>' || *known == ')');
            } while (*++known && depth > 0);
        }
    }
    return !*typed;
}

static bool stands_for(const struct spelling *typed, const struct spelling *known)
{
    /* People write "main()" for a C function, whatever it takes. */
    bool is_plain_call = known->parameters->len == 0 && g_str_equal(typed->parameters->str, "()");
    return names_agree(typed->name->str, known->name->str) &&
           (is_plain_call || allows(typed->parameters, known->parameters)) &&
           allows(typed->qualifiers, known->qualifiers) && allows(typed->clone, known->clone);
}

bool spellings_match(const struct spellings *spellings, const char *name, const char *signature)
{
    if (g_hash_table_contains(spellings->texts, name))
        return true;
    struct spelling *known = spelling_new(signature ?: name);
    const struct spelling *typed = g_hash_table_lookup(spellings->by_stem, known->stem->str);
    while (typed && !stands_for(typed, known))
        typed = typed->next;
    spelling_free(known);
    return typed;
}
