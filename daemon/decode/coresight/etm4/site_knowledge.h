/*
 * What one chunk's trace has shown of the kernel's patch sites. Nothing is kept between chunks, so
 * that no result depends on the order in which they are decoded. One worker at a time may use it.
 */
#pragma once

#include "daemon/image/image.h"

struct site_knowledge {
    GHashTable *forms;   /* by group, an alternative's form plus one */
    GHashTable *doubted; /* groups that may not be in their expected form */
};

void site_knowledge_init(struct site_knowledge *knowledge);
void site_knowledge_clear(struct site_knowledge *knowledge);

/* A number for the site's group that tells it from those of other images and other kernels. */
uint64_t site_group_of(const struct patch_site *site, const struct image *image, int domain);

/* -1 if it is not known. */
int site_knowledge_form(const struct site_knowledge *knowledge, uint64_t group);
bool site_knowledge_doubts(const struct site_knowledge *knowledge, uint64_t group);

/* These return true if the group is new to the table. */
bool site_knowledge_learn(struct site_knowledge *knowledge, uint64_t group, unsigned form);
bool site_knowledge_doubt(struct site_knowledge *knowledge, uint64_t group);
