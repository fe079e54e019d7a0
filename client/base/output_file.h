/*
 * An output file that appears whole or not at all. Until it is committed it has no name, where the
 * file system allows that, so no partial file is left even if the process is killed. A pipe or a
 * device is written directly. One thread at a time may use it.
 */
#pragma once

#include "client/base/output.h"

struct output_file;

struct output_file *output_file_open(const char *path, GError **error);

/* Discards the file unless it was committed. */
void output_file_free(struct output_file *file);
typedef struct output_file OutputFile;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OutputFile, output_file_free)

/* Where to write the content. The output belongs to the file. */
struct output *output_file_output(struct output_file *file);

bool output_file_commit(struct output_file *file, GError **error);
