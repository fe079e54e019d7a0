#include "client/live/interval.h"

#include <inttypes.h>

#include "client/live/readings.h"
#include "client/live/rebalance.h"
#include "client/profile/merger.h"
#include "proto/wire.h"

struct interval {
    struct interval_settings settings;
    struct profile_merger *merger;
    GHashTable *numbers; /* of services, and of pairs of service and comm */
};

struct interval *interval_new(struct interval_settings settings)
{
    struct interval interval = {settings, profile_merger_new(),
                                g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    return g_memdup2(&interval, sizeof interval);
}

void interval_free(struct interval *interval)
{
    profile_merger_free(interval->merger);
    g_hash_table_unref(interval->numbers);
    g_free(interval);
}

static bool is_chosen(const struct raw_tree *tree, json_t *thread)
{
    g_autoptr(json_t) own =
        json_pack("{so so so ss? ss?}", "pid", wire_id(tree->pid), "tid", wire_id(tree->tid), "cpu",
                  wire_id(tree->cpu), "comm", tree->comm, "service", tree->service);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(thread, key, value) {
        if (!json_equal(value, json_object_get(own, key) ?: json_null()))
            return false;
    }
    return true;
}

void interval_choose_threads(struct raw_profile *reading, json_t *thread)
{
    size_t kept = 0;
    for (size_t i = 0; i < reading->tree_count; i++) {
        if (!thread || is_chosen(&reading->trees[i], thread))
            reading->trees[kept++] = reading->trees[i];
    }
    reading->tree_count = kept;
}

static char *names_of(const struct raw_tree *tree)
{
    const char *service = tree->service ?: "";
    return g_strdup_printf("%zu:%s:%s", strlen(service), service, tree->comm ?: "");
}

static char *ids_of(const struct raw_tree *tree)
{
    return g_strdup_printf("%" PRId64 "/%" PRId64, MAX(tree->pid, 0), MAX(tree->tid, 0));
}

/* Whether it is the daemon's sum of exited threads of one name. */
static bool is_merged(const struct raw_tree *tree)
{
    return tree->tid < 0 && tree->cpu < 0;
}

/* What has become of the thread with some IDs. */
struct thread_fate {
    const char *comm; /* its last names */
    const char *service;
    bool has_vanished;     /* from the whole reading */
    uint64_t instructions; /* those in the whole reading that no earlier one has accounted for */
};

/* What has become of threads by the time of a whole reading. */
struct fates {
    GHashTable *by_ids;
    GHashTable *unchanged; /* the IDs and names of its trees */
    GStringChunk *names;
    bool has_merged;
};

static char *identity_of(const struct raw_tree *tree)
{
    g_autofree char *ids = ids_of(tree);
    g_autofree char *names = names_of(tree);
    return g_strconcat(ids, " ", names, NULL);
}

static uint64_t instructions_of(const struct raw_tree *tree)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < tree->columns[COLUMN_INSTRUCTIONS].count; i++)
        sum += (uint64_t)tree->columns[COLUMN_INSTRUCTIONS].values[i];
    return sum;
}

static const char *keep_name(struct fates *fates, const char *name)
{
    return name ? g_string_chunk_insert_const(fates->names, name) : NULL;
}

static struct thread_fate new_fate(struct fates *fates, const struct raw_tree *tree,
                                   bool has_vanished)
{
    return (struct thread_fate){keep_name(fates, tree->comm), keep_name(fates, tree->service),
                                .has_vanished = has_vanished};
}

/* The first tree that is given for some IDs decides. */
static struct thread_fate *fate_of(struct fates *fates, const struct raw_tree *tree,
                                   bool has_vanished)
{
    g_autofree char *ids = ids_of(tree);
    struct thread_fate *fate = g_hash_table_lookup(fates->by_ids, ids);
    if (fate)
        return fate;
    fate = g_new(struct thread_fate, 1);
    *fate = new_fate(fates, tree, has_vanished);
    g_hash_table_insert(fates->by_ids, g_steal_pointer(&ids), fate);
    return fate;
}

static struct fates fates_in(const struct raw_profile *whole)
{
    struct fates fates = {
        .by_ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .unchanged = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .names = g_string_chunk_new(1 << 10),
    };
    for (size_t i = 0; i < whole->tree_count; i++) {
        const struct raw_tree *tree = &whole->trees[i];
        fates.has_merged |= is_merged(tree);
        g_hash_table_add(fates.unchanged, identity_of(tree));
        fate_of(&fates, tree, false)->instructions += instructions_of(tree);
    }
    return fates;
}

static void fates_clear(struct fates *fates)
{
    g_hash_table_unref(fates->by_ids);
    g_hash_table_unref(fates->unchanged);
    g_string_chunk_free(fates->names);
}

/*
 * Relabels an earlier tree to match its thread's tree in the whole reading, so that the two cancel
 * out. A renamed thread gets its last comm and service, so give the newest tree first. A thread
 * that has vanished was merged with other exited threads. If there is no merged tree, it no longer
 * passes the filter, and this returns false.
 *
 * A thread's counts never fall. So a tree that the whole reading has too few for is of a thread
 * that has vanished, and whose IDs have been reused.
 */
static bool follow_thread(struct raw_tree *tree, struct fates *fates)
{
    struct thread_fate *fate = fate_of(fates, tree, true);
    if (!fate->has_vanished &&
        __builtin_sub_overflow(fate->instructions, instructions_of(tree), &fate->instructions))
        *fate = new_fate(fates, tree, true);
    g_autofree char *identity = identity_of(tree);
    if (fate->has_vanished || !g_hash_table_contains(fates->unchanged, identity)) {
        tree->comm = fate->comm;
        tree->service = fate->service;
    }
    if (fate->has_vanished)
        tree->pid = tree->tid = -1;
    return !fate->has_vanished || fates->has_merged;
}

/* Of trees with the same IDs, the newest is last. */
static void follow_threads(struct raw_profile *earlier, struct fates *fates)
{
    size_t first = earlier->tree_count;
    for (size_t i = earlier->tree_count; i-- > 0;) {
        struct raw_tree tree = earlier->trees[i];
        if (tree.tid <= 0 || follow_thread(&tree, fates))
            earlier->trees[--first] = tree;
    }
    earlier->tree_count -= first;
    if (first > 0)
        memmove(earlier->trees, earlier->trees + first,
                earlier->tree_count * sizeof *earlier->trees);
}

/* Takes the text. */
static int64_t number_of(struct interval *interval, char *text)
{
    guint number = GPOINTER_TO_UINT(g_hash_table_lookup(interval->numbers, text))
                       ?: g_hash_table_size(interval->numbers) + 1;
    g_hash_table_insert(interval->numbers, text, GUINT_TO_POINTER(number));
    return number;
}

/*
 * The merger knows a thread by its IDs, so this gives the same IDs to trees with the same service
 * and comm. Merged trees stay apart from the others.
 */
static void group_by_names(struct interval *interval, struct raw_profile *reading)
{
    for (struct raw_tree *tree = reading->trees; tree < reading->trees + reading->tree_count;
         tree++) {
        if (!interval->settings.keeps_ids) {
            tree->tid = is_merged(tree) ? REBALANCE_MERGED_TID : 0;
            tree->pid = number_of(interval, g_strconcat("of ", tree->service, NULL));
        }
        tree->cpu = number_of(interval, names_of(tree));
    }
}

/* Detail that only one side has cannot be subtracted. */
static void drop_unshared_detail(struct raw_profile *reading, struct earlier_readings earlier)
{
    if (earlier.had_other_parts) {
        raw_profile_drop_column(reading, COLUMN_SITES);
        raw_profile_drop_column(reading, COLUMN_BLOCK_NODES);
    }
    if (earlier.lacked_time)
        raw_profile_drop_column(reading, COLUMN_NANOSECONDS);
}

static char *place_of(const struct raw_profile *profile, const struct raw_location *location)
{
    struct profile_image image = {0};
    if (location->image >= 0 && (uint64_t)location->image < profile->image_count)
        image = profile->images[location->image];
    return g_strdup_printf("%" PRIx64 " %" PRIx64 " %s %s", location->address, location->start,
                           image.build_id ?: "", image.path ?: "");
}

static char *named_place_of(const struct raw_profile *profile, const struct raw_location *location)
{
    g_autofree char *place = place_of(profile, location);
    return g_strjoin("\n", place, location->sym ?: "", location->srcline ?: "", NULL);
}

/* Finds its locations by their places, both with and without their names. */
static GHashTable *index_places(const struct raw_profile *whole)
{
    GHashTable *places = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < whole->location_count; i++) {
        void *location = (void *)&whole->locations[i];
        g_hash_table_insert(places, place_of(whole, location), location);
        g_hash_table_insert(places, named_place_of(whole, location), location);
    }
    return places;
}

static struct raw_location find_again(GHashTable *places, const struct raw_profile *earlier,
                                      const struct raw_location *location)
{
    if (location->image < 0)
        return *location;
    g_autofree char *named = named_place_of(earlier, location);
    g_autofree char *place = place_of(earlier, location);
    const struct raw_location *same =
        g_hash_table_lookup(places, named) ?: g_hash_table_lookup(places, place);
    return same ? *same : RAW_LOCATION_UNKNOWN;
}

/*
 * Gives an earlier reading the locations of the whole one, which has all that matter. Their names
 * differ if the options have changed, or if the daemon has released an image with its lines.
 * Returns the new array, for the caller to free.
 */
static struct raw_location *adopt_names(struct raw_profile *earlier,
                                        const struct raw_profile *later, GHashTable *places)
{
    struct raw_location *renamed = g_new(struct raw_location, earlier->location_count + 1);
    for (size_t i = 0; i < earlier->location_count; i++)
        renamed[i] = find_again(places, earlier, &earlier->locations[i]);
    earlier->locations = renamed;
    earlier->images = later->images;
    earlier->image_count = later->image_count;
    earlier->names = later->names;
    earlier->names_count = later->names_count;
    return renamed;
}

static bool subtract(struct interval *interval, const struct raw_profile *whole,
                     struct earlier_readings earlier, GError **error)
{
    struct fates fates = fates_in(whole);
    g_autoptr(GHashTable) places = index_places(whole);
    bool is_good = true;
    for (guint i = earlier.packed->len; is_good && i-- > 0;) {
        g_autoptr(RawProfile) reading = readings_unpack(earlier.packed->pdata[i], error);
        if (!(is_good = reading != NULL))
            break;
        follow_threads(reading, &fates);
        interval_choose_threads(reading, interval->settings.thread);
        group_by_names(interval, reading);
        drop_unshared_detail(reading, earlier);
        g_autofree struct raw_location *renamed = adopt_names(reading, whole, places);
        is_good = profile_merger_subtract(interval->merger, reading, error);
    }
    fates_clear(&fates);
    return is_good;
}

bool interval_add(struct interval *interval, struct raw_profile *reading,
                  struct earlier_readings earlier, GError **error)
{
    if (earlier.packed && earlier.packed->len > 0 && !subtract(interval, reading, earlier, error))
        return false;
    interval_choose_threads(reading, interval->settings.thread);
    drop_unshared_detail(reading, earlier);
    group_by_names(interval, reading);
    return profile_merger_add(interval->merger, reading, error);
}

static bool is_listed(const json_t *names, const char *name)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        if (g_strcmp0(json_string_value(json_array_get(names, i)), name) == 0)
            return true;
    }
    return false;
}

static void keep_threads_named(struct profile *profile, const json_t *names)
{
    g_autofree int32_t *places = g_new0(int32_t, profile->node_count + 1);
    int32_t nodes = 0;
    bool is_kept = false;
    profile->instructions = profile->nanoseconds = 0;
    for (int32_t i = 0, thread = -1; i < profile->node_count; i++) {
        struct profile_node node = profile->nodes[i];
        if (node.thread != thread)
            is_kept = is_listed(names, profile->threads[node.thread].comm);
        thread = node.thread;
        places[i] = is_kept ? nodes++ : -1;
        if (!is_kept)
            continue;
        node.parent = node.parent < 0 ? -1 : places[node.parent];
        profile->nodes[places[i]] = node;
        profile->instructions += node.instructions;
        profile->nanoseconds += node.nanoseconds;
    }
    profile->node_count = nodes;
    int32_t blocks = 0;
    for (int32_t i = 0; i < profile->block_count; i++) {
        struct profile_block block = profile->blocks[i];
        block.node = places[block.node];
        if (block.node >= 0)
            profile->blocks[blocks++] = block;
    }
    profile->block_count = blocks;
}

struct profile *interval_finish(struct interval *interval, const json_t *filter)
{
    struct profile *profile = profile_merger_finish(g_steal_pointer(&interval->merger));
    interval_free(interval);
    rebalance(profile);
    if (json_object_get(filter, "comms"))
        keep_threads_named(profile, json_object_get(filter, "comms"));
    return profile;
}
