#include "daemon/arch/arm/unwind.h"

#include "daemon/arch/arm/traits.h"
#include "daemon/image/functions.h"

#include <string.h>

enum {
    MAX_FRAMES = 4096
};

/* Where a frame record keeps the caller's frame pointer and the return address. */
struct layout {
    int8_t caller;
    int8_t address;
};

static const struct layout a64_layouts[] = {{0, 8}};
/* For Clang, GCC, and the old APCS. T32 code has only the first. */
static const struct layout a32_layouts[] = {{0, 4}, {-4, 0}, {-12, -4}};

struct frame_walk {
    struct machine *machine;
    const struct stack_sample *sample;
    struct unwound *result;
    struct moment moment;
};

static struct mapped_range resolve(const struct frame_walk *walk, uint64_t address)
{
    int64_t changes = POSITION_NEVER;
    return machine_resolve(walk->machine, walk->result->view.thread, NO_ID, NO_DOMAIN, address,
                           &walk->moment, &changes);
}

static struct place place_in(const struct mapped_range *range, uint64_t address,
                             enum instruction_set mode)
{
    uint64_t offset = address - range->bias;
    return flow_place(&(struct flow_code){range->dso, range->bias, false},
                      range->image ? image_symbol_at(range->image, offset) : NULL, offset,
                      (uint8_t)mode);
}

static bool check_return_address(const struct frame_walk *walk, uint64_t address,
                                 enum instruction_set mode, struct unwound_frame *frame)
{
    struct mapped_range range = resolve(walk, address - 2);
    if (!range.image || range.global || address % (mode == ARM_T32 ? 2 : 4) != 0)
        return false;
    *frame = (struct unwound_frame){0};
    frame->call_size = arm_call_before_address(&range, address, mode, &frame->callee);
    frame->place =
        place_moved(place_in(&range, address - frame->call_size, mode), frame->call_size);
    frame->place.is_return_address = true;
    return frame->call_size > 0;
}

static bool read_return_address(const struct frame_walk *walk, uint64_t value,
                                struct unwound_frame *frame)
{
    /* An authentication code fills the bits above the address, however many those are. */
    static const unsigned address_bits[] = {52, 48, 47, 42, 39, 36};
    if (walk->sample->mode != ARM_A64)
        return check_return_address(walk, (uint32_t)value & ~1U, value & 1 ? ARM_T32 : ARM_A32,
                                    frame);
    for (size_t i = 0; i < G_N_ELEMENTS(address_bits); i++) {
        uint64_t address = value & ((UINT64_C(1) << address_bits[i]) - 1);
        if (check_return_address(walk, address, ARM_A64, frame))
            return true;
        if (address == value && resolve(walk, address).dso)
            break;
    }
    return false;
}

static const struct unwound_frame *last_frame(const struct frame_walk *walk)
{
    const GArray *frames = walk->result->frames;
    return &g_array_index(frames, struct unwound_frame, frames->len - 1);
}

static const struct function *function_of(const struct unwound_frame *frame)
{
    const struct image *image = place_image(&frame->place);
    return image ? image_function_at(image, frame->place.offset - frame->call_size) : NULL;
}

static bool calls_directly(const struct unwound_frame *caller, const struct unwound_frame *callee)
{
    const struct function *function = function_of(callee);
    return function && caller->callee == callee->place.ip - callee->place.offset + function->offset;
}

/* Whether the call's target is unknown: it is indirect, or leads to a stub or to unknown code. */
static bool has_unknown_target(const struct frame_walk *walk, const struct unwound_frame *caller)
{
    if (caller->callee == 0)
        return true;
    struct mapped_range range = resolve(walk, caller->callee);
    const struct function *function =
        range.image ? image_function_at(range.image, caller->callee - range.bias) : NULL;
    return !function || function->is_stub;
}

static void add_frame(struct frame_walk *walk, struct unwound_frame frame)
{
    frame.is_sure |= calls_directly(&frame, last_frame(walk));
    g_array_append_val(walk->result->frames, frame);
}

static bool read_word(const struct stack_sample *sample, uint64_t address, uint64_t *value)
{
    gsize size = 0;
    const uint8_t *bytes = sample->stack ? g_bytes_get_data(sample->stack, &size) : NULL;
    size_t width = sample->mode == ARM_A64 ? 8 : 4;
    *value = 0;
    if (address % width != 0 || size < width || address - sample->registers[ARM_SP] > size - width)
        return false;
    memcpy(value, bytes + (address - sample->registers[ARM_SP]), width);
    *value = GUINT64_FROM_LE(*value);
    return true;
}

struct frame_record {
    struct unwound_frame frame;
    uint64_t caller;
};

/* Reads the record of the function that `callee` is in. */
static bool read_record(const struct frame_walk *walk, uint64_t fp,
                        const struct unwound_frame *callee, struct frame_record *record)
{
    const struct stack_sample *sample = walk->sample;
    enum instruction_set mode = callee->place.mode;
    const struct layout *layouts = mode == ARM_A64 ? a64_layouts : a32_layouts;
    size_t count = mode == ARM_A32 ? G_N_ELEMENTS(a32_layouts) : 1;
    bool found = false;
    for (const struct layout *layout = layouts; layout < layouts + count; layout++) {
        struct frame_record guess;
        uint64_t address = 0;
        if (!read_word(sample, fp + (uint64_t)layout->caller, &guess.caller) ||
            !read_word(sample, fp + (uint64_t)layout->address, &address) ||
            !read_return_address(walk, address, &guess.frame))
            continue;
        if (calls_directly(&guess.frame, callee)) {
            *record = guess;
            return true;
        }
        /* GCC's Thumb code points r7 at its locals, which may hold old return addresses. */
        bool leads_on = guess.caller > fp || guess.frame.place.mode != mode;
        if (mode == ARM_T32 && !(leads_on && has_unknown_target(walk, &guess.frame)))
            continue;
        if (!found || (record->caller <= fp && leads_on))
            *record = guess;
        found = true;
    }
    return found;
}

/*
 * A function that has made no frame record, or not yet, has its return address in lr.
 * Returns the frame pointer to go on with.
 */
static uint64_t take_link_register(struct frame_walk *walk, uint64_t fp)
{
    struct unwound_frame sampled = *last_frame(walk);
    struct unwound_frame linked;
    struct frame_record record;
    bool has_record = read_record(walk, fp, &sampled, &record);
    if (!read_return_address(walk, walk->sample->registers[ARM_LR], &linked))
        return fp;
    bool is_direct = calls_directly(&linked, &sampled);
    bool is_in_itself = function_of(&linked) && function_of(&linked) == function_of(&sampled);
    if (has_record && (record.frame.place.ip == linked.place.ip ||
                       (calls_directly(&record.frame, &sampled) && (is_in_itself || !is_direct))))
        return fp;
    /* AArch32 code returns without restoring lr, so there it may be a deeper call's. */
    if (is_in_itself || !(is_direct || walk->sample->mode == ARM_A64))
        return fp;
    linked.is_sure = true;
    add_frame(walk, linked);
    /* In GCC's A32 code, a leaf function saves the frame pointer but not lr. */
    uint64_t saved = 0;
    if (sampled.place.mode == ARM_A32 && !read_record(walk, fp, &linked, &record) &&
        read_word(walk->sample, fp, &saved) && saved > fp)
        return saved;
    return fp;
}

static void walk_records(struct frame_walk *walk)
{
    const struct stack_sample *sample = walk->sample;
    uint64_t fp = take_link_register(walk, sample->mode == ARM_T32 ? sample->registers[ARM_R7]
                                                                   : sample->registers[ARM_FP]);
    /* A32 and T32 code keep their records in different registers, and neither saves the other's. */
    uint64_t other_fp =
        sample->mode == ARM_T32 ? sample->registers[ARM_FP] : sample->registers[ARM_R7];
    enum instruction_set mode = sample->mode;
    uint64_t floor = 0;
    while (walk->result->frames->len < MAX_FRAMES) {
        struct unwound_frame callee = *last_frame(walk);
        bool changes_mode = callee.place.mode != mode;
        if (changes_mode) {
            uint64_t kept = fp;
            fp = other_fp;
            other_fp = kept;
            mode = callee.place.mode;
        }
        struct frame_record record;
        if (fp <= floor || !read_record(walk, fp, &callee, &record) ||
            (changes_mode && !calls_directly(&record.frame, &callee)))
            break;
        add_frame(walk, record.frame);
        floor = fp;
        fp = record.caller;
    }
    /* The first function of a thread clears the frame pointer. */
    walk->result->rooted = fp == 0 && floor != 0 && mode == ARM_A64;
}

static void check_callchain(struct frame_walk *walk)
{
    const GArray *callchain = walk->sample->callchain;
    struct unwound_frame frame;
    for (guint i = 1; i < MIN(callchain->len, MAX_FRAMES); i++) {
        uint64_t value = g_array_index(callchain, uint64_t, i);
        bool may_be_thumb = walk->sample->mode != ARM_A64;
        if (!read_return_address(walk, value, &frame) &&
            !(may_be_thumb && read_return_address(walk, value | 1, &frame)))
            break;
        add_frame(walk, frame);
    }
}

struct unwound *arm_unwind(struct machine *machine, const struct stack_sample *sample)
{
    struct unwound *result = g_atomic_rc_box_new0(struct unwound);
    struct frame_walk walk = {
        machine, sample, result, {sample->position, sample->position, sample->position}};
    result->position = sample->position;
    result->view = machine_view_thread(machine, sample->tid, NO_ID, 0, &walk.moment);
    result->frames = g_array_new(false, false, sizeof(struct unwound_frame));
    uint64_t pc = sample->callchain ? g_array_index(sample->callchain, uint64_t, 0)
                                    : sample->registers[ARM_PC];
    pc &= ~ARM_THUMB_BIT;
    struct mapped_range range = resolve(&walk, pc);
    struct unwound_frame first = {.place = place_in(&range, pc, sample->mode)};
    g_array_append_val(result->frames, first);
    if (sample->callchain)
        check_callchain(&walk);
    else
        walk_records(&walk);

    const struct unwound_frame *outermost = last_frame(&walk);
    const struct function *function = function_of(outermost);
    if (function && outermost->place.dso->image->entry == function->offset)
        result->rooted = true;
    return result;
}
