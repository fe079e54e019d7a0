/* Function bounds and landing pads, of files that binutils assembles. */
#include "daemon/image/elf_file.h"
#include "daemon/image/functions.h"

#include <string.h>

/* The code starts at the image's entry. Returns NULL, and skips the test, without the tools. */
static struct image *assemble(const char *target, const char *source)
{
    static const char script[] = "cd \"$(mktemp -d)\" && trap 'rm -r \"$PWD\"' EXIT &&"
                                 "printf '%s\\n' \"$2\" | $1-as -o a.o &&"
                                 "$1-ld -e entry a.o -o a && base64 -w0 a";
    g_autofree char *assembler = g_strconcat(target, "-as", NULL);
    g_autofree char *found = g_find_program_in_path(assembler);
    if (!found) {
        g_test_skip_printf("needs %s", assembler);
        return NULL;
    }
    const char *command[] = {"/bin/sh", "-c", script, "sh", target, source, NULL};
    g_autofree char *text = NULL;
    g_assert_true(g_spawn_sync(NULL, (char **)command, NULL, G_SPAWN_DEFAULT, NULL, NULL, &text,
                               NULL, NULL, NULL));
    static struct budget budget = {.limits[RESOURCE_IMAGE_BYTES] = INT64_MAX};
    g_auto(Reservation) reservation = {.budget = &budget};
    g_autoptr(GError) error = NULL;
    struct blob blob = {.base64 = text, .size = strlen(text) / 4 * 3};
    struct image *image = elf_file_load(&blob, NULL, &reservation, &error);
    g_assert_no_error(error);
    return image;
}

/* As "OFFSET+SIZE", then ~ if it is not exact and s if it is a stub. */
static void check_functions(const struct image *image, uint64_t size, const char *expected)
{
    g_autoptr(GString) text = g_string_new(NULL);
    const struct function *previous = NULL;
    for (uint64_t at = 0; at < size; at += 2) {
        const struct function *function = image_function_at(image, image->entry + at);
        if (function && function != previous)
            g_string_append_printf(text, "%u+%u%s%s ", (unsigned)(function->offset - image->entry),
                                   (unsigned)function->size, function->is_exact ? "" : "~",
                                   function->is_stub ? "s" : "");
        previous = function;
    }
    g_assert_cmpstr(g_strchomp(text->str), ==, expected);
}

/* Its one call site with a pad is the four bytes at 4, and the pad is at 12. */
#define CALL_SITES ".byte 0xff, 0xff, 1; .uleb128 8, 0, 4, 0, 0, 4, 4, 12, 0\n"

static void check_call_sites(const struct image *image)
{
    for (uint64_t at = 0; at < 16; at += 2) {
        uint64_t pad = 0;
        g_assert_cmpint(image_landing_pad(image, image->entry + at, &pad), ==, at / 4 == 1);
        g_assert_cmpuint(pad, ==, at / 4 == 1 ? image->entry + 12 : 0);
        g_assert_cmpint(image_is_landing_pad(image, image->entry + at), ==, at == 12);
    }
}

static void test_aarch64(void)
{
    struct image *image = assemble(
        "aarch64-linux-gnu",
        ".global entry; entry: .cfi_startproc; .cfi_personality 0x1b, entry; .cfi_lsda 0x1b, .La\n"
        "bl entry; bl entry; ret; nop; .cfi_endproc; .size entry, 16\n"
        ".cfi_startproc; nop; ret; .cfi_endproc\n"
        "nop\n"
        "label: nop; .cfi_startproc; ret; .cfi_endproc; nop\n"
        ".cfi_startproc; one: nop; .size one, 4; two: ret; .cfi_endproc\n"
        "__far_veneer: nop; ret; .size __far_veneer, 8\n"
        ".section .gcc_except_table, \"a\"; .La: " CALL_SITES);
    if (!image)
        return;
    check_functions(image, 56, "0+16 16+8 28+4~ 32+4 36+4~ 40+4 44+4~ 48+8s");
    check_call_sites(image);
    image_free(image);
}

static void test_thumb(void)
{
    struct image *image =
        assemble("arm-linux-gnueabihf",
                 ".syntax unified; .arch armv7-a; .thumb; .global entry, __aeabi_unwind_cpp_pr0\n"
                 ".thumb_func; entry: .fnstart; bl entry; bl entry; nop.w; nop.w; .size entry, 16\n"
                 ".personality entry; .handlerdata; " CALL_SITES ".text; .fnend\n"
                 ".fnstart; .save {r4, lr}; nop; bx lr; .fnend\n"
                 ".fnstart; .save {r4, r5, lr}; nop.w; .fnend\n"
                 ".fnstart; .save {r4, r5, lr}; nop.w; .fnend\n"
                 "__aeabi_unwind_cpp_pr0 = 0");
    if (!image)
        return;
    check_functions(image, 28, "0+16 16+4~ 20+8~");
    check_call_sites(image);
    image_free(image);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/aarch64", test_aarch64);
    g_test_add_func("/thumb", test_thumb);
    return g_test_run();
}
