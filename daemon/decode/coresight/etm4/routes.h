/*
 * The routes through the kernel's code that fit the trace so far. A route splits at a patch site,
 * with one for each form. It is dropped when an atom or an address rules it out, or when a return
 * on it does not lead back to its call. One worker at a time may use them.
 */
#pragma once

#include "daemon/decode/coresight/etm4/packet.h"
#include "daemon/decode/coresight/etm4/site_knowledge.h"
#include "daemon/decode/engine/call_stack.h"
#include "daemon/decode/engine/flow_writer.h"

enum {
    MAX_ROUTES = 64,
    MAX_ASSUMPTIONS = 8,
    NO_CHOICE = 0,
};

/* Routes share the choices that they made before they split. */
struct site_choice {
    const struct patch_site *site;
    uint64_t group;
    uint32_t previous;  /* an index, which is lower than this one's */
    uint32_t transfers; /* the route's `transfers` when the choice was made */
    uint8_t form;
    bool is_unexpected;
};

struct route {
    enum {
        ROUTE_AT_ADDRESS,
        ROUTE_AFTER_BRANCH, /* an indirect one */
        ROUTE_LOST,         /* in code that is not known, so any trace fits it */
    } state;
    uint64_t address;
    uint64_t signature;   /* a hash of its taken branches: equal ones give the same flow */
    uint32_t last_choice; /* or NO_CHOICE */
    uint32_t transfers;   /* how many calls and indirect branches it has taken */
    int forced_form;      /* for the site at `address`, or -1 */
    bool is_unexpected;   /* it has a site in another form than the expected one */
    bool was_lost;
    uint8_t origin; /* the solver's index for it, which a split copies */

    /* These three describe the last indirect branch. */
    uint8_t branch_kind;
    bool returns_to_caller; /* it is a return by the link register, on the same stack */
    bool pushes_return;     /* on the unit's stack, once its target is known */

    /*
     * Indexes of its choices at alternatives. Other sites of the same group must get the same form.
     */
    uint32_t assumptions[MAX_ASSUMPTIONS];
    unsigned assumption_count;

    struct call_stack calls;
    struct call_stack returns; /* the unit's return stack */
};

struct routes {
    struct flow_writer *writer;
    const struct etm4_config *config;
    struct site_knowledge knowledge;
    int64_t steps_left; /* how much more work this chunk may take */

    /* These two are as in struct follower. */
    bool returns_are_partial;
    bool returns_are_paused;

    struct route list[MAX_ROUTES];
    unsigned count;
    GArray *choices;
    bool lacks_unexpected; /* there was no room for a route with an unexpected form */
    bool lacks_expected;   /* there was no room for another route, or the steps ran out */
    bool has_met_unlisted; /* code that the kernel may rewrite in ways that no site lists */
};

/* Drops all routes, and starts again with this one. */
void routes_start(struct routes *routes, const struct route *first);

void routes_follow_atom(struct routes *routes, bool taken);
void routes_follow_source_address(struct routes *routes, uint64_t address);
void routes_follow_exception(struct routes *routes, uint64_t resume, bool at_target);
void routes_follow_address(struct routes *routes, uint64_t address);
void routes_follow_trace_info(struct routes *routes);

/*
 * Whether the routes took different branches, but are now at one address with the same open calls.
 */
bool routes_have_met(const struct routes *routes);

static inline const struct site_choice *routes_choice(const struct routes *routes, uint32_t index)
{
    return &g_array_index(routes->choices, struct site_choice, index);
}
