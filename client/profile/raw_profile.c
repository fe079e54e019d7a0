#include "client/profile/raw_profile.h"

struct raw_reader {
    struct raw_profile *profile;
    GString *scratch;
    bool leaves_columns;
    bool has_failed;
};

/* Consumes one element of a list, and fills in the item. */
typedef void (*item_reader)(struct raw_reader *reader, struct scanner *scanner, void *item);

static void *keep(struct raw_reader *reader, void *memory)
{
    if (memory)
        g_ptr_array_add(reader->profile->allocations, memory);
    return memory;
}

static const char *text_of(struct raw_reader *reader, struct json_span value)
{
    if (value.length == 0 || value.at[0] != '"')
        return NULL;
    if (json_span_string(value, reader->scratch))
        return g_string_chunk_insert(reader->profile->strings, reader->scratch->str);
    reader->has_failed = true;
    return NULL;
}

static uint64_t address_of(struct json_span value)
{
    return json_span_hex(value, PROFILE_NO_ADDRESS);
}

static void *take_list(struct raw_reader *reader, struct scanner *scanner, item_reader read,
                       size_t item_size, size_t *count)
{
    char *items = NULL;
    size_t capacity = 0;
    for (*count = 0; scanner_next_element(scanner); ++*count) {
        if (*count == capacity) {
            capacity = MAX(2 * capacity, 1);
            items = g_realloc_n(items, capacity, item_size);
        }
        read(reader, scanner, items + *count * item_size);
    }
    return keep(reader, items);
}

static void *list_of(struct raw_reader *reader, struct json_span value, item_reader read,
                     size_t item_size, size_t *count)
{
    struct scanner scanner = scanner_of(value);
    void *items = take_list(reader, &scanner, read, item_size, count);
    reader->has_failed |= value.length > 0 && !scanner_is_done(&scanner);
    return items;
}

static void read_segment(struct raw_reader *reader G_GNUC_UNUSED, struct scanner *scanner,
                         void *item)
{
    enum {
        OFFSET,
        SIZE,
        ADDRESS,
        COUNT
    };
    static const struct json_span keys[] = {JSON_KEY("offset"), JSON_KEY("size"),
                                            JSON_KEY("address")};
    struct json_span values[COUNT];
    scanner_take_members(scanner, keys, COUNT, values);
    *(struct profile_segment *)item = (struct profile_segment){
        address_of(values[OFFSET]), address_of(values[SIZE]), address_of(values[ADDRESS])};
}

static void read_image(struct raw_reader *reader, struct scanner *scanner, void *item)
{
    enum {
        PATH,
        BUILD_ID,
        KERNEL,
        SEGMENTS,
        COUNT
    };
    static const struct json_span keys[] = {JSON_KEY("path"), JSON_KEY("build_id"),
                                            JSON_KEY("kernel"), JSON_KEY("segments")};
    struct json_span values[COUNT];
    scanner_take_members(scanner, keys, COUNT, values);
    struct profile_image *image = item;
    image->path = text_of(reader, values[PATH]);
    image->build_id = text_of(reader, values[BUILD_ID]);
    image->kernel = json_span_equals(values[KERNEL], "true");
    image->segments = list_of(reader, values[SEGMENTS], read_segment, sizeof *image->segments,
                              &image->segment_count);
}

static void read_alias(struct raw_reader *reader, struct scanner *scanner, void *item)
{
    *(const char **)item = text_of(reader, scanner_take(scanner)) ?: "";
}

static void read_names(struct raw_reader *reader, struct scanner *scanner, void *item)
{
    enum {
        SIGNATURE,
        ALIASES,
        COUNT
    };
    static const struct json_span keys[] = {JSON_KEY("signature"), JSON_KEY("aliases")};
    struct json_span values[COUNT];
    scanner_take_members(scanner, keys, COUNT, values);
    struct profile_names *names = item;
    names->signature = text_of(reader, values[SIGNATURE]);
    names->aliases =
        list_of(reader, values[ALIASES], read_alias, sizeof *names->aliases, &names->alias_count);
}

static void read_inlined(struct raw_reader *reader, struct scanner *scanner, void *item)
{
    enum {
        SYM,
        SRCLINE,
        NAMES,
        COUNT
    };
    static const struct json_span keys[] = {JSON_KEY("sym"), JSON_KEY("srcline"),
                                            JSON_KEY("names")};
    struct json_span values[COUNT];
    scanner_take_members(scanner, keys, COUNT, values);
    *(struct raw_inlined *)item =
        (struct raw_inlined){text_of(reader, values[SYM]), text_of(reader, values[SRCLINE]),
                             json_span_integer(values[NAMES], -1)};
}

static void read_location(struct raw_reader *reader, struct scanner *scanner, void *item)
{
    enum {
        IMAGE,
        ADDRESS,
        SYM,
        START,
        NAMES,
        SRCLINE,
        INLINED,
        COUNT
    };
    static const struct json_span keys[] = {
        JSON_KEY("image"), JSON_KEY("address"), JSON_KEY("sym"),    JSON_KEY("start"),
        JSON_KEY("names"), JSON_KEY("srcline"), JSON_KEY("inlined")};
    struct json_span values[COUNT];
    scanner_take_members(scanner, keys, COUNT, values);
    struct raw_location *location = item;
    *location = (struct raw_location){
        .image = json_span_integer(values[IMAGE], -1),
        .address = address_of(values[ADDRESS]),
        .start = address_of(values[START]),
        .sym = text_of(reader, values[SYM]),
        .srcline = text_of(reader, values[SRCLINE]),
        .names = json_span_integer(values[NAMES], -1),
    };
    location->inlined = list_of(reader, values[INLINED], read_inlined, sizeof *location->inlined,
                                &location->inlined_count);
}

static int64_t *integers_of(struct json_span text, size_t *count)
{
    return text.at[0] == '[' || text.at[0] == '"' ? json_span_integers(text, count) : NULL;
}

static struct raw_column column_of(struct raw_reader *reader, struct json_span text)
{
    if (text.length == 0 || json_span_equals(text, "null"))
        return (struct raw_column){0};
    if (reader->leaves_columns)
        return (struct raw_column){.unread = text};
    struct raw_column column = {0};
    column.values = keep(reader, integers_of(text, &column.count));
    reader->has_failed |= !column.values;
    return column;
}

static void read_tree(struct raw_reader *reader, struct scanner *scanner, void *item)
{
    enum {
        PID = COLUMN_COUNT,
        TID,
        COMM,
        SERVICE,
        CPU,
        COUNT
    };
    static const struct json_span keys[] = {
        [COLUMN_PARENTS] = JSON_KEY("parents"),
        [COLUMN_FUNCTIONS] = JSON_KEY("functions"),
        [COLUMN_SITES] = JSON_KEY("sites"),
        [COLUMN_CALLS] = JSON_KEY("calls"),
        [COLUMN_INSTRUCTIONS] = JSON_KEY("instructions"),
        [COLUMN_UNROOTED] = JSON_KEY("unrooted"),
        [COLUMN_BLOCK_NODES] = JSON_KEY("block_nodes"),
        [COLUMN_BLOCK_LOCATIONS] = JSON_KEY("block_locations"),
        [COLUMN_BLOCK_INSTRUCTIONS] = JSON_KEY("block_instructions"),
        [COLUMN_NANOSECONDS] = JSON_KEY("nanoseconds"),
        [COLUMN_HIDDEN_PARENTS] = JSON_KEY("hidden_parents"),
        [COLUMN_HIDDEN_NODES] = JSON_KEY("hidden_nodes"),
        [COLUMN_HIDDEN_INSTRUCTIONS] = JSON_KEY("hidden_instructions"),
        [COLUMN_HIDDEN_NANOSECONDS] = JSON_KEY("hidden_nanoseconds"),
        [PID] = JSON_KEY("pid"),
        [TID] = JSON_KEY("tid"),
        [COMM] = JSON_KEY("comm"),
        [SERVICE] = JSON_KEY("service"),
        [CPU] = JSON_KEY("cpu"),
    };
    struct json_span values[COUNT + 1] = {0};
    for (struct json_member member = {0}; scanner_next_member(scanner, keys, COUNT, &member);)
        values[member.index] =
            member.index < COLUMN_COUNT ? scanner_take_integers(scanner) : scanner_take(scanner);
    struct raw_tree *tree = item;
    *tree = (struct raw_tree){
        .pid = json_span_integer(values[PID], -1),
        .tid = json_span_integer(values[TID], -1),
        .cpu = json_span_integer(values[CPU], -1),
        .comm = text_of(reader, values[COMM]),
        .service = text_of(reader, values[SERVICE]),
    };
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        tree->columns[i] = column_of(reader, values[i]);
}

bool raw_columns_read(struct raw_columns *columns, const struct raw_tree *tree)
{
    *columns = (struct raw_columns){0};
    for (size_t i = 0; i < COLUMN_COUNT; i++) {
        struct raw_column *column = &columns->list[i];
        *column = tree->columns[i];
        if (column->unread.length == 0)
            continue;
        column->values = columns->owned[i] = integers_of(column->unread, &column->count);
        if (!column->values)
            return false;
    }
    return true;
}

void raw_columns_clear(struct raw_columns *columns)
{
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        g_free(columns->owned[i]);
}

static void read_range(struct raw_reader *reader G_GNUC_UNUSED, struct scanner *scanner, void *item)
{
    enum {
        FIRST,
        LAST,
        INSTRUCTIONS,
        EXECUTIONS,
        TAKEN,
        LANDING_PAD,
        COUNT
    };
    static const struct json_span keys[] = {JSON_KEY("first"),        JSON_KEY("last"),
                                            JSON_KEY("instructions"), JSON_KEY("count"),
                                            JSON_KEY("taken"),        JSON_KEY("landing_pad")};
    struct json_span values[COUNT];
    scanner_take_members(scanner, keys, COUNT, values);
    *(struct raw_range *)item = (struct raw_range){
        .first = address_of(values[FIRST]),
        .last = address_of(values[LAST]),
        .instructions = json_span_integer(values[INSTRUCTIONS], 0),
        .count = json_span_integer(values[EXECUTIONS], 0),
        .taken = json_span_integer(values[TAKEN], 0),
        .is_landing_pad = json_span_equals(values[LANDING_PAD], "true"),
    };
}

static void read_branch(struct raw_reader *reader G_GNUC_UNUSED, struct scanner *scanner,
                        void *item)
{
    enum {
        FROM,
        TO,
        EXECUTIONS,
        KIND,
        COUNT
    };
    static const struct json_span keys[] = {JSON_KEY("from"), JSON_KEY("to"), JSON_KEY("count"),
                                            JSON_KEY("kind")};
    struct json_span values[COUNT];
    scanner_take_members(scanner, keys, COUNT, values);
    *(struct raw_branch *)item = (struct raw_branch){
        .from = address_of(values[FROM]),
        .to = address_of(values[TO]),
        .count = json_span_integer(values[EXECUTIONS], 0),
        .is_call = json_span_equals(values[KIND], "\"call\""),
        .is_return = json_span_equals(values[KIND], "\"return\""),
    };
}

static void read_edges(struct raw_reader *reader, struct scanner *scanner, void *item)
{
    enum {
        IMAGE,
        RANGES,
        BRANCHES,
        COUNT
    };
    static const struct json_span keys[] = {JSON_KEY("image"), JSON_KEY("ranges"),
                                            JSON_KEY("branches")};
    struct json_span values[COUNT];
    scanner_take_members(scanner, keys, COUNT, values);
    struct raw_edges *edges = item;
    edges->image = json_span_integer(values[IMAGE], -1);
    edges->ranges =
        list_of(reader, values[RANGES], read_range, sizeof *edges->ranges, &edges->range_count);
    edges->branches = list_of(reader, values[BRANCHES], read_branch, sizeof *edges->branches,
                              &edges->branch_count);
}

static void take_labels(struct raw_reader *reader, struct scanner *scanner)
{
    GArray *labels = g_array_new(false, false, sizeof(struct raw_label));
    for (struct json_member member = {0}; scanner_next_member(scanner, NULL, 0, &member);) {
        struct raw_label label = {.key = text_of(reader, member.key) ?: ""};
        label.value = text_of(reader, scanner_take(scanner)) ?: "";
        g_array_append_val(labels, label);
    }
    reader->profile->label_count = labels->len;
    reader->profile->labels = keep(reader, g_array_free(labels, false));
}

static void take_members(struct raw_reader *reader, struct scanner *scanner)
{
    enum {
        CAPTURE,
        ID,
        LABELS,
        IMAGES,
        LOCATIONS,
        NAMES,
        THREADS,
        EDGES,
        TIMED,
        COUNT
    };
    static const struct json_span keys[] = {
        JSON_KEY("capture"), JSON_KEY("id"),        JSON_KEY("labels"),
        JSON_KEY("images"),  JSON_KEY("locations"), JSON_KEY("names"),
        JSON_KEY("threads"), JSON_KEY("edges"),     JSON_KEY("timed")};
    struct raw_profile *profile = reader->profile;
    for (struct json_member member = {0}; scanner_next_member(scanner, keys, COUNT, &member);) {
        switch (member.index) {
        case CAPTURE:
            profile->capture = text_of(reader, scanner_take(scanner));
            break;
        case ID:
            profile->id = json_span_integer(scanner_take(scanner), -1);
            break;
        case LABELS:
            take_labels(reader, scanner);
            break;
        case IMAGES:
            profile->images = take_list(reader, scanner, read_image, sizeof *profile->images,
                                        &profile->image_count);
            break;
        case LOCATIONS:
            profile->locations = take_list(reader, scanner, read_location,
                                           sizeof *profile->locations, &profile->location_count);
            break;
        case NAMES:
            profile->names = take_list(reader, scanner, read_names, sizeof *profile->names,
                                       &profile->names_count);
            break;
        case THREADS:
            profile->trees =
                take_list(reader, scanner, read_tree, sizeof *profile->trees, &profile->tree_count);
            break;
        case EDGES:
            profile->edges = take_list(reader, scanner, read_edges, sizeof *profile->edges,
                                       &profile->edges_count);
            break;
        case TIMED:
            profile->is_timed = scanner_is_at(scanner, "true");
            profile->is_untimed = json_span_equals(scanner_take(scanner), "false");
            break;
        default:
            scanner_take(scanner);
        }
    }
}

/* Consumes the Profile at which the scanner stands. If that is malformed, the scanner fails. */
static struct raw_profile *take_profile(struct scanner *scanner, bool leaves_columns)
{
    struct raw_profile *profile = g_new(struct raw_profile, 1);
    *profile = (struct raw_profile){
        .id = -1,
        .strings = g_string_chunk_new(1 << 12),
        .allocations = g_ptr_array_new_with_free_func(g_free),
    };
    g_autoptr(GString) scratch = g_string_new(NULL);
    struct raw_reader reader = {profile, scratch, leaves_columns, false};
    take_members(&reader, scanner);
    if (reader.has_failed)
        scanner_fail(scanner);
    return profile;
}

struct raw_profile *raw_profile_new(struct json_span text)
{
    struct scanner scanner = scanner_of(text);
    g_autoptr(RawProfile) profile = take_profile(&scanner, false);
    return scanner_is_done(&scanner) ? g_steal_pointer(&profile) : NULL;
}

void raw_profile_free(struct raw_profile *profile)
{
    if (!profile)
        return;
    g_string_chunk_free(profile->strings);
    g_ptr_array_unref(profile->allocations);
    g_free(profile);
}

void raw_profile_drop_column(struct raw_profile *profile, enum raw_column_name name)
{
    for (size_t i = 0; i < profile->tree_count; i++)
        profile->trees[i].columns[name] = (struct raw_column){0};
}

struct profile_reply {
    bool leaves_columns;
    GPtrArray *profiles;
};

static void read_reply(struct scanner *scanner, void *user_data)
{
    enum {
        PROFILES,
        PROFILE,
        COUNT
    };
    static const struct json_span keys[] = {JSON_KEY("profiles"), JSON_KEY("profile")};
    struct profile_reply *reply = user_data;
    for (struct json_member member = {0}; scanner_next_member(scanner, keys, COUNT, &member);) {
        if (member.index == PROFILES) {
            while (scanner_next_element(scanner))
                g_ptr_array_add(reply->profiles, take_profile(scanner, reply->leaves_columns));
        } else if (member.index == PROFILE) {
            g_ptr_array_add(reply->profiles, take_profile(scanner, reply->leaves_columns));

        } else {
            scanner_take(scanner);
        }
    }
}

static void free_element(void *profile)
{
    raw_profile_free(profile);
}

static GPtrArray *read_profiles(const struct reply *reply, struct profile_reply found,
                                GError **error)
{
    g_autoptr(GPtrArray) profiles = found.profiles = g_ptr_array_new_with_free_func(free_element);
    if (!reply_scan(reply, read_reply, &found, error))
        return NULL;

    return g_steal_pointer(&profiles);
}

GPtrArray *raw_profiles_from_reply(const struct reply *reply, GError **error)
{
    return read_profiles(reply, (struct profile_reply){0}, error);
}

GPtrArray *raw_profiles_within_reply(const struct reply *reply, GError **error)
{
    return read_profiles(reply, (struct profile_reply){.leaves_columns = true}, error);
}
