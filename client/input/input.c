#include "client/input/input.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/input/common/unpack.h"
#include "client/input/perf/from_file.h"
#include "client/input/perf/from_pipe.h"
#include "client/input/perf/header.h"
#include "client/input/saved/saved_input.h"
#include "client/lib/gather.h"
#include "client/lib/saved.h"

#define STANDARD_INPUT "standard input"

enum {
    MAGIC_BYTES = 512 /* enough to tell any format */
};

static bool is_for_a_board(const struct input_options *options)
{
    return options->board.programs || board_describes_unit(&options->board);
}

static bool refuse_board_options(const char *path, GError **error)
{
    return file_refuse(
        path, error,
        "a perf.data describes its own trace and names its programs: leave out --elf "
        "and the options that go with it, and give --symfs");
}

/* Takes ownership of the file, which may be NULL after an error. */
static struct input *open_file(struct file *file, const struct input_options *options,
                               GError **error)
{
    g_autoptr(File) plain = file ? unpack_if_compressed(file, options, error) : NULL;
    if (!plain)
        return NULL;
    if (saved_input_recognises(file_read(plain, 0, MAGIC_BYTES)))
        return saved_input_open(g_steal_pointer(&plain), options, error);

    g_autoptr(GError) not_perf = NULL;
    perf_header_check_magic(plain->path, file_read(plain, 0, MAGIC_BYTES), &not_perf);
    if (not_perf && is_for_a_board(options))
        return board_reader_arm.open_bare_dump(g_steal_pointer(&plain), options, error);
    if (is_for_a_board(options))
        refuse_board_options(plain->path, error);
    else if (not_perf && board_reader_arm.looks_like_bare_dump(plain))
        g_set_error(error, not_perf->domain, not_perf->code,
                    "%s. If it is a bare dump of trace, name the program that ran with --elf FILE",
                    not_perf->message);
    else
        return perf_from_file(g_steal_pointer(&plain), options, error);
    return NULL;
}

static struct input *open_perf_data(const char *path, const struct input_options *options,
                                    GError **error)
{
    return open_file(file_open(path, error), options, error);
}

static struct input *open_directory(const char *path, const struct input_options *options,
                                    GError **error)
{
    const struct {
        const char *name;
        struct input *(*open)(const char *path, const struct input_options *options,
                              GError **error);
    } members[] = {
        {"snapshot.ini", board_reader_arm.open_snapshot},
        {"data", open_perf_data},
        {"perf.data", open_perf_data},
        {"perf.data/data", open_perf_data},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(members); i++) {
        g_autofree char *member = file_find(path, members[i].name);
        if (member && g_file_test(member, G_FILE_TEST_IS_REGULAR))
            return members[i].open(member, options, error);
    }
    file_refuse(path, error, "the directory holds no snapshot.ini, perf.data or data file");
    return NULL;
}

/* Only perf's pipe format can be read as it comes. Anything else is copied to a file first. */
static struct input *open_pipe(int fd, const char *name, const struct input_options *options,
                               GError **error)
{
    g_autoptr(PipeReader) reader = pipe_reader_new(fd, name);
    struct cursor start = pipe_reader_peek(reader, PERF_PIPE_HEADER_BYTES);
    if (perf_header_is_pipe(start) && is_for_a_board(options)) {
        refuse_board_options(name, error);
        return NULL;
    }
    if (perf_header_is_pipe(start))
        return perf_from_pipe(g_steal_pointer(&reader), options, error);
    if (!is_for_a_board(options) && !unpack_recognises(start) && !saved_input_recognises(start) &&
        !perf_header_check_magic(name, start, error))
        return NULL;
    g_autoptr(File) copy = file_new_scratch(name, false, error);
    if (!copy || !pipe_reader_copy(reader, UINT64_MAX, copy, error))
        return NULL;
    return open_file(g_steal_pointer(&copy), options, error);
}

static struct input *open_descriptor(int fd, const char *name, const struct input_options *options,
                                     GError **error)
{
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0) {
        file_refuse(name, error, "%s", g_strerror(errno));
        return NULL;
    }
    if (S_ISREG(status.st_mode))
        return open_file(file_adopt(fd, name), options, error);
    if (!isatty(fd))
        return open_pipe(fd, name, options, error);
    close(fd);
    file_refuse(name, error, "it is a terminal: pipe perf record -o - into it");
    return NULL;
}

struct input *input_open(const char *path, const struct input_options *options, GError **error)
{
    if (g_str_equal(path, "-"))
        return open_descriptor(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), STANDARD_INPUT, options,
                               error);
    struct stat status;
    mode_t mode = stat(path, &status) == 0 ? status.st_mode : 0;
    if (S_ISFIFO(mode))
        return open_descriptor(open(path, O_RDONLY | O_CLOEXEC), path, options, error);
    if (S_ISDIR(mode))
        return open_directory(path, options, error);
    g_autofree char *lower_case = g_ascii_strdown(path, -1);
    if (g_str_has_suffix(lower_case, ".ini"))
        return board_reader_arm.open_snapshot(path, options, error);
    return open_perf_data(path, options, error);
}

void input_free(struct input *input)
{
    if (input)
        input->destroy(input);
}

char *input_default_name(const char *path)
{
    if (g_str_equal(path, "-"))
        return g_strdup("stdin");
    g_autofree char *absolute = g_canonicalize_filename(path, NULL);
    g_autofree char *name = g_path_get_basename(absolute);
    g_autofree char *directory = g_path_get_dirname(absolute);
    bool says_nothing = g_str_equal(name, "perf.data") || g_str_equal(name, "snapshot.ini");
    if (says_nothing && !g_str_equal(directory, "/"))
        return g_path_get_basename(directory);
    return g_steal_pointer(&name);
}

static enum auxtrace_result open_capture(const struct input *input, struct auxtrace_agent *agent,
                                         struct auxtrace_capture capture)
{
    /* Of two labels with one key, the later counts. */
    g_autoptr(GStrvBuilder) pairs = g_strv_builder_new();
    if (input->labels)
        g_strv_builder_addv(pairs, (const char **)input->labels);
    if (capture.labels)
        g_strv_builder_addv(pairs, (const char **)capture.labels);
    g_auto(GStrv) labels = g_strv_builder_end(pairs);
    capture.labels = *labels ? (const char *const *)labels : NULL;

    if (input->saved_version > 0)
        return agent_open_saved(agent, &capture, input->saved_version);
    return (input->options->keeps_only ? auxtrace_open_keep_only : auxtrace_open)(agent, &capture);
}

char *input_push(struct input *input, int socket_fd, struct auxtrace_capture capture,
                 GError **error)
{
    const struct input_options *options = input->options;
    capture.timed = input->timed;
    capture.clock = input->clock;
    capture.ignore_timestamps = options->ignore_timestamps;
    capture.live = input->is_pipe && !options->daemon_is_private;
    struct feed feed = {
        .agent = auxtrace_agent_new(),
        .options = options,
        .total_bytes = input->trace_bytes,
    };
    if (!input->is_pipe)
        agent_allow_gathering(feed.agent);
    bool pushed = feed_check(&feed, auxtrace_use_socket(feed.agent, socket_fd), error) &&
                  feed_check(&feed, open_capture(input, feed.agent, capture), error) &&
                  input->push(input, &feed, error) &&
                  feed_check(&feed, auxtrace_close(feed.agent), error);
    char *status = pushed ? g_strdup(auxtrace_status(feed.agent)) : NULL;
    auxtrace_agent_free(feed.agent);
    return status;
}
