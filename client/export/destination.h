/*
 * An output file that appears whole or not at all. Until it is committed it has no name, where the
 * file system allows, so not even a kill leaves a part behind. A pipe or a device is written as it
 * stands. One thread.
 */
#pragma once

#include "client/commands/output.h"

typedef struct destination Destination;

Destination *destination_open(const char *path, GError **error);

/* Throws away what was not committed. */
void destination_free(Destination *destination);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Destination, destination_free)

/* Belongs to the destination. */
Output *destination_output(Destination *destination);

bool destination_commit(Destination *destination, GError **error);
