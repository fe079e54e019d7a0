/* AddImage and RenewImage. All of them but finding the capture is a worker's. */
#include "daemon/base/fault.h"
#include "daemon/image/elf_file.h"
#include "daemon/image/functions.h"
#include "daemon/image/registry.h"
#include "daemon/image/symbols.h"
#include "daemon/server/methods/types.h"

/* What the call says that the image is made of. */
struct upload {
    const char *path;
    const char *build_id; /* or NULL */
    bool is_raw;
    bool has_bytes;
    bool has_debug;
    struct blob bytes;
    struct blob debug;
    struct candidates *symbols;
};

/* Without code, the last symbol has nowhere to end but the end of all addresses. */
static void read_symbols(struct fields *fields, struct candidates *symbols)
{
    struct fields list = fields_array(fields, "symbols", OPTIONAL);
    while (fields_next(&list)) {
        struct fields object = fields_object(&list, NULL, REQUIRED);
        struct candidate symbol = {.name = fields_string(&object, "name", REQUIRED, SIZE_MAX)};
        int64_t offset = fields_number(&object, "offset", REQUIRED, INT64_MAX);
        int64_t size = fields_number(&object, "size", OPTIONAL, INT64_MAX);
        symbol.offset = symbol.address = (uint64_t)offset;
        symbol.size = (uint64_t)MAX(size, 0);
        symbol.room = UINT64_MAX - symbol.offset;
        if (!fields_finish(&object) || !symbol.name[0])
            continue;
        symbol.rank = image_anchor_named(symbol.name) == ANCHOR_NONE;
        if (!candidates_add(symbols, symbol, ""))
            return;
    }
}

static void confine_symbols(GArray *symbols, uint64_t size)
{
    guint kept = 0;
    for (guint i = 0; i < symbols->len; i++) {
        struct candidate symbol = g_array_index(symbols, struct candidate, i);
        symbol.room = size - symbol.offset;
        if (symbol.offset < size)
            g_array_index(symbols, struct candidate, kept++) = symbol;
    }
    g_array_set_size(symbols, kept);
}

/* Memory is a kernel's text if it has one of the kernel's anchors. */
static void find_anchor(const GArray *symbols, struct kernel_memory *memory)
{
    for (guint i = 0; i < symbols->len && memory->anchor == ANCHOR_NONE; i++) {
        const struct candidate *symbol = &g_array_index(symbols, struct candidate, i);
        memory->anchor = image_anchor_named(symbol->name);
        memory->anchor_offset = symbol->offset;
    }
}

static struct image *load_raw(const struct upload *upload, struct reservation *reservation,
                              GError **error)
{
    if (upload->bytes.size > IMAGE_MAX_CODE) {
        g_set_error(error, FAULT, FAULT_LIMIT_EXCEEDED, "raw memory may be 2 GiB at most");
        return NULL;
    }
    size_t size = 0;
    reservation_add(reservation, upload->bytes.size);
    uint8_t *bytes =
        reservation_check(reservation, error) ? blob_read(&upload->bytes, &size, error) : NULL;
    if (!bytes)
        return NULL;
    struct kernel_memory memory = {.bytes = bytes, .size = size};
    find_anchor(upload->symbols->list, &memory);
    if (memory.anchor != ANCHOR_NONE && upload->has_debug) {
        struct image *kernel = elf_file_load_kernel(&upload->debug, &memory, reservation, error);
        g_free(bytes);
        return kernel;
    }
    struct image *image = image_new_raw(bytes, size);
    if (size > 0)
        confine_symbols(upload->symbols->list, size);
    g_autoptr(GArray) names = g_array_copy(upload->symbols->list); /* aliases too */
    symbols_settle(image, upload->symbols);
    functions_settle(image, NULL);
    if (memory.anchor != ANCHOR_NONE)
        kernel_describe_memory(names, image, reservation);
    if ((upload->has_debug &&
         !elf_file_describe_module(&upload->debug, image, reservation, error)) ||
        !reservation_check(reservation, error))
        g_clear_pointer(&image, image_free);
    return image;
}

/* Returns a reference from the registry. */
static struct image *obtain(struct machine *machine, const struct upload *upload, const char *key,
                            struct reservation *reservation, GError **error)
{
    if (!upload->has_bytes) {
        struct image *image = registry_recall(reservation->budget, key);
        if (!image)
            g_set_error(error, FAULT, FAULT_NO_SUCH_IMAGE, "you have no image with that key");
        return image;
    }
    const struct blob *debug = upload->has_debug ? &upload->debug : NULL;
    struct image *image = upload->is_raw ? load_raw(upload, reservation, error)
                                         : elf_file_load(&upload->bytes, debug, reservation, error);
    reservation_clear(reservation);
    if (!image)
        return NULL;
    machine_continue_names(machine, upload->path, upload->build_id, image);
    image = registry_share(image, reservation->budget, error);
    if (image && key)
        registry_remember(image, reservation->budget, key);
    return image;
}

static bool add_image(struct call *call, GError **error)
{
    static const char *const formats[] = {"elf", "raw", NULL};
    struct machine *machine = capture_machine(call->user_data);
    g_auto(Reservation) reservation = {.budget = machine_budget(machine)};
    g_auto(Candidates) symbols = candidates_new(&reservation);
    struct fields fields = fields_of_feed(call, error);
    const char *path = fields_string(&fields, "path", REQUIRED, MAX_PATH_SIZE);
    const char *key = fields_string(&fields, "key", OPTIONAL, MAX_PATH_SIZE);
    g_autofree char *build_id = read_build_id(&fields);
    struct upload upload = {path, build_id, .symbols = &symbols};
    upload.is_raw = fields_choice(&fields, "format", OPTIONAL, formats);
    upload.has_bytes = read_bytes(call, &fields, "bytes", key ? OPTIONAL : REQUIRED, &upload.bytes);
    upload.has_debug = read_bytes(call, &fields, "debug", OPTIONAL, &upload.debug);
    if (upload.has_debug &&
        (!upload.has_bytes || (upload.is_raw && !fields_has(&fields, "symbols"))))
        fields_refuse(&fields, "debug",
                      "goes with the bytes of an ELF file, or with raw bytes and their symbols");
    if (fields_has(&fields, "symbols") && (!upload.is_raw || !upload.has_bytes))
        fields_refuse(&fields, "symbols", "go with raw bytes");
    read_symbols(&fields, &symbols);
    if (!fields_finish(&fields))
        return false;
    struct image *image = obtain(machine, &upload, key, &reservation, error);
    return image && machine_add_image(machine, path, build_id, image, error);
}

bool method_add_image(struct capture_list *captures, struct call *call, struct fields *fields)
{
    return feed_on_worker(captures, call, fields, add_image);
}

static bool renew_image(struct call *call, GError **error)
{
    struct fields fields = fields_of_feed(call, error);
    const char *path = fields_string(&fields, "path", REQUIRED, MAX_PATH_SIZE);
    g_autofree char *build_id = read_build_id(&fields);
    if (!fields_finish(&fields))
        return false;
    return machine_renew_image(capture_machine(call->user_data), path, build_id) ||
           FAIL(error, FAULT_NO_SUCH_IMAGE, "the capture has no image by that name");
}

bool method_renew_image(struct capture_list *captures, struct call *call, struct fields *fields)
{
    /* An agent asks often, and must not wait behind decoding. */
    const struct capture_entry *entry = read_fed_capture(captures, call, fields);
    if (!entry)
        return false;
    call->user_data = entry->capture;
    call_on_short_worker(call, renew_image, call_conclude);
    return true;
}
