#include "daemon/decode/coresight/opencsd/tree.h"

#include "daemon/base/lock.h"
#include "daemon/decode/coresight/opencsd/guard.h"
#include "daemon/decode/coresight/opencsd/leaks.h"
#include "daemon/decode/coresight/opencsd/library.h"

/* The library may be storing all the trace that it has not reported on. These limit how much. */
enum {
    MAX_HELD_ETM4_BYTES = 64 << 10,
    MAX_HELD_OLDER_BYTES = 1 << 20, /* for ETMv3 and PTM, including the search for sync */
};

#define VERSION_COUNTING_EXCEPTION_RETURNS 0x010803

/* The library has no locks, and keeps global lists of trees, handles and error sources. */
static struct mutex library_lock = MUTEX_OF(LOCK_OPENCSD);

struct opencsd_tree {
    dcd_tree_handle_t handle;
    /* For ETMv4 and ETE: a packet parser alone, which shows the guard each packet first. */
    dcd_tree_handle_t pre_parser;
    struct guard guard;
    struct element_sink sink;
    ocsd_trc_index_t index;
    ocsd_trc_index_t last_reported; /* the index of the last element's packet */
    struct opencsd_callbacks callbacks;
    void *user_data; /* NULL until it is ready for trace */
};

static uint32_t on_memory(const void *user_data, const ocsd_vaddr_t address,
                          const ocsd_mem_space_acc_t space G_GNUC_UNUSED, const uint32_t wanted,
                          uint8_t *into)
{
    const struct opencsd_tree *tree = user_data;
    return tree->user_data ? tree->callbacks.read_memory(tree->user_data, address, wanted, into)
                           : 0;
}

static ocsd_datapath_resp_t on_element(const void *user_data, const ocsd_trc_index_t index,
                                       const uint8_t trace_id G_GNUC_UNUSED,
                                       const ocsd_generic_trace_elem *element)
{
    struct opencsd_tree *tree = (struct opencsd_tree *)user_data;
    tree->last_reported = index;
    if (tree->user_data)
        tree->callbacks.take_element(tree->user_data, index, element);
    return OCSD_RESP_CONT;
}

static void on_older_packet(const void *user_data, const ocsd_datapath_op_t action,
                            const ocsd_trc_index_t index, const void *packet,
                            const uint32_t size G_GNUC_UNUSED, const uint8_t *bytes G_GNUC_UNUSED)
{
    const struct opencsd_tree *tree = user_data;
    if (action == OCSD_OP_DATA)
        tree->callbacks.take_older_packet(tree->user_data, index, packet);
}

static ocsd_datapath_resp_t on_pre_parsed_packet(const void *user_data,
                                                 const ocsd_datapath_op_t action,
                                                 const ocsd_trc_index_t index G_GNUC_UNUSED,
                                                 const void *packet)
{
    bool is_safe = action != OCSD_OP_DATA || guard_admits((struct guard *)user_data, packet);
    return is_safe ? OCSD_RESP_CONT : OCSD_RESP_FATAL_INVALID_DATA;
}

static ocsd_core_profile_t core_kind_of(const struct etm_unit *unit)
{
    static const ocsd_core_profile_t kinds[] = {
        [CORE_KIND_A] = profile_CortexA,
        [CORE_KIND_R] = profile_CortexR,
        [CORE_KIND_M] = profile_CortexM,
    };
    return kinds[unit->core_kind];
}

/* Newer branch opcodes are undefined on older Cortex-A cores, so the newest set suits all. */
static ocsd_arch_version_t architecture_of(const struct etm_unit *unit)
{
    bool from_etm42_on = (unit->trcidr1 >> 4 & 0xf) >= 2;
    if (!etm_unit_is_v4(unit))
        return ARCH_V7;
    if (unit->core_kind == CORE_KIND_A)
        return ARCH_AA64;
    return from_etm42_on ? ARCH_V8 : ARCH_V7;
}

bool opencsd_miscounts_exception_returns(const struct etm_unit *unit)
{
    return unit->core_kind == CORE_KIND_M && architecture_of(unit) != ARCH_V7 &&
           ocsd.get_version() < VERSION_COUNTING_EXCEPTION_RETURNS;
}

/*
 * The library's ETE decoder is its ETMv4 one, told the version from TRCDEVARCH. Asking for it in
 * that way allows a packet callback, which 1.3.3 refuses for ETE by name.
 */
static uint32_t versioned_trcidr1(const struct etm_unit *unit)
{
    if (unit->version != ETM_VERSION_ETE)
        return unit->trcidr1;
    uint32_t major = unit->trcdevarch >> 12 & 0xf;
    uint32_t minor = unit->trcdevarch >> 16 & 0xf;
    return (unit->trcidr1 & ~0xff0U) | major << 8 | minor << 4;
}

static ocsd_err_t add_decoder(dcd_tree_handle_t handle, const struct etm_unit *unit, int flags)
{
    ocsd_arch_version_t architecture = architecture_of(unit);
    ocsd_core_profile_t core_kind = core_kind_of(unit);
    uint32_t any_id = 0x10; /* the tree has one source, whose bytes carry no ID */
    ocsd_etmv3_cfg etm3 = {unit->etmidr, unit->etmcr,  unit->etmccer,
                           any_id,       architecture, core_kind};
    ocsd_ptm_cfg ptm = {unit->etmidr, unit->etmcr, unit->etmccer, any_id, architecture, core_kind};
    ocsd_etmv4_cfg etm4 = {
        .reg_idr0 = unit->trcidr0,
        .reg_idr1 = versioned_trcidr1(unit),
        .reg_idr2 = unit->trcidr2,
        .reg_idr8 = unit->trcidr8,
        .reg_configr = unit->trcconfigr,
        .reg_traceidr = any_id,
        .arch_ver = architecture,
        .core_prof = core_kind,
    };
    const struct {
        const char *name;
        const void *config;
    } decoders[] = {
        [ETM_VERSION_ETM3] = {OCSD_BUILTIN_DCD_ETMV3, &etm3},
        [ETM_VERSION_PTM] = {OCSD_BUILTIN_DCD_PTM, &ptm},
        [ETM_VERSION_ETM4] = {OCSD_BUILTIN_DCD_ETMV4I, &etm4},
        [ETM_VERSION_ETE] = {OCSD_BUILTIN_DCD_ETMV4I, &etm4},
    };
    uint8_t id = 0;
    return ocsd.dt_create_decoder(handle, decoders[unit->version].name, flags,
                                  decoders[unit->version].config, &id);
}

/* The last page is left out, as address arithmetic in the library's cache overflows there. */
static ocsd_err_t add_memory(struct opencsd_tree *tree)
{
    return ocsd.dt_add_callback_mem_acc(tree->handle, 0, UINT64_MAX - 4096, OCSD_MEM_SPACE_ANY,
                                        on_memory, tree);
}

/*
 * A new ETMv4 decoder's current address is uninitialised, and an exception that came before any
 * address would make it report that. This gives it address 0, where it finds no code.
 */
static void give_dummy_address(struct opencsd_tree *tree)
{
    static const uint8_t sync_and_trace_info[14] = {[11] = 0x80, 0x01};
    static const uint8_t address_with_core_state[6] = {0x82};
    static const uint8_t atom_and_commit[] = {0xf6, 0x2d, 0x01};
    opencsd_tree_feed(tree, sync_and_trace_info, sizeof sync_and_trace_info);
    opencsd_tree_feed(tree, address_with_core_state, sizeof address_with_core_state);
    opencsd_tree_feed(tree, atom_and_commit, sizeof atom_and_commit);
    opencsd_tree_reset(tree);
}

/* Hold the library's lock. */
static bool add_decoders(struct opencsd_tree *tree, const struct etm_unit *unit)
{
    /* Left to recover from a bad packet by itself, the library can crash. */
    int flags = OCSD_CREATE_FLG_FULL_DECODER | OCSD_OPFLG_PKTDEC_HALT_BAD_PKTS;
    if (!etm_unit_is_v4(unit))
        return add_decoder(tree->handle, unit, flags) == OCSD_OK &&
               ocsd.dt_attach_packet_callback(tree->handle, 0, OCSD_C_API_CB_PKT_MON,
                                              (void *)on_older_packet, tree) == OCSD_OK;
    tree->pre_parser = ocsd.create_dcd_tree(OCSD_TRC_SRC_SINGLE, 0);
    return unit->trcidr8 <= GUARD_MAX_SPECULATION && tree->pre_parser &&
           add_decoder(tree->pre_parser, unit, OCSD_CREATE_FLG_PACKET_PROC) == OCSD_OK &&
           ocsd.dt_attach_packet_callback(tree->pre_parser, 0, OCSD_C_API_CB_PKT_SINK,
                                          (void *)on_pre_parsed_packet, &tree->guard) == OCSD_OK &&
           add_decoder(tree->handle, unit, flags | ETE_OPFLG_PKTDEC_SRCADDR_N_ATOMS) == OCSD_OK;
}

struct opencsd_tree *opencsd_tree_new(const struct etm_unit *unit,
                                      const struct opencsd_callbacks *callbacks, void *user_data)
{
    if (!opencsd_library_load())
        return NULL;
    struct opencsd_tree *tree = g_new(struct opencsd_tree, 1);
    *tree = (struct opencsd_tree){
        .guard = {.max_speculation = unit->trcidr8},
        .callbacks = *callbacks,
    };
    bool is_made = false;
    {
        WITH_MUTEX(&library_lock);
        tree->handle = ocsd.create_dcd_tree(OCSD_TRC_SRC_SINGLE, 0);
        is_made = tree->handle && add_decoders(tree, unit) &&
                  element_sink_attach(&tree->sink, tree->handle, on_element, tree) &&
                  add_memory(tree) == OCSD_OK;
    }
    if (!is_made) {
        opencsd_tree_free(tree);
        return NULL;
    }
    if (tree->pre_parser)
        give_dummy_address(tree);
    tree->user_data = user_data;
    return tree;
}

void opencsd_tree_free(struct opencsd_tree *tree)
{
    if (!tree)
        return;
    WITH_MUTEX(&library_lock);
    if (tree->pre_parser)
        ocsd.destroy_dcd_tree(tree->pre_parser);
    if (tree->handle)
        ocsd.destroy_dcd_tree(tree->handle);
    g_free(tree);
}

/* Our callbacks never ask it to wait, so it either takes every byte or has failed. */
static bool process(dcd_tree_handle_t handle, ocsd_trc_index_t index, const uint8_t *bytes,
                    uint32_t size)
{
    uint32_t used = 0;
    ocsd_datapath_resp_t response =
        ocsd.dt_process_data(handle, OCSD_OP_DATA, index, size, bytes, &used);
    return OCSD_DATA_RESP_IS_CONT(response) && used == size;
}

bool opencsd_tree_feed(struct opencsd_tree *tree, const uint8_t *bytes, size_t size)
{
    ocsd_trc_index_t index = tree->index;
    tree->index += (uint32_t)size;
    if (index - tree->last_reported >
        (tree->pre_parser ? MAX_HELD_ETM4_BYTES : MAX_HELD_OLDER_BYTES))
        return false;
    return (!tree->pre_parser || process(tree->pre_parser, index, bytes, (uint32_t)size)) &&
           process(tree->handle, index, bytes, (uint32_t)size);
}

ocsd_trc_index_t opencsd_tree_index(const struct opencsd_tree *tree)
{
    return tree->index;
}

void opencsd_tree_end(struct opencsd_tree *tree)
{
    ocsd.dt_process_data(tree->handle, OCSD_OP_EOT, 0, 0, NULL, NULL);
}

void opencsd_tree_reset(struct opencsd_tree *tree)
{
    ocsd.dt_process_data(tree->handle, OCSD_OP_RESET, 0, 0, NULL, NULL);
    if (tree->pre_parser)
        ocsd.dt_process_data(tree->pre_parser, OCSD_OP_RESET, 0, 0, NULL, NULL);
    tree->guard = (struct guard){.max_speculation = tree->guard.max_speculation};
    tree->index = tree->last_reported = 0;
}

void opencsd_tree_forget_memory(struct opencsd_tree *tree)
{
    WITH_MUTEX(&library_lock);
    ocsd.dt_remove_mem_acc(tree->handle, 0, OCSD_MEM_SPACE_ANY);
    add_memory(tree);
}
