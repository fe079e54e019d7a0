/*
 * Unpacks gzip, xz and zstd. Any thread may call, with files of its own.
 *
 * libarchive could do this too, but it would have every command load libxml2, ICU and libstdc++.
 */
#pragma once

#include "client/input/common/file.h"
#include "client/input/common/input_options.h"

#define UNPACK_ZSTD_MAGIC "\x28\xb5\x2f\xfd"

/* Whether data that starts with these bytes is gzip, xz or zstd. */
bool unpack_recognises(struct cursor start);

/*
 * Unpacks a part of a file, and appends up to `limit` bytes of it to the scratch file. Damage is a
 * warning, and what came before it is kept. It fails only if the scratch file cannot be written.
 */
bool unpack_part(struct file *file, uint64_t offset, uint64_t size, struct file *scratch,
                 uint64_t limit, const struct input_options *options, GError **error);

/*
 * Takes ownership of the file. Returns it if it is not compressed, or else a scratch file with its
 * unpacked content.
 */
struct file *unpack_if_compressed(struct file *file, const struct input_options *options,
                                  GError **error);
