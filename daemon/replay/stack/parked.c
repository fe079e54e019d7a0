#include "daemon/replay/stack/parked.h"

#include "daemon/replay/stack/frames.h"
#include "daemon/replay/stack/hooks.h"

#include <string.h>

enum {
    /* Past this many, the two most alike become one that keeps only the frames that they share. */
    MAX_PARKED = 24,
    MAX_ALTERNATIVES = 64,
    MANY = UINT16_MAX, /* a count of copies that is not known, and so never goes down */
};

/*
 * A stack that the thread has left. Its top frame is the place where it left. Counted with
 * g_rc_box.
 */
struct parked {
    struct budget *budget;
    unsigned copies; /* how many of the thread's stacks look like this */
    bool is_merged;  /* it is what several stacks share, above a hole */
    uint32_t count;
    struct stack_frame frames[];
};

/* The first `count` frames of a parked stack. */
struct parked_candidate {
    struct parked *parked;
    uint32_t count;
};

static size_t parked_size(uint32_t count)
{
    return sizeof(struct parked) + count * sizeof(struct stack_frame);
}

static struct parked *parked_new(const struct stack *stack, const struct stack_frame *lower,
                                 uint32_t lower_count, const struct stack_frame *upper,
                                 uint32_t upper_count)
{
    uint32_t count = lower_count + upper_count;
    budget_charge(stack->budget, RESOURCE_PROFILE_BYTES, parked_size(count));
    struct parked *parked = g_rc_box_alloc(parked_size(count));
    *parked = (struct parked){.budget = stack->budget, .copies = 1, .count = count};
    memcpy(parked->frames, lower, lower_count * sizeof *lower);
    memcpy(parked->frames + lower_count, upper, upper_count * sizeof *upper);
    return parked;
}

static void give_back_budget(void *pointer)
{
    const struct parked *parked = pointer;
    budget_give(parked->budget, RESOURCE_PROFILE_BYTES, parked_size(parked->count));
}

static void parked_release(void *parked)
{
    g_rc_box_release_full(parked, give_back_budget);
}

static void clear_alternative(void *alternative)
{
    parked_release(((struct parked_candidate *)alternative)->parked);
}

static GArray *alternatives_new(void)
{
    GArray *alternatives = g_array_new(false, false, sizeof(struct parked_candidate));
    g_array_set_clear_func(alternatives, clear_alternative);
    return alternatives;
}

static struct parked_candidate *alternative_at(const GArray *alternatives, guint index)
{
    return &g_array_index(alternatives, struct parked_candidate, index);
}

static void add_alternative(GArray *alternatives, struct parked *parked, uint32_t count)
{
    struct parked_candidate alternative = {g_rc_box_acquire(parked), count};
    g_array_append_val(alternatives, alternative);
}

void parked_reset(struct stack *stack, bool were_all)
{
    g_clear_pointer(&stack->parked, g_ptr_array_unref);
    g_clear_pointer(&stack->alternatives, g_array_unref);
    g_clear_pointer(&stack->merged_away, g_hash_table_unref);
    stack->knows_all_stacks = were_all;
}

/* How many frames the two have in common, from the top down. The bottom frames count too. */
static uint32_t count_shared(struct parked_candidate a, struct parked_candidate b)
{
    uint32_t shared = 0;
    for (; shared < MIN(a.count, b.count); shared++) {
        const struct stack_frame *x = &a.parked->frames[a.count - 1 - shared];
        const struct stack_frame *y = &b.parked->frames[b.count - 1 - shared];
        bool one_is_base = (shared + 1 == a.count) != (shared + 1 == b.count);
        if (x->kind != y->kind || x->resume.ip != y->resume.ip || one_is_base)
            break;
    }
    return shared;
}

static struct parked_candidate whole(struct parked *parked)
{
    return (struct parked_candidate){parked, parked->count};
}

/* ORs the `returned` filters of the top `count` frames of `other` into those before `into_end`. */
static void merge_return_filters(struct stack_frame *into_end, struct parked_candidate other,
                                 uint32_t count)
{
    for (uint32_t i = 1; i <= count; i++)
        (into_end - i)->returned |= other.parked->frames[other.count - i].returned;
}

/*
 * Notes the functions of all but the top `kept` frames, which are being dropped. A jump into one of
 * those may be to a stack that is no longer known.
 */
static void merge_away(struct stack *stack, const struct parked *parked, uint32_t kept)
{
    if (!stack->merged_away)
        stack->merged_away = g_hash_table_new(NULL, NULL);
    for (uint32_t i = 1; i + kept < parked->count; i++) {
        struct place site = frame_site(&parked->frames[i]);
        g_hash_table_insert(stack->merged_away, (void *)place_function(&site), (void *)site.dso);
    }
}

static void merge_most_alike(struct stack *stack)
{
    GPtrArray *all = stack->parked;
    guint best[2] = {0, 1};
    uint32_t most = 0;
    for (guint i = 0; i < all->len; i++) {
        for (guint j = i + 1; j < all->len; j++) {
            uint32_t shared = count_shared(whole(all->pdata[i]), whole(all->pdata[j]));
            if (shared > most) {
                most = shared;
                best[0] = i;
                best[1] = j;
            }
        }
    }
    struct parked *first = all->pdata[best[0]];
    most = MIN(most, first->count - 1);
    struct stack_frame hole = {.returned = UINT64_MAX, .kind = FRAME_HOLE};
    struct parked *merged = parked_new(stack, &hole, 1, first->frames + first->count - most, most);
    merge_return_filters(merged->frames + merged->count, whole(all->pdata[best[1]]), most);
    for (uint32_t i = 0; i < merged->count; i++)
        merged->frames[i].context = NO_CONTEXT;
    merged->copies = MANY;
    merged->is_merged = true;
    merge_away(stack, first, most);
    merge_away(stack, all->pdata[best[1]], most);
    g_ptr_array_remove_index(all, best[1]);
    g_ptr_array_remove_index(all, best[0]);
    g_ptr_array_add(all, merged);
}

/* Takes over the reference. If an equal stack is parked already, this only raises its `copies`. */
static void park(struct stack *stack, struct parked *parked)
{
    for (guint i = 0; i < stack->parked->len; i++) {
        struct parked *other = stack->parked->pdata[i];
        uint32_t shared = count_shared(whole(other), whole(parked));
        if (shared == other->count || (other->is_merged && shared == other->count - 1)) {
            merge_return_filters(other->frames + other->count, whole(parked), shared);
            if (other->is_merged)
                merge_away(stack, parked, shared);
            other->copies = MIN(other->copies + 1, MANY);
            parked_release(parked);
            return;
        }
    }
    g_ptr_array_add(stack->parked, parked);
    if (stack->parked->len > MAX_PARKED)
        merge_most_alike(stack);
}

/* Parks the running stack or, if its lower part is in doubt, each stack that it may be. */
static void park_current(struct stack *stack, const struct place *source)
{
    if (!stack->parked)
        stack->parked = g_ptr_array_new_with_free_func(parked_release);
    frames_push(stack, (struct stack_frame){.resume = *source, .kind = FRAME_LOCAL_CALL});
    const struct stack_frame *base = stack->frames;
    if (base->kind != FRAME_CHOICE) {
        park(stack, parked_new(stack, base, 1, base + 1, stack_depth(stack)));
        return;
    }
    for (guint i = 0; i < stack->alternatives->len; i++) {
        const struct parked_candidate *lower = alternative_at(stack->alternatives, i);
        uint32_t count = lower->count + stack_depth(stack) <= stack->max_depth ? lower->count : 1;
        struct parked *parked =
            parked_new(stack, lower->parked->frames, count, base + 1, stack_depth(stack));
        parked->frames[count - 1].returned |= base->returned;
        if (count < lower->count)
            parked->frames[0] = (struct stack_frame){.returned = UINT64_MAX, .kind = FRAME_HOLE};
        for (uint32_t j = count; j < parked->count; j++)
            parked->frames[j].context =
                NO_CONTEXT; /* they were worked out without the lower frames */
        park(stack, parked);
    }
}

/* Whether execution can go on at the target, in the function that the frame belongs to. */
static bool can_resume(const struct stack_frame *frame, const struct place *target)
{
    if (!frame_has_place(frame) || frame->resume.dso != target->dso)
        return false;
    if (frame->resume.ip == target->ip && frame_is_call(frame))
        return true;
    /* A longjmp leads to after a call of setjmp, so the function must have finished that call. */
    if (target->after_call && !(frame[-1].returned & stack_return_bit(target)))
        return false;
    struct place site = frame_site(frame);
    return places_share_function(target, &site) ||
           (target->after_call && !place_function(target) && !place_function(&site));
}

static bool fits_all(const GArray *alternatives, uint32_t count)
{
    for (guint i = 0; i < alternatives->len; i++) {
        if (alternative_at(alternatives, i)->count != count)
            return false;
    }
    return true;
}

static void push_frames(struct stack *stack, const struct stack_frame *frames, uint32_t count,
                        bool keep_contexts)
{
    for (uint32_t i = 0; i < count; i++) {
        stack->context = keep_contexts ? frames[i].context : NO_CONTEXT;
        frames_push(stack, frames[i]);
    }
}

static void unpark(struct stack *stack, struct parked *parked)
{
    if (parked->copies != MANY && --parked->copies == 0)
        g_ptr_array_remove(stack->parked, parked);
}

/* Takes ownership of the alternatives, and replaces the stack with the frames that they share. */
static void resume_alternatives(struct stack *stack, GArray *alternatives)
{
    g_clear_pointer(&stack->alternatives, g_array_unref);
    stack->alternatives = alternatives;
    if (alternatives->len == 0 || alternatives->len > MAX_ALTERNATIVES) {
        frames_restart(stack, FRAME_HOLE);
        return;
    }
    struct parked_candidate first = *alternative_at(alternatives, 0);
    uint32_t shared = first.count;
    for (guint i = 1; i < alternatives->len; i++) {
        uint32_t with_this = count_shared(first, *alternative_at(alternatives, i));
        shared = MIN(shared, with_this);
    }
    bool is_certain = fits_all(alternatives, shared);
    const struct stack_frame *from = first.parked->frames + first.count - shared;
    frames_restart(stack, is_certain ? from->kind : FRAME_CHOICE);
    push_frames(stack, from + is_certain, shared - is_certain, is_certain);
    for (guint i = 0; i < alternatives->len; i++) {
        struct parked_candidate *alternative = alternative_at(alternatives, i);
        merge_return_filters(stack->top + 1, *alternative,
                             MIN(stack_depth(stack) + 1, alternative->count));
        alternative->count -= shared;
    }
    if (!is_certain)
        return;
    stack->context =
        first.count < first.parked->count ? first.parked->frames[first.count].context : NO_CONTEXT;
    if (alternatives->len == 1)
        unpark(stack, first.parked);
    g_clear_pointer(&stack->alternatives, g_array_unref);
}

/* A longjmp leads to after a call that has finished; a switch of stacks, to after an open call. */
static bool is_like_longjmp(const struct stack *stack, const struct place *target)
{
    for (const struct stack_frame *frame = stack->top; frame > stack->frames; frame--) {
        if (frame_returns_to(frame, target))
            return false;
    }
    return target->after_call;
}

/*
 * A longjmp in a thread with one stack needs no parking, if only one frame fits. In that case this
 * unwinds to the frame, and returns true.
 */
static bool try_plain_jump(struct stack *stack, const struct place *target)
{
    if (stack->frames->kind == FRAME_CHOICE || !target->after_call)
        return false;
    struct stack_frame *found = NULL;
    for (struct stack_frame *frame = stack->top; frame > stack->frames; frame--) {
        if (!can_resume(frame, target))
            continue;
        if (found)
            return false;
        found = frame;
    }
    if (found)
        frames_pop_through(stack, found);
    return found != NULL;
}

/* Adds an alternative of which nothing is known, and which therefore shares no frame. */
static void add_unknown_stack(const struct stack *stack, GArray *alternatives)
{
    struct stack_frame hole = {.returned = UINT64_MAX, .kind = FRAME_HOLE};
    struct parked *unknown = parked_new(stack, &hole, 1, &hole, 0);
    unknown->copies = MANY;
    add_alternative(alternatives, unknown, 1);
    parked_release(unknown);
}

/* Parks the running stack. If the budget is spent, forgets all stacks instead and returns false. */
static bool try_to_park(struct stack *stack, const struct place *source)
{
    if (budget_is_spent(stack->budget, RESOURCE_PROFILE_BYTES)) {
        parked_reset(stack, false);
        frames_restart(stack, FRAME_HOLE);
        stack->overflows++;
        return false;
    }
    park_current(stack, source);
    return true;
}

static GArray *find_alternatives(const struct stack *stack, const struct place *target)
{
    GArray *alternatives = alternatives_new();
    for (guint i = 0; i < stack->parked->len; i++) {
        struct parked *parked = stack->parked->pdata[i];
        for (uint32_t j = 1; j < parked->count && alternatives->len <= MAX_ALTERNATIVES; j++) {
            if (can_resume(&parked->frames[j], target))
                add_alternative(alternatives, parked, j);
        }
    }
    return alternatives;
}

void parked_switch(struct stack *stack, const struct transfer *transfer)
{
    const struct place *target = &transfer->to;
    bool had_one_stack = !stack->parked || stack->parked->len == 0;
    bool may_be_another =
        !stack->knows_all_stacks && !(had_one_stack && is_like_longjmp(stack, target));
    if (had_one_stack && !may_be_another && try_plain_jump(stack, target))
        return;
    if (!try_to_park(stack, &transfer->from))
        return;
    /* A switch to a function's start begins a new stack. */
    if (transfer->block && transfer->block->switches_stack &&
        (place_starts_function(target) || hooks_may_take_longjmp(stack, target))) {
        frames_restart(stack, FRAME_BASE);
        return;
    }
    GArray *alternatives = find_alternatives(stack, target);
    may_be_another |=
        stack->merged_away && g_hash_table_contains(stack->merged_away, place_function(target));
    /*
     * The thread resumes a stack that it never left, such as another thread's fiber. From now on,
     * any stack that it resumes may be an unknown one.
     */
    if (alternatives->len == 0 && !may_be_another && transfer->block &&
        transfer->block->switches_stack)
        stack->knows_all_stacks = false;
    if (may_be_another)
        add_unknown_stack(stack, alternatives);
    resume_alternatives(stack, alternatives);
}

void parked_unwind(struct stack *stack, const struct transfer *transfer)
{
    g_clear_pointer(&stack->parked, g_ptr_array_unref);
    if (try_to_park(stack, &transfer->from))
        resume_alternatives(stack, find_alternatives(stack, &transfer->to));
}

bool parked_return(struct stack *stack, const struct place *target)
{
    GArray *left = alternatives_new();
    /* Only an ordinary return can rule an alternative out. */
    for (guint i = 0; target->after_call && i < stack->alternatives->len; i++) {
        struct parked_candidate alternative = *alternative_at(stack->alternatives, i);
        struct stack_frame *top = &alternative.parked->frames[alternative.count - 1];
        if (frame_returns_to(top, target))
            add_alternative(left, alternative.parked, alternative.count - 1);
        else if (top->kind == FRAME_HOLE || top->kind == FRAME_LOCAL_CALL)
            add_unknown_stack(stack, left);
    }
    bool fits = left->len > 0;
    if (!fits && target->after_call)
        stack->knows_all_stacks = false;
    resume_alternatives(stack, left);
    stack->top->returned |= stack_return_bit(target);
    return fits;
}

void stack_lose(struct stack *stack)
{
    frames_restart(stack, FRAME_HOLE);
    parked_reset(stack, false);
    stack->is_new_thread = stack->just_forked = false;
}

static void list_contexts(struct parked *parked, GPtrArray *contexts)
{
    for (uint32_t i = 0; i < parked->count; i++)
        g_ptr_array_add(contexts, &parked->frames[i].context);
}

void parked_list_contexts(const struct stack *stack, GPtrArray *contexts)
{
    for (guint i = 0; stack->parked && i < stack->parked->len; i++)
        list_contexts(stack->parked->pdata[i], contexts);
    for (guint i = 0; stack->alternatives && i < stack->alternatives->len; i++)
        list_contexts(alternative_at(stack->alternatives, i)->parked, contexts);
}

/* Returns its index among `copied`, to which it is added if need be. */
static uint32_t copy_one(const struct parked *parked, bool is_parked, GPtrArray *copied,
                         struct stack_copy *copy)
{
    guint index = copied->len;
    if (g_ptr_array_find(copied, parked, &index))
        return index;
    g_ptr_array_add(copied, (void *)parked);
    struct parked_copy own = {parked->count, parked->copies, parked->is_merged, is_parked};
    ARRAY_ADD(&copy->parked, &own);
    array_add_all(&copy->parked_frames, parked->frames, parked->count, sizeof *parked->frames);
    return copied->len - 1;
}

void parked_copy_all(const struct stack *stack, struct stack_copy *copy)
{
    g_autoptr(GPtrArray) copied = g_ptr_array_new();
    for (guint i = 0; stack->parked && i < stack->parked->len; i++)
        copy_one(stack->parked->pdata[i], true, copied, copy);
    for (guint i = 0; stack->frames->kind == FRAME_CHOICE && i < stack->alternatives->len; i++) {
        const struct parked_candidate *alternative = alternative_at(stack->alternatives, i);
        struct alternative_copy own = {copy_one(alternative->parked, false, copied, copy),
                                       alternative->count};
        ARRAY_ADD(&copy->alternatives, &own);
    }
    if (!stack->merged_away)
        return;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, stack->merged_away);
    for (struct merged_function own;
         g_hash_table_iter_next(&iterator, (void **)&own.function, (void **)&own.dso);)
        ARRAY_ADD(&copy->merged_away, &own);
}

void parked_restore(struct stack *stack, const struct stack_copy *copy)
{
    g_autoptr(GPtrArray) all = g_ptr_array_new_with_free_func(parked_release);
    size_t first = 0;
    if (copy->parked)
        stack->parked = g_ptr_array_new_with_free_func(parked_release);
    ARRAY_FOR_EACH(const struct parked_copy, own, copy->parked) {
        const struct stack_frame *frames =
            &g_array_index(copy->parked_frames, struct stack_frame, first);
        struct parked *parked = parked_new(stack, frames, own->frame_count, frames, 0);
        parked->copies = own->copies;
        parked->is_merged = own->is_merged;
        g_ptr_array_add(all, parked);
        if (own->is_parked)
            g_ptr_array_add(stack->parked, g_rc_box_acquire(parked));
        first += own->frame_count;
    }
    if (copy->alternatives)
        stack->alternatives = alternatives_new();
    ARRAY_FOR_EACH(const struct alternative_copy, own, copy->alternatives)
        add_alternative(stack->alternatives, all->pdata[own->parked], own->frame_count);
    if (copy->merged_away)
        stack->merged_away = g_hash_table_new(NULL, NULL);
    ARRAY_FOR_EACH(const struct merged_function, own, copy->merged_away)
        g_hash_table_insert(stack->merged_away, (void *)own->function, (void *)own->dso);
}

bool parked_copy_fits(const struct stack_copy *copy)
{
    guint parked = 0;
    ARRAY_FOR_EACH(const struct parked_copy, own, copy->parked)
        parked += own->is_parked;
    return parked <= MAX_PARKED && array_length(copy->alternatives) <= MAX_ALTERNATIVES &&
           array_length(copy->parked) <= MAX_PARKED + MAX_ALTERNATIVES;
}
