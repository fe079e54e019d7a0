/* An instruction that a client may ask for details of, such as its source line or its text. */
#pragma once

#include "daemon/flow/flow.h"

enum code_role {
    CODE_SAMPLED,        /* a sample's own ip: only this gets insn and disasm */
    CODE_FRAME,          /* an instruction in a callchain or a profile */
    CODE_RETURN_ADDRESS, /* its line is that of the call before it */
};

struct code_point {
    struct image *image; /* NULL if there is no code */
    uint64_t offset;
    uint64_t address; /* at run time */
    uint8_t mode;     /* as in struct block */
    enum code_role role;
    bool is_poked; /* of a sampled point: the image may not have the bytes that ran */
};

static inline struct code_point place_code_point(const struct place *place, bool is_sampled)
{
    enum code_role role = place->is_return_address ? CODE_RETURN_ADDRESS : CODE_FRAME;
    return (struct code_point){place_image(place),
                               place->offset,
                               place->ip,
                               place->mode,
                               is_sampled ? CODE_SAMPLED : role,
                               is_sampled && place->dso && dso_is_poked(place->dso, place->offset)};
}
