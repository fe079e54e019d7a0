#include "client/input/common/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    READ_AHEAD_BYTES = 32 << 10,
    /* Read less after a jump. It usually skipped trace, and more trace to skip will follow soon. */
    BYTES_AFTER_JUMP = 2 << 10,
};

static struct file *fail_to_open(const char *path, GError **error)
{
    int cause = errno;
    g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(cause), "%s: %s", path,
                g_strerror(cause));
    return NULL;
}

struct file *file_open(const char *path, GError **error)
{
    /* Look before opening: merely opening a device can have effects. */
    struct stat status;
    if (stat(path, &status) != 0)
        return fail_to_open(path, error);
    if (!S_ISREG(status.st_mode)) {
        file_refuse(path, error, "not a regular file");
        return NULL;
    }
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return fail_to_open(path, error);
    return file_adopt(fd, path);
}

struct file *file_adopt(int fd, const char *path)
{
    struct file *file = g_new0(struct file, 1);
    file->path = g_strdup(path);
    file->fd = fd;
    file_refresh(file);
    return file;
}

static bool fail_to_keep(const char *path, GError **error)
{
    return file_refuse(path, error, "cannot keep a temporary copy: %s", g_strerror(errno));
}

struct file *file_new_scratch(const char *path, bool in_memory, GError **error)
{
    g_autofree char *name = g_build_filename(g_get_tmp_dir(), "auxtrace-XXXXXX", NULL);
    int fd = in_memory ? memfd_create("auxtrace", MFD_CLOEXEC) : mkostemp(name, O_CLOEXEC);
    if (fd < 0) {
        fail_to_keep(path, error);
        return NULL;
    }
    if (!in_memory)
        unlink(name);
    return file_adopt(fd, path);
}

void file_free(struct file *file)
{
    if (!file)
        return;
    close(file->fd);
    g_free(file->buffer);
    g_free(file->path);
    g_free(file);
}

struct cursor file_read_part(struct auxtrace_bytes part, void *buffer)
{
    size_t done = 0;
    while (done < part.size) {
        ssize_t got = TEMP_FAILURE_RETRY(
            pread(part.fd, (char *)buffer + done, part.size - done, (off_t)(part.offset + done)));
        if (got <= 0)
            break;
        done += got;
    }
    return cursor_over(buffer, done);
}

static void fill_buffer(struct file *file, uint64_t offset, size_t size)
{
    file->buffer = g_realloc(file->buffer, size);
    file->buffer_offset = offset;
    file->buffer_size = file_read_part(file_part(file, offset, size), file->buffer).left;
}

struct cursor file_read(struct file *file, uint64_t offset, uint64_t size)
{
    if (offset >= file->size || size == 0)
        return cursor_over("", 0);
    size = MIN(size, file->size - offset);
    uint64_t end = file->buffer_offset + file->buffer_size;
    if (offset < file->buffer_offset || offset + size > end)
        fill_buffer(file, offset, MAX(size, offset > end ? BYTES_AFTER_JUMP : READ_AHEAD_BYTES));
    size_t skipped = offset - file->buffer_offset;
    return cursor_over(file->buffer + skipped, MIN(size, file->buffer_size - skipped));
}

struct auxtrace_bytes file_part(const struct file *file, uint64_t offset, uint64_t size)
{
    return (struct auxtrace_bytes){.fd = file->fd, .offset = offset, .size = size};
}

void file_refresh(struct file *file)
{
    struct stat status;
    if (fstat(file->fd, &status) == 0)
        file->size = status.st_size;
}

bool file_append(struct file *file, struct cursor bytes, GError **error)
{
    while (bytes.left > 0) {
        ssize_t put = TEMP_FAILURE_RETRY(pwrite(file->fd, bytes.at, bytes.left, (off_t)file->size));
        if (put < 0)
            return fail_to_keep(file->path, error);
        cursor_skip(&bytes, put);
        file->size += put;
    }
    return true;
}

void file_discard_before(struct file *file, uint64_t offset)
{
    if (offset > 0)
        fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)offset);
}

static char *find_entry(const char *directory, const char *name)
{
    g_autofree char *exact = g_build_filename(directory, name, NULL);
    if (g_file_test(exact, G_FILE_TEST_EXISTS))
        return g_steal_pointer(&exact);
    g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
    for (const char *entry = NULL; listing && (entry = g_dir_read_name(listing));) {
        if (g_ascii_strcasecmp(entry, name) == 0)
            return g_build_filename(directory, entry, NULL);
    }
    return NULL;
}

char *file_find(const char *directory, const char *relative_path)
{
    g_auto(GStrv) names = g_strsplit(relative_path, "/", -1);
    char *found = g_strdup(directory);
    for (char **name = names; found && *name; name++) {
        g_autofree char *parent = found;
        found = find_entry(parent, *name);
    }
    return found;
}

bool file_refuse(const char *path, GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *cause = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL, "%s: %s", path, cause);
    return false;
}
