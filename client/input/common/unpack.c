#include "client/input/common/unpack.h"

#include <inttypes.h>
#include <lzma.h>
#define ZLIB_CONST
#include <sys/stat.h>
#include <zlib.h>
#include <zstd.h>

enum {
    MAGIC_BYTES = 6,
    BLOCK_BYTES = 128 << 10,
    GZIP_FORMAT = MAX_WBITS + 16,
    XZ_MEMORY_BYTES = 1 << 30,
    /*
     * The trace of a tight loop compresses about 1000:1. Unpacking far more would only fill the
     * disk.
     */
    MAX_RATIO = 4096,
};

enum unpack_step {
    STEP_GOES_ON,
    STEP_AT_END, /* of one member of the file, which another may follow */
    STEP_DAMAGED,
};

struct unpacker {
    z_stream gzip;
    lzma_stream xz;
    ZSTD_DStream *zstd;
    bool is_in_member;
    struct cursor input;
    uint8_t output[BLOCK_BYTES];
    size_t output_size;
};

static enum unpack_step step_gzip(struct unpacker *unpacker)
{
    z_stream *stream = &unpacker->gzip;
    if (!unpacker->is_in_member &&
        (stream->state ? inflateReset(stream) : inflateInit2(stream, GZIP_FORMAT)) != Z_OK)
        return STEP_DAMAGED;
    stream->next_in = unpacker->input.at;
    stream->avail_in = (unsigned)unpacker->input.left;
    stream->next_out = unpacker->output;
    stream->avail_out = BLOCK_BYTES;
    int result = inflate(stream, Z_NO_FLUSH);
    unpacker->input = cursor_over(stream->next_in, stream->avail_in);
    unpacker->output_size = BLOCK_BYTES - stream->avail_out;
    if (result == Z_STREAM_END)
        return STEP_AT_END;
    return result == Z_OK || result == Z_BUF_ERROR ? STEP_GOES_ON : STEP_DAMAGED;
}

static enum unpack_step step_xz(struct unpacker *unpacker)
{
    lzma_stream *stream = &unpacker->xz;
    if (!unpacker->is_in_member && lzma_stream_decoder(stream, XZ_MEMORY_BYTES, 0) != LZMA_OK)
        return STEP_DAMAGED;
    stream->next_in = unpacker->input.at;
    stream->avail_in = unpacker->input.left;
    stream->next_out = unpacker->output;
    stream->avail_out = BLOCK_BYTES;
    lzma_ret result = lzma_code(stream, LZMA_RUN);
    unpacker->input = cursor_over(stream->next_in, stream->avail_in);
    unpacker->output_size = BLOCK_BYTES - stream->avail_out;
    if (result == LZMA_STREAM_END)
        return STEP_AT_END;
    return result == LZMA_OK || result == LZMA_BUF_ERROR ? STEP_GOES_ON : STEP_DAMAGED;
}

static enum unpack_step step_zstd(struct unpacker *unpacker)
{
    if (!unpacker->zstd)
        unpacker->zstd = ZSTD_createDStream();
    ZSTD_inBuffer input = {unpacker->input.at, unpacker->input.left, 0};
    ZSTD_outBuffer output = {unpacker->output, BLOCK_BYTES, 0};
    size_t result = ZSTD_decompressStream(unpacker->zstd, &output, &input);
    cursor_skip(&unpacker->input, input.pos);
    unpacker->output_size = output.pos;
    if (result == 0)
        return STEP_AT_END;
    return ZSTD_isError(result) ? STEP_DAMAGED : STEP_GOES_ON;
}

static const struct unpack_method {
    const char *name;
    const char *magic;
    enum unpack_step (*step)(struct unpacker *unpacker);
} methods[] = {
    {"gzip", "\x1f\x8b", step_gzip},
    {"xz", "\3757zXZ", step_xz},
    {"zstd", UNPACK_ZSTD_MAGIC, step_zstd},
};

static const struct unpack_method *find_method(struct cursor start)
{
    for (size_t i = 0; i < G_N_ELEMENTS(methods); i++) {
        if (cursor_starts_with(start, methods[i].magic))
            return &methods[i];
    }
    return NULL;
}

bool unpack_recognises(struct cursor start)
{
    return find_method(start) != NULL;
}

static void unpacker_free(struct unpacker *unpacker)
{
    inflateEnd(&unpacker->gzip);
    lzma_end(&unpacker->xz);
    ZSTD_freeDStream(unpacker->zstd);
    g_free(unpacker);
}
typedef struct unpacker Unpacker;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Unpacker, unpacker_free)

bool unpack_part(struct file *file, uint64_t offset, uint64_t size, struct file *scratch,
                 uint64_t limit, const struct input_options *options, GError **error)
{
    const struct unpack_method *method = find_method(file_read(file, offset, MAGIC_BYTES));
    g_autoptr(Unpacker) unpacker = g_new0(struct unpacker, 1);
    const char *fault = method ? NULL : "is damaged";
    for (uint64_t end = offset + size; !fault && (offset < end || unpacker->is_in_member);) {
        if (unpacker->input.left == 0)
            unpacker->input = file_read(file, offset, MIN(end - offset, BLOCK_BYTES));
        size_t offered = unpacker->input.left;
        enum unpack_step step = method->step(unpacker);
        offset += offered - unpacker->input.left;
        unpacker->is_in_member = step == STEP_GOES_ON;
        size_t kept = MIN(unpacker->output_size, limit);
        if (!file_append(scratch, cursor_over(unpacker->output, kept), error))
            return false;
        limit -= kept;
        if (step == STEP_DAMAGED)
            fault = "is damaged";
        else if (kept < unpacker->output_size)
            fault = "unpacks to too much";
        else if (unpacker->is_in_member && offered == 0 && kept == 0)
            fault = "is cut short";
    }
    if (fault)
        input_warn(options, "%s: its %s data %s at offset %" PRIu64, file->path,
                   method ? method->name : "compressed", fault, offset);
    return true;
}

struct file *unpack_if_compressed(struct file *file, const struct input_options *options,
                                  GError **error)
{
    if (!unpack_recognises(file_read(file, 0, MAGIC_BYTES)))
        return file;
    g_autoptr(File) packed = file;
    g_autoptr(File) plain = file_new_scratch(packed->path, false, error);
    uint64_t limit = (packed->size + BLOCK_BYTES) * MAX_RATIO;
    if (!plain || !unpack_part(packed, 0, packed->size, plain, limit, options, error))
        return NULL;
    /* Keep the file's time, as that may be all that dates a recording. */
    struct stat status;
    if (fstat(packed->fd, &status) == 0)
        futimens(plain->fd, (struct timespec[]){status.st_atim, status.st_mtim});
    return g_steal_pointer(&plain);
}
