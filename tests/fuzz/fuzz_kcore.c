/* A running kernel's kallsyms, modules and kcore, through the client's readers of them. */
#include "client/input/kernel/kernel_modules.h"
#include "client/input/kernel/static_keys.h"
#include "tests/fuzz/harness.h"

#include <unistd.h>

static void ignore_warning(const char *message G_GNUC_UNUSED, void *context G_GNUC_UNUSED)
{
}

static void read_modules(const struct kcore *kcore, const char *path)
{
    g_autoptr(GArray) modules = kernel_modules_read(path);
    for (guint i = 0; i < modules->len; i++) {
        const struct kernel_module *module = &g_array_index(modules, struct kernel_module, i);
        kernel_modules_have(modules, module);
        struct auxtrace_mmap mmap = {
            .address = module->address,
            .length = kallsyms_module_size(kcore_symbols(kcore), module->address, module->size, 64),
        };
        g_assert_cmpuint(mmap.length, <=, module->size);
        struct auxtrace_bytes bytes;
        if (kcore_locate(kcore, &mmap, &bytes))
            g_array_unref(kallsyms_in_range(kcore_symbols(kcore), mmap.address, bytes.size));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"kallsyms", "modules", "kcore"};
    g_autofree char *directory = g_dir_make_tmp("fuzz-kcore-XXXXXX", NULL);
    g_assert_nonnull(directory);
    struct span input = {data, size};
    char *paths[G_N_ELEMENTS(names)];
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        struct span contents = span_field(&input);
        paths[i] = g_build_filename(directory, names[i], NULL);
        g_file_set_contents_full(paths[i], contents.size ? (const char *)contents.at : "",
                                 (gssize)contents.size, G_FILE_SET_CONTENTS_NONE, 0600, NULL);
    }
    const struct input_options options = {
        .kcore = paths[2], .buildid_dir = "/nonexistent", .warn = ignore_warning};
    struct kcore *kcore = kcore_find(&options, &(struct traced_machine){.is_live = true}, NULL,
                                     &(struct auxtrace_mmap){0});
    if (kcore) {
        struct static_keys *keys = static_keys_read(kcore);
        g_array_unref(static_keys_poll(keys, kcore));
        static_keys_free(keys);
        read_modules(kcore, paths[1]);
        kcore_free(kcore);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        unlink(paths[i]);
        g_free(paths[i]);
    }
    g_assert_no_errno(rmdir(directory));
    return 0;
}
