#include "daemon/decode/coresight/etm4/site_solver.h"

#include "daemon/arch/arm/levels.h"
#include "daemon/decode/coresight/etm4/lookahead.h"
#include "daemon/decode/coresight/etm4/routes.h"

enum {
    STEPS_PER_CHUNK = 1 << 16,
    STEPS_PER_BYTE = 512,
    /* How far to look past the next address, where only returns can still rule routes out. */
    MAX_FURTHER_PACKETS = 256,
};

/* The first place where routes that had parted all met again. */
struct meeting {
    uint32_t atoms; /* how many came before it; 0 if there is no meeting */
    struct route route;
};

struct site_solver {
    struct routes routes;
    /* The routes as they were at the next address, and a bit for each that has survived since. */
    struct route ends[MAX_ROUTES];
    uint64_t surviving;
    uint32_t atoms;
    struct meeting meeting;
    GArray *steps; /* of the plan */

    /* The calls that are open where the last plan ended. */
    struct call_stack calls;
    uint64_t calls_address; /* 0 after an exception, whose handler is not known yet */

    bool has_given_up;
    bool has_relied_on_expectation;
    bool learnt_late;
};

enum ending {
    GOES_ON,
    ENDS_AT_ADDRESS,
    ENDS_IN_EXCEPTION,
    ENDS_UNCONFIRMED, /* the trace stops, or does not say where it is */
};

struct site_solver *site_solver_new(void)
{
    struct site_solver *solver = g_new0(struct site_solver, 1);
    site_knowledge_init(&solver->routes.knowledge);
    solver->routes.choices = g_array_new(false, false, sizeof(struct site_choice));
    solver->steps = g_array_new(false, false, sizeof(struct site_step));
    return solver;
}

void site_solver_free(struct site_solver *solver)
{
    if (!solver)
        return;
    g_array_unref(solver->steps);
    g_array_unref(solver->routes.choices);
    site_knowledge_clear(&solver->routes.knowledge);
    g_free(solver);
}

void site_solver_start(struct site_solver *solver, size_t chunk_bytes)
{
    solver->routes.steps_left = STEPS_PER_CHUNK + STEPS_PER_BYTE * (int64_t)chunk_bytes;
    solver->calls.depth = 0;
    solver->has_given_up = solver->has_relied_on_expectation = solver->learnt_late = false;
}

bool site_solver_learnt_late(const struct site_solver *solver)
{
    return solver->learnt_late;
}

static void follow_atom(struct site_solver *solver, bool taken)
{
    struct routes *routes = &solver->routes;
    routes_follow_atom(routes, taken);
    solver->atoms++;
    if (routes->count > 1 && solver->meeting.atoms == 0 && routes_have_met(routes))
        solver->meeting = (struct meeting){solver->atoms, routes->list[0]};
}

static enum ending follow_packet(struct site_solver *solver, const struct etm4_packet *packet)
{
    struct routes *routes = &solver->routes;
    switch (packet->type) {
    case ETM4_ATOMS:
        for (uint32_t atoms = packet->atoms; atoms > 1; atoms >>= 1)
            follow_atom(solver, atoms & 1);
        return GOES_ON;
    case ETM4_SOURCE_ADDRESS:
        routes_follow_source_address(routes, packet->address.value);
        return GOES_ON;
    case ETM4_TRACE_INFO:
        routes_follow_trace_info(routes);
        return GOES_ON;
    case ETM4_TARGET:
        if (!packet->has_address)
            return GOES_ON;
        routes_follow_address(routes, packet->address.value);
        return ENDS_AT_ADDRESS;
    case ETM4_EXCEPTION:
        if (!packet->has_address)
            return ENDS_UNCONFIRMED;
        routes_follow_exception(routes, packet->address.value, packet->at_target);
        return ENDS_IN_EXCEPTION;
    default:
        return etm4_packet_ends_plan(packet) ? ENDS_UNCONFIRMED : GOES_ON;
    }
}

static void start_routes(struct site_solver *solver, const struct etm4_interpreter *etm4)
{
    struct routes *routes = &solver->routes;
    const struct follower *follower = &etm4->follower;
    routes->writer = follower->writer;
    routes->config = &etm4->reader->config;
    routes->returns_are_partial = follower->returns_are_partial;
    routes->returns_are_paused = follower->returns_are_paused;
    struct route first = {.address = follower->next.address};
    struct code_address entry;
    for (unsigned i = follower->returns.depth;
         i-- > 0 && return_stack_peek(&follower->returns, i, &entry);)
        call_stack_push(&first.returns, entry.address);
    if (follower->where == WHERE_AFTER_BRANCH) {
        first.state = ROUTE_AFTER_BRANCH;
        first.address = follower->after_branch.address;
        first.pushes_return = follower->call_is_pending;
    } else if (solver->calls_address == 0 || solver->calls_address == first.address) {
        first.calls = solver->calls;
    }
    routes_start(routes, &first);
    solver->atoms = solver->meeting.atoms = 0;
}

/*
 * Whether the routes differ both in their flow and in their open calls, so that a later return
 * could tell them apart.
 */
static bool returns_may_decide(const struct site_solver *solver)
{
    const struct routes *routes = &solver->routes;
    bool flows_differ = false;
    bool calls_differ = false;
    for (unsigned i = 1; i < routes->count; i++) {
        const struct route *a = &routes->list[0];
        const struct route *b = &routes->list[i];
        flows_differ |= solver->ends[a->origin].signature != solver->ends[b->origin].signature;
        calls_differ |= !call_stacks_equal(&a->calls, &b->calls);
    }
    return flows_differ && calls_differ;
}

static void look_further(struct site_solver *solver, struct lookahead *lookahead, int level)
{
    struct routes *routes = &solver->routes;
    enum ending ending = ENDS_AT_ADDRESS;
    struct etm4_packet packet;
    for (unsigned i = 0; i < MAX_FURTHER_PACKETS; i++) {
        if ((ending == ENDS_AT_ADDRESS && !returns_may_decide(solver)) ||
            !lookahead_next(lookahead, &packet))
            return;
        ending = follow_packet(solver, &packet);
        if (routes->count == 0 || routes->lacks_expected || routes->lacks_unexpected)
            return;
        solver->surviving = 0;
        for (unsigned k = 0; k < routes->count; k++)
            solver->surviving |= UINT64_C(1) << routes->list[k].origin;
        if (ending > ENDS_AT_ADDRESS ||
            (packet.has_core_state && packet.core_state.exception_level != level))
            return;
    }
}

static void doubt_unexpected(struct site_solver *solver, const struct route *route)
{
    struct routes *routes = &solver->routes;
    for (uint32_t at = route->last_choice; at != NO_CHOICE;
         at = routes_choice(routes, at)->previous) {
        const struct site_choice *choice = routes_choice(routes, at);
        if (choice->is_unexpected && site_knowledge_doubt(&routes->knowledge, choice->group))
            solver->learnt_late |= solver->has_relied_on_expectation;
    }
}

/* If some routes have every site as expected, keeps only those and returns true. */
static bool prefer_expected(struct site_solver *solver)
{
    uint64_t expected = 0;
    for (uint64_t rest = solver->surviving; rest; rest &= rest - 1)
        expected |= solver->ends[__builtin_ctzll(rest)].is_unexpected ? 0 : rest & -rest;
    if (expected) {
        solver->has_relied_on_expectation |= expected != solver->surviving;
        solver->surviving = expected;
        return true;
    }
    for (uint64_t rest = solver->surviving; rest; rest &= rest - 1)
        doubt_unexpected(solver, &solver->ends[__builtin_ctzll(rest)]);
    return false;
}

static bool assumes(const struct routes *routes, const struct route *route,
                    const struct site_choice *wanted)
{
    for (unsigned i = 0; i < route->assumption_count; i++) {
        const struct site_choice *choice = routes_choice(routes, route->assumptions[i]);
        if (choice->group == wanted->group)
            return choice->form == wanted->form;
    }
    return false;
}

static void learn_alternatives(struct site_solver *solver, const struct route *one)
{
    struct routes *routes = &solver->routes;
    for (unsigned i = 0; i < one->assumption_count; i++) {
        const struct site_choice *choice = routes_choice(routes, one->assumptions[i]);
        bool all_agree = true;
        for (uint64_t rest = solver->surviving; rest; rest &= rest - 1) {
            const struct route *route = &solver->ends[__builtin_ctzll(rest)];
            all_agree &= !route->was_lost && assumes(routes, route, choice);
        }
        if (all_agree && site_knowledge_learn(&routes->knowledge, choice->group, choice->form))
            solver->learnt_late |= solver->has_given_up;
    }
}

/*
 * The last choice that all surviving routes share. If they all give the same flow, it does not
 * matter which is right, and this is the last choice of `one`.
 */
static uint32_t last_sure_choice(const struct site_solver *solver, const struct route *one)
{
    uint32_t shared = one->last_choice;
    bool flows_differ = false;
    for (uint64_t rest = solver->surviving; rest; rest &= rest - 1) {
        const struct route *route = &solver->ends[__builtin_ctzll(rest)];
        flows_differ |= route->signature != one->signature || route->address != one->address;
        for (uint32_t other = route->last_choice; other != shared;) {
            uint32_t *later = other > shared ? &other : &shared;
            *later = routes_choice(&solver->routes, *later)->previous;
        }
    }
    return flows_differ ? shared : one->last_choice;
}

static struct site_plan plan_through(struct site_solver *solver, uint32_t last_choice)
{
    g_array_set_size(solver->steps, 0);
    for (uint32_t at = last_choice; at != NO_CHOICE;) {
        const struct site_choice *choice = routes_choice(&solver->routes, at);
        struct site_step step = {choice->site, choice->form};
        g_array_append_val(solver->steps, step);
        at = choice->previous;
    }
    return (struct site_plan){
        .is_made = true, .steps = (const void *)solver->steps->data, .count = solver->steps->len};
}

/* Ends the plan where the routes meet, to keep the gap short. A new plan starts from there. */
static void end_at_meeting(struct site_solver *solver, const struct route *one, uint32_t last_sure,
                           struct site_plan *plan)
{
    const struct site_choice *unsure = routes_choice(&solver->routes, one->last_choice);
    while (unsure->previous != last_sure)
        unsure = routes_choice(&solver->routes, unsure->previous);
    const struct route *met = &solver->meeting.route;
    plan->atoms_to_meeting = solver->meeting.atoms;
    plan->meeting = solver->calls_address = met->address;
    plan->is_local = unsure->transfers == met->transfers;
    solver->calls = met->calls;
}

static enum ending follow_to_next_address(struct site_solver *solver, struct lookahead *lookahead,
                                          struct etm4_packet *packet)
{
    struct routes *routes = &solver->routes;
    enum ending ending = follow_packet(solver, packet);
    while (ending == GOES_ON && routes->count > 0)
        ending =
            lookahead_next(lookahead, packet) ? follow_packet(solver, packet) : ENDS_UNCONFIRMED;
    routes->lacks_expected |= routes->steps_left <= 0;
    solver->surviving = 0;
    for (unsigned i = 0; i < routes->count && !routes->lacks_expected; i++) {
        routes->list[i].origin = (uint8_t)i;
        solver->ends[i] = routes->list[i];
        solver->surviving |= UINT64_C(1) << i;
    }
    return ending;
}

static void solve(struct site_solver *solver, struct etm4_interpreter *etm4,
                  const struct speculation *speculation, struct etm4_packet packet)
{
    struct routes *routes = &solver->routes;
    g_auto(Lookahead) lookahead = {0};
    lookahead_start(&lookahead, etm4->reader, speculation, &routes->steps_left);
    start_routes(solver, etm4);
    enum ending ending = follow_to_next_address(solver, &lookahead, &packet);
    bool is_complete = !routes->lacks_expected && !routes->lacks_unexpected;
    bool has_meeting = solver->meeting.atoms > 0;
    int level = arm_level_of(flow_writer_privilege(etm4->follower.writer));
    if (is_complete && ending == ENDS_AT_ADDRESS &&
        (!packet.has_core_state || packet.core_state.exception_level == level))
        look_further(solver, &lookahead, level);

    solver->calls.depth = 0;
    if ((!prefer_expected(solver) && !is_complete) || !solver->surviving) {
        solver->has_given_up = true;
        etm4_interpreter_skip_unplanned(
            etm4, is_complete && !routes->has_met_unlisted ? GAP_WRONG_IMAGE : GAP_UNKNOWN_PATCH);
        return;
    }
    const struct route *one = &solver->ends[__builtin_ctzll(solver->surviving)];
    if (ending != ENDS_UNCONFIRMED)
        learn_alternatives(solver, one);
    uint32_t last_choice = last_sure_choice(solver, one);
    etm4->plan = plan_through(solver, last_choice);
    solver->has_given_up |= last_choice != one->last_choice;
    if (last_choice != one->last_choice && has_meeting) {
        end_at_meeting(solver, one, last_choice, &etm4->plan);
    } else if (last_choice == one->last_choice && ending != ENDS_UNCONFIRMED) {
        solver->calls = one->calls;
        solver->calls_address = ending == ENDS_AT_ADDRESS ? one->address : 0;
    }
}

void site_solver_plan(struct site_solver *solver, struct etm4_interpreter *etm4,
                      const struct speculation *speculation, const struct etm4_packet *packet)
{
    bool executes =
        packet->type == ETM4_ATOMS || packet->type == ETM4_SOURCE_ADDRESS ||
        (packet->type == ETM4_EXCEPTION && etm4->follower.where != WHERE_AFTER_EXCEPTION);
    if (executes && !etm4->plan.is_made && etm4->follower.where != WHERE_UNKNOWN)
        solve(solver, etm4, speculation, *packet);
}
