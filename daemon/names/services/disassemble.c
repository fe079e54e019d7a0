/* One instruction as text, by Capstone. */
#include "daemon/arch/arch.h"
#include "daemon/base/library.h"
#include "daemon/names/services/service.h"

#include <capstone.h>
#include <string.h>

static struct {
    typeof(cs_open) *open;
    typeof(cs_disasm) *disassemble;
    typeof(cs_free) *free;
    csh handles[INSTRUCTION_SET_COUNT];
} capstone;

static bool load(GError **error)
{
    const struct library_function functions[] = {
        {"cs_open", &capstone.open},
        {"cs_disasm", &capstone.disassemble},
        {"cs_free", &capstone.free},
    };
    if (!library_load("libcapstone.so." G_STRINGIFY(CS_API_MAJOR), functions,
                      G_N_ELEMENTS(functions), error))
        return false;
    for (enum instruction_set mode = 0; mode < INSTRUCTION_SET_COUNT; mode++) {
        const struct arch_mode *known = &arch_of(mode)->modes[mode];
        capstone.open(known->capstone_arch, known->capstone_mode, &capstone.handles[mode]);
    }
    return true;
}

static void answer(const GString *message, GString *reply)
{
    struct disassembly_request request;
    g_assert(message->len == sizeof request);
    memcpy(&request, message->str, sizeof request);
    cs_insn *instruction = NULL;
    if (!capstone.disassemble(capstone.handles[request.mode], request.bytes, request.size,
                              request.address, 1, &instruction))
        return;
    g_string_append(reply, instruction->mnemonic);
    if (instruction->op_str[0])
        g_string_append_printf(reply, " %s", instruction->op_str);
    capstone.free(instruction, 1);
}

const struct service_type disassemble_service = {
    .load = load, .answer = answer, .milliseconds = 200};
