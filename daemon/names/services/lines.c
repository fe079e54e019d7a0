/* Source lines and inlined functions of one image, by libdw. */
#include "daemon/base/library.h"
#include "daemon/image/ranges.h"
#include "daemon/names/services/service.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <string.h>
#include <sys/mman.h>

enum {
    MAX_DEPTH = 256,
    MEMORY_PER_BYTE = 40, /* of DWARF, which may be compressed, and which libdw expands */
};

#define LIBDW_FUNCTIONS(X)                                                                         \
    X(attr)                                                                                        \
    X(attr_integrate)                                                                              \
    X(begin_elf)                                                                                   \
    X(child)                                                                                       \
    X(filesrc)                                                                                     \
    X(formstring)                                                                                  \
    X(formudata)                                                                                   \
    X(get_units)                                                                                   \
    X(getsrc_die)                                                                                  \
    X(getsrcfiles)                                                                                 \
    X(haspc)                                                                                       \
    X(lineno)                                                                                      \
    X(linesrc)                                                                                     \
    X(ranges)                                                                                      \
    X(siblingof)                                                                                   \
    X(tag)

static struct {
#define DECLARE(name) typeof(dwarf_##name) *name;
    LIBDW_FUNCTIONS(DECLARE)
#undef DECLARE
} dw;

/* Some of the code of a compilation unit, or of a function. */
struct extent {
    uint64_t address;
    uint64_t size;
    Dwarf_Die die;
};

static struct {
    char *file;
    size_t size;
    GArray *units;         /* of extents; NULL until the first request */
    GHashTable *functions; /* by unit, an array of the extents of its functions */
} image;

static bool load(GError **error)
{
    const struct library_function functions[] = {
#define ENTRY(name) {"dwarf_" #name, &dw.name},
        LIBDW_FUNCTIONS(ENTRY)
#undef ENTRY
    };
    return library_load("libdw.so.1", functions, G_N_ELEMENTS(functions), error);
}

/*
 * Receives the image's DWARF into a sparse copy of its file. The rest of the copy reads as zeros,
 * so libdw finds no link to another file.
 */
static bool load_debug_info(int fd, uint64_t *allowance)
{
    uint64_t size = 0;
    if (!helper_read(fd, &size, sizeof size))
        return false;
    image.size = *allowance = size;
    image.file = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    for (uint64_t piece[2]; image.file != MAP_FAILED && helper_read(fd, piece, sizeof piece);) {
        if (piece[1] == 0)
            return true;
        *allowance += MEMORY_PER_BYTE * piece[1];
        if (!helper_read(fd, image.file + piece[0], piece[1]))
            break;
    }
    return false;
}

/* Linkers give discarded code the address 0, or 1 in lists that a 0 would end. It is skipped. */
static void add_extents(GArray *extents, Dwarf_Die *die)
{
    Dwarf_Addr base = 0;
    Dwarf_Addr start = 0;
    Dwarf_Addr end = 0;
    for (ptrdiff_t next = 0; (next = dw.ranges(die, next, &base, &start, &end)) > 0;) {
        struct extent extent = {start, end - start, *die};
        if (start > 1 && end > start)
            g_array_append_val(extents, extent);
    }
}

static GArray *list_units(void)
{
    GArray *units = g_array_new(false, false, sizeof(struct extent));
    elf_version(EV_CURRENT);
    Elf *elf = elf_memory(image.file, image.size);
    Dwarf *dwarf = elf ? dw.begin_elf(elf, DWARF_C_READ, NULL) : NULL;
    Dwarf_Die die;
    for (Dwarf_CU *unit = NULL;
         dwarf && dw.get_units(dwarf, unit, &unit, NULL, NULL, &die, NULL) == 0;)
        add_extents(units, &die);
    g_array_sort(units, ranges_compare);
    return units;
}

/* A function can be declared inside a namespace, a type or another function. */
static void list_functions(GArray *functions, Dwarf_Die *parent, unsigned depth)
{
    Dwarf_Die die;
    for (int status = dw.child(parent, &die); status == 0; status = dw.siblingof(&die, &die)) {
        if (dw.tag(&die) == DW_TAG_subprogram)
            add_extents(functions, &die);
        if (depth < MAX_DEPTH)
            list_functions(functions, &die, depth + 1);
    }
}

static const GArray *functions_of(Dwarf_Die *unit)
{
    GArray *functions = g_hash_table_lookup(image.functions, unit->addr);
    if (functions)
        return functions;
    functions = g_array_new(false, false, sizeof(struct extent));
    list_functions(functions, unit, 0);
    g_array_sort(functions, ranges_compare);
    g_hash_table_insert(image.functions, unit->addr, functions);
    return functions;
}

/* Finds the function inlined at the address, directly in the scope or in its blocks. */
static bool find_inlined(Dwarf_Die *scope, uint64_t address, unsigned depth, Dwarf_Die *found)
{
    Dwarf_Die die;
    for (int status = dw.child(scope, &die); status == 0; status = dw.siblingof(&die, &die)) {
        int tag = dw.tag(&die);
        if (tag == DW_TAG_inlined_subroutine && dw.haspc(&die, address) > 0) {
            *found = die;
            return true;
        }
        bool is_block =
            tag == DW_TAG_lexical_block || tag == DW_TAG_try_block || tag == DW_TAG_catch_block;
        if (is_block && depth < MAX_DEPTH && find_inlined(&die, address, depth + 1, found))
            return true;
    }
    return false;
}

static const char *text_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return dw.formstring(dw.attr_integrate(die, name, &attribute));
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number = 0;
    return dw.formudata(dw.attr(die, name, &attribute), &number) == 0 ? number : 0;
}

static void append_frame(GString *reply, Dwarf_Die *unit, Dwarf_Die *function, const char *file,
                         uint64_t line)
{
    static const unsigned names[] = {DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name};
    const char *name = NULL;
    for (size_t i = 0; function && !name && i < G_N_ELEMENTS(names); i++)
        name = text_of(function, names[i]);
    g_string_append(reply, name ? name : "");
    g_string_append_c(reply, '\0');
    const char *directory = file && file[0] != '/' ? text_of(unit, DW_AT_comp_dir) : NULL;
    if (directory && directory[0] &&
        !(g_str_has_prefix(file, directory) && file[strlen(directory)] == '/'))
        g_string_append_printf(reply, "%s%s", directory,
                               g_str_has_suffix(directory, "/") ? "" : "/");
    if (file)
        g_string_append_printf(reply, "%s:%" G_GUINT64_FORMAT, file, line);
    g_string_append_c(reply, '\0');
}

static void describe(Dwarf_Die *unit, uint64_t address, GString *reply)
{
    Dwarf_Die chain[MAX_DEPTH];
    unsigned depth = 0;
    const struct extent *function = ranges_find(functions_of(unit), sizeof *function, address);
    if (function)
        chain[depth++] = function->die;
    while (depth > 0 && depth < MAX_DEPTH &&
           find_inlined(&chain[depth - 1], address, 0, &chain[depth]))
        depth++;

    Dwarf_Line *row = dw.getsrc_die(unit, address);
    int line = 0;
    dw.lineno(row, &line);
    append_frame(reply, unit, depth ? &chain[depth - 1] : NULL, dw.linesrc(row, NULL, NULL),
                 (unsigned)line);
    Dwarf_Files *files = NULL;
    dw.getsrcfiles(unit, &files, NULL);
    for (; depth > 1; depth--) {
        Dwarf_Die *call = &chain[depth - 1];
        append_frame(reply, unit, &chain[depth - 2],
                     dw.filesrc(files, number_of(call, DW_AT_call_file), NULL, NULL),
                     number_of(call, DW_AT_call_line));
    }
}

static void describe_nth(const GString *request, size_t index, GString *frames)
{
    uint64_t address = 0;
    memcpy(&address, request->str + index * sizeof address, sizeof address);
    const struct extent *unit = ranges_find(image.units, sizeof *unit, address);
    if (unit)
        describe((Dwarf_Die *)&unit->die, address, frames);
}

static void free_frames(void *frames)
{
    g_string_free(frames, true);
}

static void group(const GString *request, GString *reply)
{
    g_autoptr(GHashTable) firsts = g_hash_table_new_full(
        (GHashFunc)g_string_hash, (GEqualFunc)g_string_equal, free_frames, NULL);
    for (size_t i = 0; i < request->len / sizeof(uint64_t); i++) {
        GString *frames = g_string_new(NULL);
        describe_nth(request, i, frames);
        size_t first = GPOINTER_TO_SIZE(g_hash_table_lookup(firsts, frames)) ?: i + 1;
        g_hash_table_insert(firsts, frames, GSIZE_TO_POINTER(first));
        g_string_append_c(reply, (char)first);
    }
}

static void answer(const GString *request, GString *reply)
{
    if (!image.units) {
        image.units = list_units();
        image.functions = g_hash_table_new(NULL, NULL);
    }
    if (request->len == sizeof(uint64_t))
        describe_nth(request, 0, reply);
    else
        group(request, reply);
}

const struct service_type lines_service = {load, load_debug_info, answer, .milliseconds = 2000};
