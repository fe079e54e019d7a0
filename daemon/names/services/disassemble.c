/* One instruction as text, by Capstone. */
#include "daemon/decode/arm/instruction.h"
#include "daemon/names/services/service.h"

#include <capstone.h>
#include <string.h>

static struct {
    typeof(cs_open) *open;
    typeof(cs_disasm) *disassemble;
    typeof(cs_free) *free;
    csh handles[ARM_T32 + 1];
} capstone;

static bool load(GError **error)
{
    const struct library_function functions[] = {
        {"cs_open", &capstone.open},
        {"cs_disasm", &capstone.disassemble},
        {"cs_free", &capstone.free},
    };
    if (!service_load_library("libcapstone.so." G_STRINGIFY(CS_API_MAJOR), functions,
                              G_N_ELEMENTS(functions), error))
        return false;
    capstone.open(CS_ARCH_ARM64, CS_MODE_ARM, &capstone.handles[ARM_A64]);
    capstone.open(CS_ARCH_ARM, CS_MODE_ARM | CS_MODE_V8, &capstone.handles[ARM_A32]);
    capstone.open(CS_ARCH_ARM, CS_MODE_THUMB | CS_MODE_V8, &capstone.handles[ARM_T32]);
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
