#include "daemon/decode/coresight/opencsd/leaks.h"

#include "daemon/base/library.h"
#include "daemon/decode/coresight/opencsd/library.h"

#include <opencsd/ocsd_if_version.h>

#if OCSD_VER_NUM == 0x010303

bool element_sink_attach(struct element_sink *sink, dcd_tree_handle_t tree, FnTraceElemIn take,
                         const void *user_data)
{
    void (*construct_sink)(void *sink, FnTraceElemIn take, const void *user_data) = NULL;
    void (*set_sink)(dcd_tree_handle_t tree, void *sink) = NULL;
    const struct library_function functions[] = {
        {"_ZN17GenTraceElemCBObjC1EPF21_ocsd_datapath_resp_tPKvjhPK24_ocsd_generic_trace_elemES2_",
         &construct_sink},
        {"_ZN10DecodeTree19setGenTraceElemOutIEP13ITrcGenElemIn", &set_sink},
    };
    /* A later library would free the sink with the tree. */
    if (ocsd.get_version() != OCSD_VER_NUM ||
        !library_load(OPENCSD_SONAME, functions, G_N_ELEMENTS(functions), NULL))
        return ocsd.dt_set_gen_elem_outfn(tree, take, user_data) == OCSD_OK;
    construct_sink(sink, take, user_data);
    set_sink(tree, sink);
    return true;
}

#else

bool element_sink_attach(struct element_sink *sink G_GNUC_UNUSED, dcd_tree_handle_t tree,
                         FnTraceElemIn take, const void *user_data)
{
    return ocsd.dt_set_gen_elem_outfn(tree, take, user_data) == OCSD_OK;
}

#endif

/*
 * Takes the place of the error logger's method that keeps the name of every decoder ever made, for
 * messages that are turned off here. A library that has no such method never calls this.
 * meson.build has the linker export it.
 */
unsigned opencsd_register_no_error_source(void) __asm__(
    "_ZN22ocsdDefaultErrorLogger19RegisterErrorSource"
    "ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE");

unsigned opencsd_register_no_error_source(void)
{
    return 0; /* the library's handle for errors in general */
}
