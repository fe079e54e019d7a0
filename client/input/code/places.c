#include "client/input/code/places.h"

#include <string.h>
#include <sys/stat.h>

#include "client/input/code/process.h"

#define DEBUG_DIRECTORY "/usr/lib/debug"
#define DELETED " (deleted)"

struct place_search {
    const struct input_options *options;
    const struct traced_machine *machine;
    const struct wanted_image *image;
    GPtrArray *places;
    /* Directories that stand for the traced machine's root. */
    const char *roots[3];
    char *process_root;
};

static void G_GNUC_PRINTF(2, 3) add(GPtrArray *places, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *place = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (g_ptr_array_find_with_equal_func(places, place, g_str_equal, NULL))
        g_free(place);
    else
        g_ptr_array_add(places, place);
}

static bool has_inode(const char *root, const char *path, uint64_t inode)
{
    g_autofree char *place = g_strconcat(root, path, NULL);
    struct stat status;
    return stat(place, &status) == 0 && status.st_ino == inode;
}

static void add_root(struct place_search *search, const char *root)
{
    const struct wanted_image *image = search->image;
    if (image->inode == 0 || has_inode(root, image->path, image->inode))
        search->roots[search->roots[0] ? 1 : 0] = root;
}

/*
 * The recording's pid may be from another machine, so /proc/PID/root is used only if a build ID or
 * an inode can confirm the file. The inode also stops this machine's files from being mistaken for
 * those of a container that has gone.
 */
static struct place_search begin(const struct input_options *options,
                                 const struct traced_machine *machine,
                                 const struct wanted_image *image)
{
    struct place_search search = {options, machine, image, g_ptr_array_new_with_free_func(g_free),
                                  {NULL},  NULL};
    if (!options->symfs && image->kind == IMAGE_PROGRAM && image->pid > 0 &&
        (image->build_id || image->inode != 0)) {
        search.process_root = process_path(image->pid, "");
        add_root(&search, search.process_root);
    }
    add_root(&search, options->symfs ? options->symfs : "");
    return search;
}

static GPtrArray *end(struct place_search *search)
{
    g_free(search->process_root);
    return search->places;
}

/* simpleperf, and perf before 5.10, fill a short ID with zeros. The caller frees the result. */
static char *padded_build_id(const struct wanted_image *image)
{
    int missing = MAX(RECORDED_BUILD_ID_DIGITS - (int)strlen(image->build_id), 0);
    return g_strdup_printf("%s%.*d", image->build_id, missing, 0);
}

/* An entry of perf's cache is a directory or, in old caches, the file itself. */
static void add_cached(struct place_search *search, const char *member)
{
    g_autofree char *padded = padded_build_id(search->image);
    const char *ids[] = {search->image->build_id, padded};
    const char *symfs = search->options->symfs;
    g_autofree char *in_symfs = symfs ? g_build_filename(symfs, ".debug", NULL) : NULL;
    const char *caches[] = {search->options->buildid_dir, in_symfs, symfs};
    for (size_t i = 0; i < G_N_ELEMENTS(caches); i++) {
        for (size_t j = 0; caches[i] && j < G_N_ELEMENTS(ids); j++) {
            add(search->places, "%s/.build-id/%.2s/%s/%s", caches[i], ids[j], ids[j] + 2, member);
            add(search->places, "%s/.build-id/%.2s/%s", caches[i], ids[j], ids[j] + 2);
        }
    }
}

static void add_by_build_id(struct place_search *search, const char *directory, const char *suffix)
{
    const char *id = search->image->build_id;
    for (const char *const *root = search->roots; *root; root++)
        add(search->places, "%s%s/.build-id/%.2s/%s%s", *root, directory, id, id + 2, suffix);
    add(search->places, "%s/.build-id/%.2s/%s%s", directory, id, id + 2, suffix);
}

static void add_kernels(struct place_search *search)
{
    static const char *const patterns[][2] = {
        {DEBUG_DIRECTORY "/boot/vmlinux-", ""},
        {DEBUG_DIRECTORY "/lib/modules/", "/vmlinux"},
        {"/boot/vmlinux-", ""},
        {"/lib/modules/", "/build/vmlinux"},
    };
    const char *symfs = search->options->symfs;
    const char *release = search->machine->kernel_release;
    if (symfs)
        add(search->places, "%s/vmlinux", symfs);
    if (!release || (!symfs && !search->image->build_id))
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++)
        add(search->places, "%s%s%s%s", search->roots[0], patterns[i][0], release, patterns[i][1]);
}

/* A copy of the tree may have its modules compressed in another way, or not at all. */
static void add_modules(struct place_search *search)
{
    static const char *const suffixes[] = {"", ".xz", ".zst", ".gz"};
    const char *path = search->image->path;
    const char *extension = g_strrstr(path, ".ko");
    for (size_t i = 0; extension && search->roots[0] && i < G_N_ELEMENTS(suffixes); i++)
        add(search->places, "%s%.*s.ko%s", search->roots[0], (int)(extension - path), path,
            suffixes[i]);
}

/* These paths are guesses, which are safe only because the build ID will be checked. */
static void add_by_name(struct place_search *search)
{
    const struct wanted_image *image = search->image;
    const char *symfs = search->options->symfs;
    g_autofree char *path = g_strdup(image->path);
    if (g_str_has_suffix(path, DELETED))
        path[strlen(path) - strlen(DELETED)] = '\0';
    for (const char *const *root = search->roots; *root; root++)
        add(search->places, "%s%s", *root, path);
    if (!symfs)
        return;
    add(search->places, "%s%s", symfs, strrchr(path, '/'));
    g_autofree char *padded = padded_build_id(image); /* as in simpleperf's binary_cache */
    add(search->places, "%s/%s%s", symfs, padded, strrchr(path, '/'));
}

/* A running process still has a file that was deleted or replaced, as by an upgrade. */
static void add_mapped_file(struct place_search *search)
{
    const struct wanted_image *image = search->image;
    g_autofree char *place = process_mapped_file(image->pid, image->address, image->length);
    if (image->build_id || has_inode("", place, image->inode))
        add(search->places, "%s", place);
}

static void add_by_path(struct place_search *search)
{
    const struct wanted_image *image = search->image;
    const char *symfs = search->options->symfs;
    if (image->kind == IMAGE_GUEST_KERNEL)
        return;
    if (image->kind == IMAGE_KERNEL) {
        add_kernels(search);
        return;
    }
    if (image->path[0] != '/') { /* such as "[vdso]" */
        if (symfs)
            add(search->places, "%s/%s", symfs, image->path);
        return;
    }
    for (const char *const *root = search->roots; *root; root++)
        add(search->places, "%s%s", *root, image->path);
    if (image->kind == IMAGE_MODULE)
        add_modules(search);
    if (image->build_id)
        add_by_name(search);
    if (search->process_root)
        add_mapped_file(search);
}

static const char *named_by_option(const struct input_options *options, enum image_kind kind)
{
    if (kind == IMAGE_GUEST_KERNEL)
        return options->guest_vmlinux;
    return kind == IMAGE_KERNEL ? options->vmlinux : NULL;
}

GPtrArray *places_of_image(const struct input_options *options,
                           const struct traced_machine *machine, const struct wanted_image *image)
{
    struct place_search search = begin(options, machine, image);
    const char *named = named_by_option(options, image->kind);
    if (named)
        add(search.places, "%s", named);
    if (image->build_id) {
        add_cached(&search, image->kind == IMAGE_VDSO ? "vdso" : "elf");
        add_by_build_id(&search, DEBUG_DIRECTORY, "");
        add_by_build_id(&search, "/usr/lib", "");
    }
    add_by_path(&search);
    /* A kernel's debug file has the code too, unlike a program's. */
    if (image->build_id && image->kind != IMAGE_PROGRAM)
        add_by_build_id(&search, DEBUG_DIRECTORY, ".debug");
    return end(&search);
}

bool places_is_from_package(const char *place)
{
    return strstr(place, DEBUG_DIRECTORY "/.build-id/") || strstr(place, "/usr/lib/.build-id/");
}

static void add_linked(struct place_search *search, const char *link, const char *found)
{
    g_autofree char *beside = g_path_get_dirname(found);
    g_autofree char *directory = g_path_get_dirname(search->image->path);
    add(search->places, "%s/%s", beside, link);
    add(search->places, "%s/.debug/%s", beside, link);
    for (const char *const *root = search->roots; *directory == '/' && *root; root++) {
        add(search->places, "%s%s/%s", *root, directory, link);
        add(search->places, "%s%s/.debug/%s", *root, directory, link);
        add(search->places, "%s" DEBUG_DIRECTORY "%s/%s", *root, directory, link);
    }
}

GPtrArray *places_of_debug_file(const struct input_options *options,
                                const struct traced_machine *machine,
                                const struct wanted_image *image, const char *link,
                                const char *found)
{
    struct place_search search = begin(options, machine, image);
    if (image->build_id) {
        add_cached(&search, "debug");
        add_by_build_id(&search, DEBUG_DIRECTORY, ".debug");
    }
    if (link)
        add_linked(&search, link, found);
    if (!image->build_id)
        return end(&search);
    for (const char *const *root = search.roots; image->path[0] == '/' && *root; root++) {
        add(search.places, "%s" DEBUG_DIRECTORY "%s.debug", *root, image->path);
        add(search.places, "%s" DEBUG_DIRECTORY "%s", *root, image->path);
    }
    add_by_path(&search); /* the cached copy may be stripped while another is not */
    return end(&search);
}

GPtrArray *places_of_jit_file(const struct input_options *options,
                              const struct traced_machine *machine, int32_t pid, const char *path)
{
    GPtrArray *places = g_ptr_array_new_with_free_func(g_free);
    if (machine->is_live && !options->symfs)
        g_ptr_array_add(places, process_path(pid, path));
    add(places, "%s%s", options->symfs ? options->symfs : "", path);
    if (machine->directory)
        add(places, "%s%s", machine->directory, strrchr(path, '/'));
    return places;
}

GPtrArray *places_of_kcore(const struct input_options *options,
                           const struct traced_machine *machine, const char *build_id)
{
    GPtrArray *places = g_ptr_array_new_with_free_func(g_free);
    if (options->kcore) {
        add(places, "%s", options->kcore);
        return places;
    }
    if (machine->directory)
        add(places, "%s/kcore_dir/kcore", machine->directory);
    if (!build_id || !options->buildid_dir)
        return places;
    /* perf buildid-cache --kcore makes a directory for each copy. */
    g_autofree char *copies =
        g_build_filename(options->buildid_dir, "[kernel.kcore]", build_id, NULL);
    g_autoptr(GDir) listing = g_dir_open(copies, 0, NULL);
    for (const char *name = NULL; listing && (name = g_dir_read_name(listing));)
        add(places, "%s/%s/kcore", copies, name);
    return places;
}
