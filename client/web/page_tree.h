/*
 * What has changed in the call tree, as the dashboard gets it: merged over all threads and named,
 * so that the page has only to add up the counts of the threads and the time that it shows. Any
 * thread may call.
 *
 * The JSON is the type PageTree of assets/protocol.d.ts. It has one tree of call paths, as columns
 * in which a path comes after its parent, and each thread's counts on those paths.
 */
#pragma once

#include "client/profile/raw_profile.h"

/*
 * `raw_profiles` is an array of struct raw_profile, whose call sites and blocks this drops.
 * `number` is that of their poll, and `whole_ids` lists the captures whose readings are whole.
 */
GBytes *page_tree_encode(const GPtrArray *raw_profiles, unsigned number, json_t *whole_ids,
                         GError **error);
