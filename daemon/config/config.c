#include "daemon/config/config.h"

#include "build_config.h"
#include "proto/key_values.h"

#include <grp.h>
#include <inttypes.h>
#include <string.h>
#include <sys/un.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
#define HUGE_NUMBER (UINT64_C(1) << 60)

#define REFUSE(error, ...)                                                                         \
    (g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE, __VA_ARGS__), false)

struct suffix {
    const char *text;
    uint64_t factor;
};

struct quantity {
    const char *example;
    unsigned base;
    struct suffix suffixes[8];
};

static const struct quantity amount = {
    "a number, such as 512, 64K, 16M or 2G",
    10,
    {{"", 1}, {"K", KIB}, {"M", MIB}, {"G", GIB}, {"KiB", KIB}, {"MiB", MIB}, {"GiB", GIB}},
};
static const struct quantity duration = {
    "a time, such as 500ms, 10s, 5min or 1h",
    10,
    {{"", 1000}, {"ms", 1}, {"s", 1000}, {"min", 60000}, {"h", 3600000}, {"d", 86400000}},
};
static const struct quantity mode = {"an octal mode, such as 0660", 8, {{"", 1}}};

static const struct number_key {
    const char *section;
    const char *name;
    size_t offset;
    const struct quantity *quantity;
    uint64_t fallback;
    uint64_t min;
    uint64_t max;
} number_keys[] = {
#define KEY(section, name) section, #name, offsetof(struct config, name)
    {KEY("daemon", socket_mode), &mode, 0666, 0, 0777},
    {KEY("daemon", workers), &amount, 0, 0, CONFIG_MAX_WORKERS},
    {KEY("times", silence), &duration, 5000, 0, HUGE_NUMBER / MIB},
    {KEY("times", quiet_cpu), &duration, 2000, 0, HUGE_NUMBER / MIB},
    {KEY("times", pause), &duration, 2000, 0, HUGE_NUMBER / MIB},
    {KEY("times", stall), &duration, 30000, 0, HUGE_NUMBER / MIB},
    {KEY("times", retention), &duration, 3600000, 0, HUGE_NUMBER / MIB},
    {KEY("times", drain), &duration, 20000, 0, HUGE_NUMBER / MIB},
    {KEY("limits", message_size), &amount, 96 * MIB, KIB, HUGE_NUMBER},
    {KEY("limits", message_depth), &amount, 32, 8, 1024},
    {KEY("limits", queue_mark), &amount, 8 * MIB, KIB, HUGE_NUMBER},
    {KEY("limits", queue_limit), &amount, GIB, KIB, HUGE_NUMBER},
    {KEY("limits", backlog), &amount, 32 * MIB, KIB, HUGE_NUMBER},
    {KEY("limits", history), &amount, 256 * MIB, 0, HUGE_NUMBER},
    {KEY("limits", stack_depth), &amount, 16 * KIB, 8, MIB},
    {KEY("limits", exited_threads), &amount, 4 * KIB, 0, HUGE_NUMBER},
    {KEY("limits", exited_bytes), &amount, 80 * MIB, 0, HUGE_NUMBER},
    {KEY("limits", exited_names), &amount, 64 * KIB, 0, HUGE_NUMBER},
#undef KEY
};

/* By default, each limit of [overall] is this many times that of [user]. */
enum {
    USERS_AT_THEIR_LIMIT = 4
};

static const uint64_t user_limits[RESOURCE_COUNT] = {
    [RESOURCE_CONNECTIONS] = 512,
    [RESOURCE_DESCRIPTORS] = 512,
    [RESOURCE_CAPTURES] = 128,
    [RESOURCE_MESSAGE_BYTES] = 512 * MIB,
    [RESOURCE_QUEUED_BYTES] = 2 * GIB,
    [RESOURCE_BACKLOG_BYTES] = 128 * MIB,
    [RESOURCE_IMAGE_BYTES] = 4 * GIB,
    [RESOURCE_BLOCK_BYTES] = GIB,
    [RESOURCE_STREAMS] = 32 * KIB,
    [RESOURCE_THREADS] = 512 * KIB,
    [RESOURCE_MAPPINGS] = 8 * MIB,
    [RESOURCE_PROFILE_BYTES] = GIB,
    [RESOURCE_HISTORY_BYTES] = GIB,
    [RESOURCE_QUERIES] = 64,
    [RESOURCE_CLIPS] = KIB,
    [RESOURCE_CLIP_BYTES] = GIB,
};

static uint64_t *number_of(const struct config *config, const struct number_key *key)
{
    return (uint64_t *)((char *)config + key->offset);
}

static bool same_word(const char *a, const char *b)
{
    return g_ascii_strcasecmp(a, b) == 0;
}

static bool parse_number(const char *text, const struct quantity *quantity, uint64_t min,
                         uint64_t max, uint64_t *value, GError **error)
{
    size_t length = strspn(text, "0123456789");
    g_autofree char *digits = g_strndup(text, length);
    const char *rest = text + length + strspn(text + length, " ");
    const struct suffix *suffix = quantity->suffixes;
    while (suffix->text && !same_word(suffix->text, rest))
        suffix++;
    guint64 number = 0;
    if (!suffix->text ||
        !g_ascii_string_to_unsigned(digits, quantity->base, 0, G_MAXUINT64, &number, NULL))
        return REFUSE(error, "'%s' is not %s", text, quantity->example);
    if (number > max / suffix->factor || number * suffix->factor < min)
        return REFUSE(error, "'%s' is not from %" PRIu64 " to %" PRIu64, text, min, max);
    *value = number * suffix->factor;
    return true;
}

static bool set_decoder(struct config *config, const char *value, GError **error)
{
    config->opencsd_only = same_word(value, "opencsd");
    return config->opencsd_only || same_word(value, "auto") ||
           REFUSE(error, "'%s' is not auto or opencsd", value);
}

static bool set_group(struct config *config, const char *value, GError **error)
{
    guint64 number = CONFIG_NO_GROUP;
    if (*value && !g_ascii_string_to_unsigned(value, 10, 0, CONFIG_NO_GROUP, &number, NULL)) {
        const struct group *group = getgrnam(value);
        if (!group)
            return REFUSE(error, "there is no group '%s'", value);
        number = group->gr_gid;
    }
    config->group = (gid_t)number;
    return true;
}

static bool set_socket(struct config *config, const char *value, GError **error)
{
    g_free(config->socket);
    config->socket = g_strdup(value);
    if (strlen(value) >= sizeof((struct sockaddr_un){0}).sun_path)
        return REFUSE(error, "the path is too long for a socket");
    return *value || REFUSE(error, "the path is empty");
}

static bool set_key(struct config *config, const char *section, const char *name, const char *value,
                    GError **error)
{
    if (same_word(section, "daemon") && same_word(name, "socket"))
        return set_socket(config, value, error);
    if (same_word(section, "daemon") && same_word(name, "decoder"))
        return set_decoder(config, value, error);
    if (same_word(section, "daemon") && same_word(name, "group"))
        return set_group(config, value, error);
    uint64_t *limits = same_word(section, "user")      ? config->user
                       : same_word(section, "overall") ? config->overall
                                                       : NULL;
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        if (same_word(name, resource_name(resource)))
            return limits ? parse_number(value, &amount, 1, HUGE_NUMBER, &limits[resource], error)
                          : REFUSE(error, "belongs in the section [user] or [overall]");
    }
    for (size_t i = 0; i < G_N_ELEMENTS(number_keys); i++) {
        const struct number_key *key = &number_keys[i];
        if (!same_word(name, key->name))
            continue;
        if (!same_word(section, key->section))
            return REFUSE(error, "belongs in the section [%s]", key->section);
        return parse_number(value, key->quantity, key->min, key->max, number_of(config, key),
                            error);
    }
    return REFUSE(error, "is not a key of the section [%s]", section);
}

struct config_parser {
    struct config *config;
    bool gives_queue_mark;
    bool gives_queue_limit;
};

static bool check_queue(struct config_parser *parser, const char *name, GError **error)
{
    const struct config *config = parser->config;
    parser->gives_queue_mark |= same_word(name, "queue_mark");
    parser->gives_queue_limit |= same_word(name, "queue_limit");
    return !parser->gives_queue_mark || !parser->gives_queue_limit ||
           config->queue_mark <= config->queue_limit ||
           REFUSE(error, "queue_mark (%" PRIu64 ") is above queue_limit (%" PRIu64 ")",
                  config->queue_mark, config->queue_limit);
}

/* queue_mark may not exceed queue_limit, so whichever the file left out is moved to fit. */
static void reconcile_queue(const struct config_parser *parser)
{
    struct config *config = parser->config;
    if (parser->gives_queue_limit)
        config->queue_mark = MIN(config->queue_mark, config->queue_limit);
    else
        config->queue_limit = MAX(config->queue_mark, config->queue_limit);
}

static bool take_entry(const struct key_value *entry, void *user_data, GError **error)
{
    struct config_parser *parser = user_data;
    if (set_key(parser->config, entry->section, entry->key, entry->value, error) &&
        check_queue(parser, entry->key, error))
        return true;
    g_prefix_error(error, "%s: ", entry->key);
    return false;
}

static bool read_file(struct config *config, const char *path, GError **error)
{
    g_autofree char *text = NULL;
    gsize size = 0;
    if (!g_file_get_contents(path, &text, &size, error))
        return false;
    if (size > MIB) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL, "%s: larger than 1 MiB", path);
        return false;
    }
    struct config_parser parser = {.config = config};
    g_autoptr(GError) cause = NULL;
    int line = key_values_parse(text, size, 0, take_entry, &parser, &cause);
    if (line != 0)
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL, "%s:%d: %s", path, line,
                    cause->message);
    reconcile_queue(&parser);
    return line == 0;
}

static bool apply_flag(struct config *config, const char *name, const char *value, GError **error)
{
    if (!value || set_key(config, "daemon", name, value, error))
        return true;
    g_prefix_error(error, "--%s: ", name);
    return false;
}

static struct config *config_new(bool is_private)
{
    struct config *config = g_new0(struct config, 1);
    config->socket = g_strdup(AUXTRACE_DEFAULT_SOCKET);
    config->group = CONFIG_NO_GROUP;
    config->is_private = is_private;
    for (size_t i = 0; i < G_N_ELEMENTS(number_keys); i++)
        *number_of(config, &number_keys[i]) = number_keys[i].fallback;
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        config->user[resource] = is_private ? HUGE_NUMBER : user_limits[resource];
        config->overall[resource] = USERS_AT_THEIR_LIMIT * config->user[resource];
    }
    if (is_private) {
        config->silence = config->quiet_cpu = config->stall = config->retention = 0;
        config->message_size = config->queue_limit = HUGE_NUMBER;
        config->exited_threads = config->exited_bytes = HUGE_NUMBER;
    }
    return config;
}

struct config *config_load(const struct config_source *source, GError **error)
{
    struct config *config = config_new(source->is_private);
    if (source->is_private)
        config->history = source->keeps_history ? HUGE_NUMBER : 0;
    const char *path = source->path;
    if (!path && !source->is_private && g_file_test(AUXTRACE_DEFAULT_CONFIG, G_FILE_TEST_EXISTS))
        path = AUXTRACE_DEFAULT_CONFIG;
    if ((!path || read_file(config, path, error)) &&
        apply_flag(config, "socket", source->socket, error) &&
        apply_flag(config, "workers", source->workers, error) &&
        apply_flag(config, "decoder", source->decoder, error))
        return config;
    config_free(config);
    return NULL;
}

void config_free(struct config *config)
{
    if (config)
        g_free(config->socket);
    g_free(config);
}

/* Writes the value with the largest suffix that leaves a whole number. */
static void describe_number(GString *text, const char *name, const struct quantity *quantity,
                            uint64_t value)
{
    const struct suffix *best = NULL;
    for (const struct suffix *suffix = quantity->suffixes; suffix->text; suffix++) {
        bool fits = value > 0 && value % suffix->factor == 0;
        if (fits && (!best || suffix->factor > best->factor ||
                     (suffix->factor == best->factor && !*best->text)))
            best = suffix;
    }
    if (quantity == &mode)
        g_string_append_printf(text, "%s = %04" PRIo64 "\n", name, value);
    else
        g_string_append_printf(text, "%s = %" PRIu64 "%s\n", name, best ? value / best->factor : 0,
                               best ? best->text : "");
}

static void describe_limits(GString *text, const char *section, const uint64_t *limits)
{
    g_string_append_printf(text, "\n[%s]\n", section);
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        describe_number(text, resource_name(resource), &amount, limits[resource]);
}

char *config_describe(const struct config *config)
{
    const char *section = "daemon";
    GString *text = g_string_new(NULL);
    g_string_printf(text, "[%s]\nsocket = %s\ndecoder = %s\ngroup =", section, config->socket,
                    config->opencsd_only ? "opencsd" : "auto");
    if (config->group != CONFIG_NO_GROUP)
        g_string_append_printf(text, " %u", config->group);
    g_string_append_c(text, '\n');
    for (size_t i = 0; i < G_N_ELEMENTS(number_keys); i++) {
        const struct number_key *key = &number_keys[i];
        if (strcmp(section, key->section) != 0)
            g_string_append_printf(text, "\n[%s]\n", key->section);
        section = key->section;
        describe_number(text, key->name, key->quantity, *number_of(config, key));
    }
    describe_limits(text, "user", config->user);
    describe_limits(text, "overall", config->overall);
    return g_string_free(text, false);
}
