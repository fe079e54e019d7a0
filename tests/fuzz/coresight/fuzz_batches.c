/* ETMv4 packets, which each scanner of batches must read as etm4_parse() does. */
#include "tests/fuzz/harness.h"
#include "tests/unit/coresight/batch_oracle.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span input = {data, size};
    uint64_t choices = span_number(&input, 1);
    bool aarch64 = choices & 1;
    /* Repeating the rest lets a short input fill a batch. */
    size_t length = input.size > 0 && choices & 2 ? BATCH_MAX_BYTES + choices : input.size;
    g_autofree uint8_t *trace = g_malloc(MAX(length, 1));
    for (size_t at = 0; at < length; at += input.size)
        memcpy(trace + at, input.at, MIN(input.size, length - at));
    check_batch_reader(batch_scan_plain, aarch64, trace, trace + length);
    if (batch_scan_by_avx2())
        check_batch_reader(batch_scan_by_avx2(), aarch64, trace, trace + length);
    check_batch_reader(NULL, aarch64, trace, trace + length);
    return 0;
}
