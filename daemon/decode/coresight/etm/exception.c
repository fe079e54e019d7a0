#include "daemon/decode/coresight/etm/exception.h"

#include "daemon/arch/arm/traits.h"

#define BIT(number) (1u << (number))

/* Each version of the protocol, and each kind of core, numbers exceptions in its own way. */
struct exception_numbers {
    uint32_t reset;
    uint32_t call;        /* SVC, which in ETMv4 shares its number with HVC and SMC */
    uint32_t synchronous; /* a set of numbers below 32 */
};

static const struct exception_numbers *numbering_of(const struct etm_unit *unit)
{
    /* All but reset, halt, SError, the two debug events, IRQ and FIQ. */
    static const struct exception_numbers etm4 = {
        0, 2, ~(BIT(0) | BIT(1) | BIT(4) | BIT(6) | BIT(7) | BIT(14) | BIT(15))};
    /* SMC, Hyp entry, Jazelle, undefined instruction, and the aborts. */
    static const struct exception_numbers etm3 = {
        8, 10, BIT(2) | BIT(3) | BIT(5) | BIT(9) | BIT(11) | BIT(12) | BIT(13)};
    /* The faults, and lockup. */
    static const struct exception_numbers etm4_m = {
        1, 11, BIT(3) | BIT(4) | BIT(5) | BIT(6) | BIT(7) | BIT(26)};
    static const struct exception_numbers etm3_m = {17, 11, BIT(9) | BIT(13) | BIT(19) | BIT(21)};
    if (unit->core_kind == CORE_KIND_M)
        return etm_unit_is_v4(unit) ? &etm4_m : &etm3_m;
    return etm_unit_is_v4(unit) ? &etm4 : &etm3;
}

static void add_exception(struct flow_writer *writer, enum exception_kind kind, uint8_t call_size,
                          uint64_t resume, enum instruction_set mode)
{
    struct place known = {.ip = resume, .mode = (uint8_t)mode};
    uint64_t source = resume - call_size;
    const struct mapped_range *range = flow_writer_resolve(writer, source);
    known.after_call = range->image && arm_is_after_call(range, source, mode);
    known.after_syscall = range->image && arm_syscall_before_address(range, source, mode);
    flow_writer_add_exception(writer, kind, call_size, &known);
}

static void add_call(struct flow_writer *writer, const struct etm_unit *unit, uint64_t resume,
                     enum instruction_set mode)
{
    const struct mapped_range *range = flow_writer_resolve(writer, resume - 2);
    uint8_t svc_size = range->image ? arm_syscall_before_address(range, resume, mode) : 0;
    /*
     * If the code is missing, assume an SVC in user mode and on Cortex-M, which have no HVC or SMC.
     */
    bool is_m = unit->core_kind == CORE_KIND_M;
    if (!range->image && (flow_writer_privilege(writer).kind != PRIVILEGE_KERNEL || is_m))
        svc_size = mode == ARM_T32 ? 2 : 4;
    if (svc_size != 0 || is_m || !etm_unit_is_v4(unit))
        add_exception(writer, EXCEPTION_SYSCALL, svc_size, resume, mode);
    else
        add_exception(writer, EXCEPTION_SYNCHRONOUS, 4, resume, mode);
}

void etm_add_exception(struct flow_writer *writer, const struct etm_unit *unit, uint32_t number,
                       uint64_t resume, enum instruction_set mode)
{
    const struct exception_numbers *numbering = numbering_of(unit);
    if (number == numbering->reset)
        etm_add_unplaced_exception(writer);
    else if (number == numbering->call)
        add_call(writer, unit, resume, mode);
    else if (number < 32 && numbering->synchronous & BIT(number))
        add_exception(writer, EXCEPTION_SYNCHRONOUS, 0, resume, mode);
    else
        add_exception(writer, EXCEPTION_ASYNCHRONOUS, 0, resume, mode);
}

bool etm_exception_is_reset(const struct etm_unit *unit, uint32_t number)
{
    return number == numbering_of(unit)->reset;
}

void etm_add_unplaced_exception(struct flow_writer *writer)
{
    flow_writer_count_exception(writer);
    if (flow_writer_is_flowing(writer))
        flow_writer_add_gap(writer, GAP_ELIDED, 0);
}
