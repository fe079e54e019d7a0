/*
 * An output file that appears whole or not at all. Until it is committed it has no name, where the
 * file system allows, so not even a kill leaves a part behind. A pipe or a device is written as it
 * stands. One thread.
 */
#pragma once

#include "client/commands/output.h"

typedef struct output_file OutputFile;

OutputFile *output_file_open(const char *path, GError **error);

/* Throws away what was not committed. */
void output_file_free(OutputFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OutputFile, output_file_free)

/* Belongs to the destination. */
Output *output_file_output(OutputFile *file);

bool output_file_commit(OutputFile *file, GError **error);
