#include "daemon/decode/coresight/opencsd/guard.h"

static bool is_target_address(ocsd_etmv4_i_pkt_type type)
{
    return (type >= ETM4_PKT_I_ADDR_CTXT_L_32IS0 && type <= ETM4_PKT_I_ADDR_CTXT_L_64IS1) ||
           (type >= ETM4_PKT_I_ADDR_MATCH && type <= ETM4_PKT_I_ADDR_L_64IS1);
}

static void add_atoms(struct guard *guard, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        guard->ends_in_atom = guard->ends_in_atom << 1 | 1;
}

/* Looking for the atom to flip, the library erases addresses from under its own iterator. */
static bool admits_cancel(struct guard *guard, const ocsd_etmv4_i_pkt *packet)
{
    bool mispredicts = packet->type != ETM4_PKT_I_CANCEL_F1;
    if (mispredicts)
        add_atoms(guard, packet->atom.num);
    uint32_t count = packet->cancel_elements;
    guard->ends_in_atom = count < 64 ? guard->ends_in_atom >> count : 0;
    return count <= GUARD_MAX_SPECULATION && (!mispredicts || guard->ends_in_atom & 1);
}

bool guard_admits(struct guard *guard, const ocsd_etmv4_i_pkt *packet)
{
    if (is_target_address(packet->type)) {
        guard->awaits_address = false;
        guard->ends_in_atom &= ~UINT64_C(1);
        return true;
    }
    if (guard->awaits_address)
        return false;
    switch ((unsigned)packet->type) {
    case ETM4_PKT_I_ATOM_F6 ... ETM4_PKT_I_ATOM_F3:
        add_atoms(guard, packet->atom.num);
        return true;
    case ETM4_PKT_I_CANCEL_F1 ... ETM4_PKT_I_CANCEL_F3:
        return admits_cancel(guard, packet);
    case ETM4_PKT_I_COMMIT:
        return packet->commit_elements <= GUARD_MAX_SPECULATION;
    case ETM4_PKT_I_TRACE_INFO: /* any excess would commit an exception ahead of its address */
        return packet->curr_spec_depth <= guard->max_speculation;
    case ETM4_PKT_I_EXCEPT: /* the library takes its address without looking whether one has come */
        guard->awaits_address = true;
        guard->ends_in_atom <<= 1;
        return true;
    case ETM4_PKT_I_Q: /* the library frees a Q with no address, and then uses it */
        guard->ends_in_atom <<= 1;
        return packet->Q_pkt.addr_present;
    /* Whether a cancel counts these depends on the unit, or on the library's version. */
    case ETM4_PKT_I_EXCEPT_RTN:
    case ETM4_PKT_I_FUNC_RET:
    case ETE_PKT_I_TRANS_ST:
    case ETE_PKT_I_PE_RESET:
    case ETE_PKT_I_SRC_ADDR_MATCH ... ETE_PKT_I_SRC_ADDR_L_64IS1:
    case ETM4_PKT_I_DISCARD:
    case ETM4_PKT_I_OVERFLOW:
        guard->ends_in_atom = 0;
        return true;
    default:
        return true;
    }
}
