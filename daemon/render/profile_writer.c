#include "daemon/render/profile_writer.h"

#include "daemon/render/edge_writer.h"
#include "daemon/render/label_places.h"
#include "daemon/render/place_counts.h"
#include "daemon/render/tree_writer.h"

/* What depends on the numbers of a capture's labels and links. */
struct capture_counter {
    struct label_filter filter;
    struct label_places *label_places;
    struct place_counter *place_counter; /* or NULL */
    struct edge_sums *edges;             /* or NULL */
    bool has_instructions;
    bool has_time;
};

struct profile_writer {
    struct json_writer *json;
    const struct profile_options *options;
    const struct filter *filter;
    struct locations *locations;
    struct tree_groups groups;
    struct capture_counter capture;
};

static void begin_capture(struct profile_writer *writer, const char *key,
                          const struct profile_head *head, struct links *links)
{
    const struct profile_options *options = writer->options;
    writer->capture = (struct capture_counter){
        .filter = {writer->filter, &links->labels, NULL},
        .label_places = label_places_new(&links->labels, writer->locations),
        .edges = options->parts.edges ? edge_sums_new(links) : NULL,
    };
    if (profile_parts_count_places(options->parts))
        writer->capture.place_counter =
            place_counter_new(links, writer->locations, &options->naming, options->parts.blocks);
    json_writer_begin_object(writer->json, key);
    json_writer_text(writer->json, "capture", head->capture);
    json_writer_number(writer->json, "id", (int64_t)head->capture_id);
    json_writer_tree(writer->json, "labels", head->labels);
    json_writer_begin_array(writer->json, "threads");
}

static void end_capture(struct profile_writer *writer)
{
    struct capture_counter *capture = &writer->capture;
    if (writer->options->parts.time && capture->has_instructions)
        json_writer_bool(writer->json, "timed", capture->has_time);
    json_writer_end_object(writer->json);
    label_filter_clear(&capture->filter);
    label_places_free(capture->label_places);
    place_counter_free(capture->place_counter);
    edge_sums_free(capture->edges);
}

struct profile_writer *profile_writer_new(struct json_writer *json, const char *key,
                                          const struct profile_head *head,
                                          const struct profile_options *options,
                                          struct links *links, const struct filter *filter)
{
    struct profile_writer *writer = g_new(struct profile_writer, 1);
    *writer = (struct profile_writer){
        .json = json,
        .options = options,
        .filter = filter,
        .locations = locations_new(&options->naming, options->max_size,
                                   profile_sum_is_summary(&options->sum)),
    };
    tree_groups_init(&writer->groups);
    begin_capture(writer, key, head, links);
    return writer;
}

static void write_tree(struct profile_writer *writer, struct tree_owner owner,
                       const struct call_tree *tree)
{
    struct json_writer *json = writer->json;
    struct profile_parts parts = writer->options->parts;
    if (json->size > writer->options->max_size || !tree_writer_has_rows(tree))
        return;
    json_writer_begin_object(json, NULL);
    json_writer_id(json, "pid", owner.pid);
    json_writer_id(json, "tid", owner.tid);
    json_writer_text(json, "comm", owner.comm);
    json_writer_text(json, "service", owner.service);
    json_writer_id(json, "cpu", owner.cpu);
    tree_writer_write(json, writer->locations, tree,
                      (struct tree_columns){parts.time, profile_parts_count_places(parts)});
    json_writer_end_object(json);
}

static void write_thread(struct profile_writer *writer, struct tree_owner owner,
                         const struct thread_profile *profile)
{
    struct call_tree tree;
    call_tree_init(&tree);
    g_autofree uint32_t *contexts = label_places_copy(writer->capture.label_places, profile, &tree);
    if (writer->capture.place_counter)
        place_counter_add(writer->capture.place_counter, profile, contexts, &tree);
    if (writer->options->parts.blocks)
        call_tree_sum_places(&tree);
    write_tree(writer, owner, &tree);
    call_tree_clear(&tree);
}

static void sum_thread(struct profile_writer *writer, struct tree_owner owner,
                       const struct thread_profile *profile)
{
    struct call_tree *tree = tree_groups_find(&writer->groups, owner);
    g_autofree uint32_t *contexts =
        label_places_sum(writer->capture.label_places, profile, writer->options->sum.sites, tree);
    if (writer->capture.place_counter) {
        place_counter_add(writer->capture.place_counter, profile, contexts, tree);
        call_tree_tidy_places(tree);
    }
}

static void note_time(struct capture_counter *capture, const struct thread_profile *profile)
{
    for (uint32_t i = ROOT_NODE + 1; i < profile->end && !capture->has_time; i++) {
        struct node_counts counts = thread_profile_counts(profile, i);
        capture->has_instructions |= counts.instructions > 0;
        capture->has_time |= counts.nanoseconds > 0;
    }
    capture->has_instructions |= capture->has_time;
}

void profile_writer_add(struct profile_writer *writer, const struct thread *thread,
                        struct thread_names names, struct thread_profile *profile)
{
    const struct profile_options *options = writer->options;
    if (writer->capture.edges)
        edge_sums_add(writer->capture.edges, profile);
    if (options->parts.time)
        note_time(&writer->capture, profile);
    else
        thread_profile_ignore_time(profile);
    label_filter_apply(&writer->capture.filter, profile);
    struct tree_owner owner = tree_owner_of(thread, names, options->sum.threads);
    (options->sum.is_wanted ? sum_thread : write_thread)(writer, owner, profile);
}

void profile_writer_go_on(struct profile_writer *writer, const struct profile_head *head,
                          struct links *links)
{
    static const char *const tables[] = {"images", "locations", "names"};
    json_writer_end_array(writer->json);
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        json_writer_begin_array(writer->json, tables[i]);
        json_writer_end_array(writer->json);
    }
    end_capture(writer);
    begin_capture(writer, NULL, head, links);
}

static struct tree_group *group_at(const struct profile_writer *writer, guint index)
{
    return writer->groups.list->pdata[index];
}

static void write_sums(struct profile_writer *writer)
{
    for (guint i = 0; i < writer->groups.list->len; i++) {
        struct tree_group *group = group_at(writer, i);
        call_tree_sum_places(&group->tree);
        write_tree(writer, group->owner, &group->tree);
        call_tree_clear(&group->tree);
    }
}

/* The least count that is this share of the whole, or more. */
static uint64_t share_of(uint64_t whole, uint32_t ppm)
{
    return whole / PROFILE_WHOLE_PPM * ppm +
           (whole % PROFILE_WHOLE_PPM * ppm + PROFILE_WHOLE_PPM - 1) / PROFILE_WHOLE_PPM;
}

static void write_summaries(struct profile_writer *writer)
{
    const struct profile_sum *sum = &writer->options->sum;
    g_autofree bool *has_run = g_new0(bool, locations_end(writer->locations));
    uint64_t whole = 0;
    for (guint i = 0; i < writer->groups.list->len; i++) {
        struct call_tree *tree = &group_at(writer, i)->tree;
        summary_add_up(tree, has_run);
        whole += summary_weight(&tree->contexts[TOP_CONTEXT], sum->weight);
    }
    for (guint i = 0; i < writer->groups.list->len; i++) {
        struct call_tree *tree = &group_at(writer, i)->tree;
        if (sum->flat)
            summary_flatten(tree);
        else
            summary_prune(tree, sum->weight, share_of(whole, sum->min_ppm));
    }
    write_sums(writer);
    if (!sum->flat)
        locations_add_namesakes(writer->locations, has_run);
}

void profile_writer_finish(struct profile_writer *writer)
{
    (profile_sum_is_summary(&writer->options->sum) ? write_summaries : write_sums)(writer);
    json_writer_end_array(writer->json);
    if (writer->capture.edges) {
        g_autoptr(GPtrArray) edges = edge_sums_list(writer->capture.edges, &writer->capture.filter);
        edge_writer_write(writer->json, writer->locations, edges);
    }
    locations_write(writer->locations, writer->json);
    end_capture(writer);
    tree_groups_clear(&writer->groups);
    locations_free(writer->locations);
    g_free(writer);
}
