#include "daemon/decode/coresight/opencsd/leaks.h"

#include <glib.h>
#include <opencsd/ocsd_if_version.h>

#if OCSD_VER_NUM == 0x010303

void opencsd_construct_sink(void *sink, FnTraceElemIn take, const void *user_data) __asm__(
    "_ZN17GenTraceElemCBObjC1EPF21_ocsd_datapath_resp_tPKvjhPK24_ocsd_generic_trace_elemES2_");

void opencsd_set_sink(dcd_tree_handle_t tree,
                      void *sink) __asm__("_ZN10DecodeTree19setGenTraceElemOutIEP13ITrcGenElemIn");

bool element_sink_attach(struct element_sink *sink, dcd_tree_handle_t tree, FnTraceElemIn take,
                         const void *user_data)
{
    /* A later library would free the sink with the tree. */
    if (ocsd_get_version() != OCSD_VER_NUM)
        return ocsd_dt_set_gen_elem_outfn(tree, take, user_data) == OCSD_OK;
    opencsd_construct_sink(sink, take, user_data);
    opencsd_set_sink(tree, sink);
    return true;
}

#else

bool element_sink_attach(struct element_sink *sink G_GNUC_UNUSED, dcd_tree_handle_t tree,
                         FnTraceElemIn take, const void *user_data)
{
    return ocsd_dt_set_gen_elem_outfn(tree, take, user_data) == OCSD_OK;
}

#endif

/*
 * Takes the place of the error logger's method that keeps the name of every decoder ever made, for
 * messages that are turned off here. A library that has no such method never calls this.
 */
unsigned opencsd_register_no_error_source(void) __asm__(
    "_ZN22ocsdDefaultErrorLogger19RegisterErrorSource"
    "ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE");

unsigned opencsd_register_no_error_source(void)
{
    return 0; /* the library's handle for errors in general */
}
