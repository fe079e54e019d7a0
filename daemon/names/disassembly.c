#include "daemon/names/disassembly.h"

#include "daemon/arch/arch.h"
#include "daemon/base/lock.h"
#include "daemon/names/memo.h"
#include "daemon/names/services/service.h"

#include <string.h>

size_t disassembly_read_bytes(const struct code_point *point, uint8_t bytes[INSTRUCTION_MAX_BYTES])
{
    const struct segment *segment = image_has_code(point->image) && !point->is_poked
                                        ? image_segment_at(point->image, point->offset)
                                        : NULL;
    if (!segment)
        return 0;
    uint64_t within = point->offset - segment->offset;
    struct instruction instruction;
    if (!arch_of(point->mode)
             ->classify(segment->bytes + within, segment->size - within, point->address,
                        point->mode, &instruction))
        return 0;
    memcpy(bytes, segment->bytes + within, instruction.size);
    return instruction.size;
}

/*
 * The text depends on the bytes, the mode and the address alone, so images share their answers. A
 * key has room for 14 bytes, which leaves the longest instructions uncached.
 */
static bool make_key(const struct disassembly_request *request, struct memo_key *key)
{
    enum {
        FORM_BYTES = 6 /* the bytes of `form` above the kind and the mode */
    };
    *key = (struct memo_key){.place = request->address,
                             .form = MEMO_DISASSEMBLY | (uint64_t)request->mode << 8};
    memcpy(&key->subject, request->bytes, sizeof key->subject);
    for (size_t i = 0; i < FORM_BYTES; i++)
        key->form |= (uint64_t)request->bytes[sizeof key->subject + i] << (16 + 8 * i);
    return request->size <= sizeof key->subject + FORM_BYTES;
}

void disassembly_append(const struct code_point *point, GString *text)
{
    static struct mutex lock = MUTEX_OF(LOCK_DISASSEMBLER);
    static struct helper helper = {.service = SERVICE_DISASSEMBLE};
    struct disassembly_request request = {.address = point->address, .mode = point->mode};
    request.size = (uint32_t)disassembly_read_bytes(point, request.bytes);
    struct memo_key key;
    bool has_key = make_key(&request, &key);
    if (request.size == 0 || (has_key && memo_recall(key, text)))
        return;
    g_autoptr(GString) reply = g_string_new(NULL);
    WITH_MUTEX(&lock);
    enum helper_result result = helper_ask(&helper, NULL, NULL, &request, sizeof request, reply);
    const char *answer = result == HELPER_ANSWERED ? reply->str : "";
    g_string_append(text, answer);
    if (has_key && result != HELPER_UNAVAILABLE)
        memo_keep(key, answer);
}
