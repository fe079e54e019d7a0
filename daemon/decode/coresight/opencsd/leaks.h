/*
 * OpenCSD 1.3.3 leaks a little for each tree. Its C API gives no way to avoid that, and Debian
 * ships no C++ headers. So for that version this calls its C++ functions by their mangled names.
 */
#pragma once

#include <opencsd/c_api/opencsd_c_api.h>
#include <stdbool.h>

/* Room for the object that the library would allocate. It must outlive the tree. */
struct element_sink {
    void *storage[8];
};

/* As ocsd_dt_set_gen_elem_outfn(). The tree must have its decoder already. */
bool element_sink_attach(struct element_sink *sink, dcd_tree_handle_t tree, FnTraceElemIn take,
                         const void *user_data);
