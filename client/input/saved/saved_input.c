#include "client/input/saved/saved_input.h"

#include "client/base/member.h"
#include "client/input/saved/saved_file.h"
#include "client/lib/saved.h"

struct saved_input {
    struct input input;
    struct file *file;
    struct saved_reader reader;
    GStrv labels;
};

bool saved_input_recognises(struct cursor start)
{
    return cursor_starts_with(start, SAVED_FILE_MAGIC);
}

static bool push(struct input *input, struct feed *feed, GError **error)
{
    struct saved_reader *reader = &((struct saved_input *)input)->reader;
    const json_t *clock = json_object_get(reader->head, "wall_clock");
    if (clock && !feed_check(feed,
                             auxtrace_set_wall_clock(feed->agent, member_number(clock, "position"),
                                                     member_number(clock, "time")),
                             error))
        return false;
    do {
        if (!saved_reader_next(reader, error))
            return false;
        struct auxtrace_bytes data = {reader->data.at, .size = reader->data.left};
        if (!feed_check(feed, agent_add_saved(feed->agent, reader->part, data), error)) {
            g_prefix_error(error, "%s: ", reader->file->path);
            return false;
        }
        feed->options->progress(reader->offset, reader->file->size, feed->options->user_data);
    } while (reader->part);
    return true;
}

static void destroy(struct input *input)
{
    struct saved_input *saved = (struct saved_input *)input;
    saved_reader_clear(&saved->reader);
    file_free(saved->file);
    g_strfreev(saved->labels);
    g_free(saved);
}

static GStrv list_labels(json_t *labels)
{
    g_autoptr(GStrvBuilder) pairs = g_strv_builder_new();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(labels, key, value) {
        g_autofree char *pair = g_strconcat(key, "=", json_string_value(value), NULL);
        g_strv_builder_add(pairs, pair);
    }
    return g_strv_builder_end(pairs);
}

static bool check_options(const char *path, const struct input_options *options, GError **error)
{
    if (options->keeps_only)
        return file_refuse(path, error,
                           "a saved capture is decoded as it is opened: leave out --keep-only");
    return !options->ignore_timestamps ||
           file_refuse(path, error,
                       "a saved capture keeps the times that it had: leave out --itrace=Z");
}

struct input *saved_input_open(struct file *file, const struct input_options *options,
                               GError **error)
{
    struct saved_input *saved = g_new0(struct saved_input, 1);
    saved->file = file;
    if (!check_options(file->path, options, error) ||
        !saved_reader_open(&saved->reader, file, error)) {
        destroy(&saved->input);
        return NULL;
    }
    saved->labels = list_labels(json_object_get(saved->reader.head, "labels"));
    saved->input = (struct input){
        .options = options,
        .timed = json_is_true(json_object_get(saved->reader.head, "timed")),
        .saved_version = saved->reader.version,
        .labels = saved->labels,
        .push = push,
        .destroy = destroy,
    };
    return &saved->input;
}
