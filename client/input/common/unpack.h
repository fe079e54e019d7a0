/* Unpacks gzip, xz and zstd. Any thread may call, with files of its own. */
#pragma once

#include "client/input/common/file.h"
#include "client/input/common/input_options.h"

#define UNPACK_ZSTD_MAGIC "\x28\xb5\x2f\xfd"

/* Whether data that starts with these bytes is compressed in one of those ways. */
bool unpack_recognises(struct cursor start);

/*
 * Appends what a recognised part of a file unpacks to, up to `limit` bytes. Damage is a warning,
 * and leaves what came before it; the error is for a scratch file that cannot be written.
 */
bool unpack_part(struct file *file, uint64_t offset, uint64_t size, struct file *scratch,
                 uint64_t limit, const struct input_options *options, GError **error);

/* Takes the file, and returns it or else a temporary one with its unpacked content. */
struct file *unpack_if_compressed(struct file *file, const struct input_options *options,
                                  GError **error);
