#include "client/base/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_LINKS = 40,
    NEW_FILE_MODE = 0666,
};

struct output_file {
    char *path;      /* as typed */
    char *target;    /* the name that the file is to get; NULL for a pipe or a device */
    char *temporary; /* the name that it has until then, if any */
    bool replaces;
    struct output *output;
};

static bool fail(const struct output_file *file, int cause, GError **error)
{
    g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(cause), "cannot write %s: %s",
                file->path, g_strerror(cause));
    return false;
}

/* Unlike realpath(), this also works for a link to a file that does not exist yet. */
static char *follow_links(const char *path)
{
    char *followed = g_strdup(path);
    for (int i = 0; i < MAX_LINKS; i++) {
        g_autofree char *link = g_file_read_link(followed, NULL);
        if (!link)
            break;
        g_autofree char *directory = g_path_get_dirname(followed);
        g_free(followed);
        followed =
            g_path_is_absolute(link) ? g_strdup(link) : g_build_filename(directory, link, NULL);
    }
    return followed;
}

static char *temporary_name(const struct output_file *file)
{
    g_autofree char *directory = g_path_get_dirname(file->target);
    g_autofree char *unique = g_uuid_string_random();
    return g_strdup_printf("%s/.auxtrace-%s", directory, unique);
}

static int create_beside_target(struct output_file *file, mode_t mode)
{
    g_autofree char *directory = g_path_get_dirname(file->target);
    /* An unnamed file can be given its name only through /proc. */
    int fd = access("/proc/self/fd", X_OK) == 0
                 ? open(directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode)
                 : -1;
    if (fd >= 0)
        return fd;
    file->temporary = temporary_name(file);
    return open(file->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
}

static int open_file(struct output_file *file)
{
    struct stat old;
    file->replaces = stat(file->path, &old) == 0;
    if (!file->replaces && errno != ENOENT)
        return -1;
    if (file->replaces && !S_ISREG(old.st_mode))
        return open(file->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    if (file->replaces && access(file->path, W_OK) != 0)
        return -1;
    file->target = follow_links(file->path);
    mode_t mode = file->replaces ? old.st_mode & ACCESSPERMS : NEW_FILE_MODE;
    int fd = create_beside_target(file, mode);
    if (fd >= 0 && file->replaces)
        fchmod(fd, mode);
    return fd;
}

struct output_file *output_file_open(const char *path, GError **error)
{
    g_autoptr(OutputFile) file = g_new0(struct output_file, 1);
    file->path = g_strdup(path);
    int fd = open_file(file);
    if (fd < 0) {
        fail(file, errno, error);
        return NULL;
    }
    file->output = output_new(fd);
    return g_steal_pointer(&file);
}

void output_file_free(struct output_file *file)
{
    if (!file)
        return;
    if (file->output)
        close(file->output->fd);
    if (file->temporary)
        unlink(file->temporary);
    g_free(file->output);
    g_free(file->temporary);
    g_free(file->target);
    g_free(file->path);
    g_free(file);
}

struct output *output_file_output(struct output_file *file)
{
    return file->output;
}

static bool name_temporarily(struct output_file *file)
{
    g_autofree char *unnamed = g_strdup_printf("/proc/self/fd/%d", file->output->fd);
    file->temporary = temporary_name(file);
    return linkat(AT_FDCWD, unnamed, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) == 0;
}

bool output_file_commit(struct output_file *file, GError **error)
{
    struct output *output = file->output;
    if (!output_flush(output))
        return output->failure == EPIPE || fail(file, output->failure, error);
    if (!file->target)
        return true;
    /*
     * Sync first, so that a crash cannot replace a good file with an empty one. NFS also reports
     * write errors only at this point.
     */
    if ((file->replaces || file->temporary) && fdatasync(output->fd) != 0)
        return fail(file, errno, error);
    if ((!file->temporary && !name_temporarily(file)) || rename(file->temporary, file->target) != 0)
        return fail(file, errno, error);
    g_clear_pointer(&file->temporary, g_free);
    return true;
}
