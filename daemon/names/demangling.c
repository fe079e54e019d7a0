#include "daemon/names/demangling.h"

#include "daemon/base/lock.h"
#include "daemon/names/services/service.h"

#include <string.h>

enum {
    MAX_FAILURES = 3, /* after which an image keeps its mangled names */
    /*
     * An image's demangled names may take SPARE_BYTES, plus a multiple of the size of its own
     * names.
     */
    SPARE_BYTES = 64 << 10,
    BYTES_PER_BYTE = 16,
    /* The size of the cache of replies. When it is full, it is emptied. */
    RECENT_BYTES = 16 << 20,
    ENTRY_OVERHEAD = 64,
};

static bool looks_mangled(const char *name)
{
    return name[0] == '_' && (name[1] == 'Z' || name[1] == 'R');
}

static struct mutex lock = MUTEX_OF(LOCK_DEMANGLER);
static struct helper helper = {.service = SERVICE_DEMANGLE};
static GHashTable *recent; /* replies by request */
static size_t recent_bytes;

static void remember(const char *request, const char *reply)
{
    if (recent_bytes > RECENT_BYTES) {
        g_hash_table_remove_all(recent);
        recent_bytes = 0;
    }
    recent_bytes += strlen(request) + strlen(reply) + ENTRY_OVERHEAD;
    g_hash_table_insert(recent, g_strdup(request), g_strdup(reply));
}

static char *demangle(struct kept_names *kept, const char *name, enum demangle_form form)
{
    if (!looks_mangled(name) || kept->demangling_failures >= MAX_FAILURES)
        return NULL;
    g_autofree char *request = g_strdup_printf("%c%s", form, name);
    WITH_MUTEX(&lock);
    if (!recent)
        recent = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    const char *known = g_hash_table_lookup(recent, request);
    if (known)
        return *known ? g_strdup(known) : NULL;
    g_autoptr(GString) reply = g_string_new(NULL);
    enum helper_result result = helper_ask(&helper, NULL, NULL, request, strlen(request), reply);
    if (result == HELPER_FAILED)
        kept->demangling_failures++;
    if (result != HELPER_UNAVAILABLE)
        remember(request, result == HELPER_ANSWERED ? reply->str : "");
    return result == HELPER_ANSWERED && reply->len > 0 ? g_strdup(reply->str) : NULL;
}

char *demangling_of_text(struct image *image, const char *name)
{
    return demangle(image->kept, name, DEMANGLE_AS_PERF);
}

char *demangling_with_parameters(struct image *image, const char *name)
{
    return demangle(image->kept, name, DEMANGLE_WITH_PARAMETERS);
}

/* NULL if the image's demangled names take too much memory. */
static const struct name *keep(struct kept_names *kept, const char *text)
{
    g_autoptr(GStringChunk) scratch = g_string_chunk_new(64);
    struct name made = name_make(scratch, text);
    size_t text_size = made.text == made.json ? 0 : strlen(made.text) + 1;
    size_t size = sizeof made + made.json_length + 1 + text_size;
    if (kept->demangled_size + size > SPARE_BYTES + BYTES_PER_BYTE * kept->mangled_size)
        return NULL;
    kept->demangled_size += size;
    return kept_names_add_name(kept, made);
}

const struct name *demangling_of_symbol(const struct symbol *symbol)
{
    if (!looks_mangled(symbol->name.text)) {
        ((struct symbol *)symbol)->demangled = &symbol->name;
        return &symbol->name;
    }
    g_autofree char *text = demangle(symbol->keeper, symbol->name.text, DEMANGLE_AS_PERF);
    WITH_MUTEX(&symbol->keeper->lock);
    if (!symbol->demangled) {
        const struct name *name = text ? keep(symbol->keeper, text) : NULL;
        ((struct symbol *)symbol)->demangled = name ? name : &symbol->name;
    }
    return atomic_load(&((struct symbol *)symbol)->demangled);
}
