/*
 * An output file that appears whole or not at all. Until it is committed it has no name, where the
 * file system allows that, so not even a kill leaves part of it behind. A pipe or a device is
 * written directly. One thread at a time may use it.
 */
#pragma once

#include "client/base/output.h"

struct output_file;

struct output_file *output_file_open(const char *path, GError **error);

/* Throws away what was not committed. */
void output_file_free(struct output_file *file);
typedef struct output_file OutputFile;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OutputFile, output_file_free)

/* Belongs to the destination. */
struct output *output_file_output(struct output_file *file);

bool output_file_commit(struct output_file *file, GError **error);
