/*
 * The functions of OpenCSD's C API. It is loaded on first use, since most trace does not need it,
 * and loading it with libstdc++ takes longer than all the rest of the daemon's start.
 */
#pragma once

#include <opencsd/c_api/opencsd_c_api.h>
#include <stdbool.h>

#define OPENCSD_SONAME "libopencsd_c_api.so.1"

#define OPENCSD_FUNCTIONS(X)                                                                       \
    X(get_version)                                                                                 \
    X(def_errlog_init)                                                                             \
    X(create_dcd_tree)                                                                             \
    X(destroy_dcd_tree)                                                                            \
    X(dt_create_decoder)                                                                           \
    X(dt_attach_packet_callback)                                                                   \
    X(dt_set_gen_elem_outfn)                                                                       \
    X(dt_add_callback_mem_acc)                                                                     \
    X(dt_remove_mem_acc)                                                                           \
    X(dt_process_data)

#define OPENCSD_MEMBER(name) typeof(ocsd_##name) *(name);

struct opencsd_library {
    OPENCSD_FUNCTIONS(OPENCSD_MEMBER)
};

/* It is valid once opencsd_library_load() has succeeded. */
extern struct opencsd_library ocsd;

/* Any thread may call, any number of times. A failure is logged. */
bool opencsd_library_load(void);
