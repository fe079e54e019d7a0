#include "daemon/decode/coresight/etm4/routes.h"

#include "daemon/arch/arm/traits.h"
#include "daemon/decode/coresight/etm4/site_blocks.h"
#include "daemon/decode/engine/block_scanner.h"

enum {
    MAX_UNEXPECTED_ROUTES = MAX_ROUTES - 16, /* so that they cannot crowd out the others */
    MAX_CHOICES = 1 << 18,
    MAX_PLAIN_BLOCKS = 1024,
    STEPS_PER_SPLIT = 4,
};

/* How far the trace says that execution went. */
struct goal {
    enum {
        GOAL_ATOM,
        GOAL_SOURCE, /* to the branch at `address`, which is the first to be taken */
        GOAL_BEFORE, /* to `address`, with nothing to report on the way */
    } type;
    bool taken;
    uint64_t address;
};

/* How a return fits the route's own calls. Less is better. */
enum fit {
    FIT_EXACT,
    FIT_NO_RETURN,
    FIT_UNKNOWN_CALLER,
    FIT_NONE,
};

void routes_start(struct routes *routes, const struct route *first)
{
    routes->list[0] = *first;
    routes->list[0].forced_form = -1;
    routes->count = 1;
    g_array_set_size(routes->choices, NO_CHOICE + 1);
    routes->lacks_unexpected = routes->has_met_unlisted = false;
    routes->lacks_expected = routes->steps_left <= 0;
}

static void add_to_signature(struct route *route, uint64_t value)
{
    route->signature = (route->signature ^ route->signature >> 29 ^ value) * 0x9e3779b97f4a7c15;
}

static void lose_route(struct route *route)
{
    add_to_signature(route, ~route->address);
    route->state = ROUTE_LOST;
    route->was_lost = true;
    route->calls.depth = route->returns.depth = 0;
}

static int settled_form(const struct routes *routes, const struct route *route,
                        const struct patch_site *site, uint64_t group)
{
    if (site->kind != SITE_ALTERNATIVE) /* a static key can flip between two visits */
        return -1;
    int form = site_knowledge_form(&routes->knowledge, group);
    for (unsigned i = 0; i < route->assumption_count; i++) {
        const struct site_choice *choice = routes_choice(routes, route->assumptions[i]);
        form = choice->group == group ? choice->form : form;
    }
    return form < site->form_count ? form : -1;
}

static void split(struct routes *routes, const struct route *route, int form, bool is_unexpected)
{
    routes->steps_left -= STEPS_PER_SPLIT;
    if (is_unexpected && routes->count >= MAX_UNEXPECTED_ROUTES) {
        routes->lacks_unexpected = true;
    } else if (routes->count == MAX_ROUTES) {
        routes->lacks_expected = true;
    } else {
        routes->list[routes->count] = *route;
        routes->list[routes->count++].forced_form = form;
    }
}

/*
 * Returns the form that this route takes. A new route is appended for each other form, and is left
 * at the site.
 */
static unsigned choose(struct routes *routes, struct route *route, const struct patch_site *site,
                       const struct image *image)
{
    uint64_t group = site_group_of(site, image, flow_writer_privilege(routes->writer).domain);
    int settled = settled_form(routes, route, site, group);
    bool expects = settled < 0 && site->expected != SITE_NO_EXPECTATION &&
                   !site_knowledge_doubts(&routes->knowledge, group);
    int form = settled >= 0 ? settled : route->forced_form;
    if (form < 0) {
        form = expects ? site->expected : 0;
        for (int other = 0; other < site->form_count; other++) {
            if (other != form)
                split(routes, route, other, expects || route->is_unexpected);
        }
    }
    route->forced_form = -1;
    struct site_choice choice = {site,
                                 group,
                                 route->last_choice,
                                 route->transfers,
                                 (uint8_t)form,
                                 expects && form != site->expected};
    route->is_unexpected |= choice.is_unexpected;
    route->last_choice = routes->choices->len;
    g_array_append_val(routes->choices, choice);
    if (site->kind == SITE_ALTERNATIVE && settled < 0 && route->assumption_count < MAX_ASSUMPTIONS)
        route->assumptions[route->assumption_count++] = route->last_choice;
    routes->has_met_unlisted |= site->kind == SITE_FTRACE; /* it can call any trampoline */
    return (unsigned)form;
}

static const struct block *next_block(struct routes *routes, struct route *route,
                                      const struct mapped_range *range)
{
    if (!range->image)
        return NULL;
    routes->has_met_unlisted |= !range->image->sites.has_keys;
    bool waits_are_traced = routes->config->waits_are_traced;
    const struct patch_site *site = NULL;
    const struct block *block = site_blocks_before(range, route->address, waits_are_traced, &site);
    if (!site)
        return block;
    return site_blocks_of_form(range, site, choose(routes, route, site, range->image),
                               waits_are_traced);
}

static void push_return(const struct routes *routes, struct route *route, uint64_t address)
{
    if (routes->config->return_stack && !routes->returns_are_paused)
        call_stack_push(&route->returns, address);
}

static bool pass_block(const struct routes *routes, struct route *route,
                       const struct mapped_range *range, const struct block *block, bool taken)
{
    uint64_t start = route->address;
    route->address += block->size;
    if (!taken || !block->is_branch)
        return block->may_fall_through;
    add_to_signature(route, route->address);
    route->transfers += block->indirect || block->kind == BLOCK_CALL;
    if (block->kind == BLOCK_CALL && (block->indirect || block->target != block->size))
        call_stack_push(&route->calls, route->address);
    if (block->indirect) {
        route->state = ROUTE_AFTER_BRANCH;
        route->branch_kind = block->kind;
        route->pushes_return = block->kind == BLOCK_CALL;
        if (block->switches_stack)
            route->calls.depth = 0;
        route->returns_to_caller = block->kind == BLOCK_RETURN && !block->switches_stack &&
                                   !arm_returns_by_other_register(range, route->address - 4);
        return true;
    }
    if (block->kind == BLOCK_CALL)
        push_return(routes, route, route->address);
    route->address = start + (uint64_t)block->target;
    add_to_signature(route, route->address);
    return true;
}

static enum fit fit_return(const struct routes *routes, struct route *route, uint64_t target)
{
    uint64_t expected = call_stack_return(&route->calls);
    if (expected == target)
        return FIT_EXACT;
    const struct mapped_range *range = flow_writer_resolve(routes->writer, target);
    /* Tracers replace return addresses with their own, which follow no call. */
    bool is_plain =
        route->returns_to_caller && range->image && arm_is_after_call(range, target, ARM_A64);
    if (is_plain)
        return expected == CALL_UNKNOWN ? FIT_UNKNOWN_CALLER : FIT_NONE;
    route->calls.depth = 0;
    return FIT_NO_RETURN;
}

/* The trace gives the next instruction's address. */
static enum fit arrive(const struct routes *routes, struct route *route, uint64_t target)
{
    enum fit fit = FIT_NO_RETURN;
    if (route->state == ROUTE_AT_ADDRESS && route->address != target)
        fit = FIT_NONE;
    if (route->state == ROUTE_AFTER_BRANCH) {
        if (route->pushes_return)
            push_return(routes, route, route->address);
        if (route->branch_kind == BLOCK_RETURN)
            fit = fit_return(routes, route, target);
        else if (route->branch_kind == BLOCK_EXCEPTION_RETURN)
            call_stack_leave_exception(&route->calls);
    }
    route->state = ROUTE_AT_ADDRESS;
    route->address = target;
    return route->was_lost && fit == FIT_UNKNOWN_CALLER ? FIT_NO_RETURN : fit;
}

/* No address has followed an indirect branch, so the unit's return stack must have it. */
static bool take_elided_return(const struct routes *routes, struct route *route)
{
    uint64_t target = call_stack_return(&route->returns);
    if (target != CALL_UNKNOWN) {
        add_to_signature(route, target);
        return arrive(routes, route, target) != FIT_NONE;
    }
    bool is_partial = routes->returns_are_partial || route->was_lost;
    lose_route(route);
    return routes->config->uses_q || (routes->config->return_stack && is_partial);
}

/* Returns whether the route fits. */
static bool advance(struct routes *routes, struct route *route, const struct goal *goal)
{
    if (route->state == ROUTE_AFTER_BRANCH && !take_elided_return(routes, route))
        return false;
    for (unsigned passed = 0; route->state != ROUTE_LOST; passed++) {
        if (goal->type == GOAL_BEFORE && route->address == goal->address)
            return true;
        routes->lacks_expected |= --routes->steps_left <= 0 || routes->choices->len > MAX_CHOICES;
        if (routes->lacks_expected || passed == MAX_PLAIN_BLOCKS)
            return false;
        const struct mapped_range *range = flow_writer_resolve(routes->writer, route->address);
        const struct block *block = next_block(routes, route, range);
        if (!block) {
            lose_route(route);
        } else if (goal->type == GOAL_BEFORE && goal->address - route->address < block->size) {
            route->address = goal->address;
        } else if (block->kind == BLOCK_PLAIN && !block->is_undefined) {
            route->address += block->size;
        } else {
            uint64_t last = route->address + block->size - block->last_size;
            bool is_reached = goal->type == GOAL_ATOM || last == goal->address;
            if (block->is_undefined || goal->type == GOAL_BEFORE ||
                (goal->type == GOAL_SOURCE && last > goal->address) ||
                !pass_block(routes, route, range, block, is_reached && goal->taken))
                return false;
            if (is_reached)
                return true;
        }
    }
    return true;
}

static void drop(struct routes *routes, unsigned index)
{
    if (index != --routes->count)
        routes->list[index] = routes->list[routes->count];
}

static void advance_all(struct routes *routes, struct goal goal)
{
    routes->steps_left -= routes->count;
    for (unsigned i = 0; i < routes->count;) {
        if (advance(routes, &routes->list[i], &goal))
            i++;
        else
            drop(routes, i);
    }
}

void routes_follow_atom(struct routes *routes, bool taken)
{
    advance_all(routes, (struct goal){.type = GOAL_ATOM, .taken = taken});
}

void routes_follow_source_address(struct routes *routes, uint64_t address)
{
    advance_all(routes, (struct goal){GOAL_SOURCE, true, address});
}

/*
 * If one route returns to a call that it made, then routes that return here with an unknown caller
 * are dropped too, as they would have to be in a recursion.
 */
void routes_follow_address(struct routes *routes, uint64_t address)
{
    enum fit fits[MAX_ROUTES];
    enum fit limit = FIT_NONE;
    for (unsigned i = 0; i < routes->count; i++) {
        fits[i] = arrive(routes, &routes->list[i], address);
        limit = fits[i] == FIT_EXACT ? FIT_UNKNOWN_CALLER : limit;
    }
    for (unsigned i = routes->count; i-- > 0;) {
        if (fits[i] >= limit)
            drop(routes, i);
        else if (routes->returns_are_paused)
            routes->list[i].returns.depth = 0;
    }
    routes->returns_are_paused = false;
}

void routes_follow_exception(struct routes *routes, uint64_t resume, bool at_target)
{
    if (at_target)
        routes_follow_address(routes, resume);
    else
        advance_all(routes, (struct goal){.type = GOAL_BEFORE, .address = resume});
    for (unsigned i = 0; i < routes->count; i++)
        call_stack_push(&routes->list[i].calls, CALL_UNKNOWN);
}

void routes_follow_trace_info(struct routes *routes)
{
    routes->returns_are_partial = false;
    routes->returns_are_paused = true;
    for (unsigned i = 0; i < routes->count; i++) {
        struct route *route = &routes->list[i];
        /* See follower_take_sync_point(). */
        route->returns.depth = route->state == ROUTE_AFTER_BRANCH && route->returns.depth > 0;
        route->pushes_return = false;
    }
}

bool routes_have_met(const struct routes *routes)
{
    const struct route *first = &routes->list[0];
    bool differ = false;
    for (const struct route *route = first; route < first + routes->count; route++) {
        if (route->state != ROUTE_AT_ADDRESS || route->address != first->address ||
            route->transfers != first->transfers ||
            !call_stacks_equal(&route->calls, &first->calls))
            return false;
        differ |= route->signature != first->signature;
    }
    return differ && !routes->lacks_unexpected;
}
