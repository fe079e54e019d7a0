#include "client/input/code/saved_code.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

static bool copy_bytes(const struct file *file, int fd)
{
    for (off_t offset = 0; (uint64_t)offset < file->size;) {
        ssize_t sent = TEMP_FAILURE_RETRY(sendfile(fd, file->fd, &offset, file->size - offset));
        if (sent == 0)
            errno = ENODATA;
        if (sent <= 0)
            return false;
    }
    return true;
}

/* Copying to a temporary name leaves no half-written file, and is safe if `path` is the source. */
static bool copy_file(const struct file *file, const char *path, GError **error)
{
    g_autofree char *directory = g_path_get_dirname(path);
    g_autofree char *temporary = g_build_filename(directory, ".auxtrace-XXXXXX", NULL);
    struct stat status = {0};
    fstat(file->fd, &status);
    /* The copy is open to no more users than the original. */
    int mode = S_IRUSR | S_IWUSR | (status.st_mode & S_IROTH ? S_IRGRP | S_IROTH : 0);
    int fd = g_mkdir_with_parents(directory, ACCESSPERMS) == 0
                 ? g_mkstemp_full(temporary, O_WRONLY | O_CLOEXEC, mode)
                 : -1;
    bool is_copied = fd >= 0 && copy_bytes(file, fd) && rename(temporary, path) == 0;
    if (!is_copied)
        file_refuse(path, error, "cannot save the code: %s", g_strerror(errno));
    if (fd >= 0 && !is_copied)
        unlink(temporary);
    if (fd >= 0)
        close(fd);
    return is_copied;
}

static char *place_by_build_id(const char *directory, const char *build_id, const char *member)
{
    return g_strdup_printf("%s/.build-id/%.2s/%s/%s", directory, build_id, build_id + 2, member);
}

static char *place_of_code(const char *directory, const struct wanted_image *image)
{
    if (image->build_id)
        return place_by_build_id(directory, image->build_id,
                                 image->kind == IMAGE_VDSO ? "vdso" : "elf");
    /* The recording gives the path, which must not lead out of the directory. */
    g_autofree char *inside =
        g_canonicalize_filename(image->kind == IMAGE_KERNEL ? "vmlinux" : image->path, "/");
    return g_build_filename(directory, inside, NULL);
}

bool saved_code_add(const char *directory, const struct wanted_image *image,
                    const struct elf_probe *code, const struct elf_probe *debug, GError **error)
{
    g_autofree char *place = place_of_code(directory, image);
    if (!copy_file(code->file, place, error))
        return false;
    if (!debug)
        return true;
    g_autofree char *beside = g_path_get_dirname(place);
    g_autofree char *link = g_path_get_basename(code->debug_link ? code->debug_link : "debug");
    g_autofree char *debug_place = code->build_id
                                       ? place_by_build_id(directory, code->build_id, "debug")
                                       : g_build_filename(beside, ".debug", link, NULL);
    return copy_file(debug->file, debug_place, error);
}

void saved_code_remove(const char *directory, const struct wanted_image *image)
{
    g_autofree char *place = place_of_code(directory, image);
    unlink(place);
}
