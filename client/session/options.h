/*
 * The options after a command's name. Those that several commands share are defined once, in
 * groups, and a command adds its own. Once they are parsed, any thread may read them.
 */
#pragma once

#include "client/base/output.h"
#include "client/input/common/input_options.h"
#include "client/rpc/filter.h"
#include "proto/itrace.h"

/* A command takes some of these groups of options. */
enum option_group {
    OPTIONS_SAMPLES = 1 << 0,
    OPTIONS_FILTER = 1 << 1,
    OPTIONS_PRIVATE = 1 << 2,
    OPTIONS_INPUT = 1 << 3, /* without OPTIONS_PRIVATE, the input is an argument */
    OPTIONS_BASIC = 1 << 4,
    OPTIONS_NAMING = 1 << 5,
    OPTIONS_JSON = 1 << 6,
    OPTIONS_OWN = 1 << 7,
    /*
     * For `auxtrace record`, which makes its own input. It takes some of OPTIONS_INPUT, and a
     * command line.
     */
    OPTIONS_RECORD = 1 << 8,
    OPTIONS_WEIGHT = 1 << 9,
    OPTIONS_SPAN = 1 << 10,

    OPTIONS_OF_ANY_INPUT = OPTIONS_INPUT | OPTIONS_RECORD,
    OPTIONS_GENERAL = OPTIONS_BASIC | OPTIONS_JSON,
};

struct option_spec {
    enum option_group group;
    char letter; /* or 0 */
    const char *name;
    GOptionArg kind;
    size_t offset;
    bool is_sole;
    const char *placeholder;
    const char *help;
};

/*
 * These give the kind and offset of a gboolean, a char * or a char ** in a struct of options. Text
 * uses GLib's FILENAME kinds, which keep the bytes as they are in any locale.
 */
#define OPTION_FLAG(type, member) G_OPTION_ARG_NONE, offsetof(type, member), false
#define OPTION_TEXT(type, member) G_OPTION_ARG_FILENAME, offsetof(type, member), false
/*
 * A sole option is an error if it is given twice. Use it where a second value must not silently
 * replace the first.
 */
#define OPTION_SOLE_TEXT(type, member) G_OPTION_ARG_FILENAME, offsetof(type, member), true
#define OPTION_LIST(type, member) G_OPTION_ARG_FILENAME_ARRAY, offsetof(type, member), false

struct options;

/*
 * One command's own options, in the group OPTIONS_OWN. They hide shared options of the same name.
 */
struct own_options {
    const struct option_spec *specs;
    size_t count;
    size_t size; /* of the command's struct, which options->own points to */
    /* Optional. Runs after the shared checks, and may fill in the rest of that structure. */
    bool (*check)(struct options *options, GError **error);
    bool takes_words; /* a query's other arguments go in options->command, and are no error */
};

/* Sets an error of wrong usage, and evaluates to false. */
#define OPTIONS_REFUSE(error, ...)                                                                 \
    (g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE, __VA_ARGS__), false)

/* Strings that were not given are NULL. */
struct options {
    unsigned groups;    /* those that the command takes */
    GPtrArray *offered; /* of const struct option_spec */
    void *own;
    gboolean help;
    gboolean version;
    gboolean json;
    char *socket;
    char **captures; /* never NULL */

    char *input;
    char **command;
    char **labels;
    char *symfs;
    char *vmlinux;
    char *kcore;
    char *kallsyms;
    char *guest_vmlinux;
    char *buildid_dir;
    char *debuginfod;
    char *save_code;
    struct board_options board;
    gboolean shed;
    gboolean keep_only;
    gboolean base64;

    bool private_daemon;
    bool needs_history; /* set by a command for which even that daemon must keep it */
    char *workers;
    char *decoder;

    gboolean no_demangle;
    gboolean inlined;
    bool wants_lines; /* set by a command whose profiles have them, so that DWARF is sent */

    char *weight;
    bool weighs_time;

    char *itrace;
    struct itrace letters; /* itrace, parsed; all zero if it was not given */
    gboolean calls;
    gboolean lossless;
    gboolean reconnect;
    char *field_list;
    unsigned fields;

    struct filter_options filter_options;
    json_t *filter;
};

/* Wrong usage is an error in G_OPTION_ERROR's domain. --help and --version skip the checks. */
struct options *options_parse(unsigned groups, const struct own_options *own,
                              char *const *arguments, GError **error);
void options_free(struct options *options);
typedef struct options Options;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Options, options_free)

void options_describe(unsigned groups, const struct own_options *own, struct output *output);

/* Checks that each value of an option such as --label is KEY=VALUE. `pairs` may be NULL. */
bool options_pairs(const char *name, char *const *pairs, GError **error);

/* Reads an option's whole number. Leaves *value alone if text is NULL. */
bool options_number(const char *name, const char *text, unsigned least, unsigned most,
                    unsigned *value, GError **error);
