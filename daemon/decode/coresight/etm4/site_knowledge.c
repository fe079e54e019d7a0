#include "daemon/decode/coresight/etm4/site_knowledge.h"

void site_knowledge_init(struct site_knowledge *knowledge)
{
    knowledge->forms = patch_groups_new();
    knowledge->doubted = patch_groups_new();
}

void site_knowledge_clear(struct site_knowledge *knowledge)
{
    g_hash_table_unref(knowledge->forms);
    g_hash_table_unref(knowledge->doubted);
}

uint64_t site_group_of(const struct patch_site *site, const struct image *image, int domain)
{
    if (site->group < SITE_SHARED_GROUPS)
        return site->group + (uint64_t)domain * SITE_SHARED_GROUPS;
    return site->group + image->serial * UINT64_C(0x9e3779b97f4a7c15);
}

int site_knowledge_form(const struct site_knowledge *knowledge, uint64_t group)
{
    return GPOINTER_TO_INT(g_hash_table_lookup(knowledge->forms, GSIZE_TO_POINTER(group))) - 1;
}

bool site_knowledge_doubts(const struct site_knowledge *knowledge, uint64_t group)
{
    return g_hash_table_contains(knowledge->doubted, GSIZE_TO_POINTER(group));
}

bool site_knowledge_learn(struct site_knowledge *knowledge, uint64_t group, unsigned form)
{
    return g_hash_table_insert(knowledge->forms, GSIZE_TO_POINTER(group),
                               GUINT_TO_POINTER(form + 1));
}

bool site_knowledge_doubt(struct site_knowledge *knowledge, uint64_t group)
{
    return g_hash_table_add(knowledge->doubted, GSIZE_TO_POINTER(group));
}
