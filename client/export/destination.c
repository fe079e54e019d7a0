#include "client/export/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_LINKS = 40,
    NEW_FILE_MODE = 0666,
};

struct destination {
    char *path;      /* as typed */
    char *target;    /* the name that the file is to get; NULL for a pipe or a device */
    char *temporary; /* the name that it has until then, if any */
    bool replaces;
    Output *output;
};

static bool fail(const Destination *destination, int cause, GError **error)
{
    g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(cause), "cannot write %s: %s",
                destination->path, g_strerror(cause));
    return false;
}

/* Unlike realpath(), this also serves a link to a file that does not exist yet. */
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

static char *temporary_name(const Destination *destination)
{
    g_autofree char *directory = g_path_get_dirname(destination->target);
    g_autofree char *unique = g_uuid_string_random();
    return g_strdup_printf("%s/.auxtrace-%s", directory, unique);
}

static int create_beside_target(Destination *destination, mode_t mode)
{
    g_autofree char *directory = g_path_get_dirname(destination->target);
    /* An unnamed file can be given its name only through /proc. */
    int fd = access("/proc/self/fd", X_OK) == 0
                 ? open(directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode)
                 : -1;
    if (fd >= 0)
        return fd;
    destination->temporary = temporary_name(destination);
    return open(destination->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
}

static int open_file(Destination *destination)
{
    struct stat old;
    destination->replaces = stat(destination->path, &old) == 0;
    if (!destination->replaces && errno != ENOENT)
        return -1;
    if (destination->replaces && !S_ISREG(old.st_mode))
        return open(destination->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    if (destination->replaces && access(destination->path, W_OK) != 0)
        return -1;
    destination->target = follow_links(destination->path);
    mode_t mode = destination->replaces ? old.st_mode & ACCESSPERMS : NEW_FILE_MODE;
    int fd = create_beside_target(destination, mode);
    if (fd >= 0 && destination->replaces)
        fchmod(fd, mode);
    return fd;
}

Destination *destination_open(const char *path, GError **error)
{
    g_autoptr(Destination) destination = g_new0(Destination, 1);
    destination->path = g_strdup(path);
    int fd = open_file(destination);
    if (fd < 0) {
        fail(destination, errno, error);
        return NULL;
    }
    destination->output = output_new(fd);
    return g_steal_pointer(&destination);
}

void destination_free(Destination *destination)
{
    if (!destination)
        return;
    if (destination->output)
        close(destination->output->fd);
    if (destination->temporary)
        unlink(destination->temporary);
    g_free(destination->output);
    g_free(destination->temporary);
    g_free(destination->target);
    g_free(destination->path);
    g_free(destination);
}

Output *destination_output(Destination *destination)
{
    return destination->output;
}

static bool name_temporarily(Destination *destination)
{
    g_autofree char *unnamed = g_strdup_printf("/proc/self/fd/%d", destination->output->fd);
    destination->temporary = temporary_name(destination);
    return linkat(AT_FDCWD, unnamed, AT_FDCWD, destination->temporary, AT_SYMLINK_FOLLOW) == 0;
}

bool destination_commit(Destination *destination, GError **error)
{
    Output *output = destination->output;
    if (!output_flush(output))
        return output->failure == EPIPE || fail(destination, output->failure, error);
    if (!destination->target)
        return true;
    /* A crash must not trade a good file for an empty one, and NFS reports errors only now. */
    if ((destination->replaces || destination->temporary) && fdatasync(output->fd) != 0)
        return fail(destination, errno, error);
    if ((!destination->temporary && !name_temporarily(destination)) ||
        rename(destination->temporary, destination->target) != 0)
        return fail(destination, errno, error);
    g_clear_pointer(&destination->temporary, g_free);
    return true;
}
