#include "daemon/render/call_tree.h"

void call_tree_init(struct call_tree *tree)
{
    *tree = (struct call_tree){
        .unrooted = g_array_new(false, false, sizeof(uint32_t)),
        .places = g_array_new(false, false, sizeof(struct place_count)),
    };
    call_tree_reserve(tree, 1);
    call_tree_append(tree, TOP_CONTEXT, NO_PLACE, NO_PLACE);
}

void call_tree_clear(struct call_tree *tree)
{
    g_clear_pointer(&tree->contexts, g_free);
    g_clear_pointer(&tree->slots, g_free);
    g_clear_pointer(&tree->unrooted, g_array_unref);
    g_clear_pointer(&tree->places, g_array_unref);
    g_clear_pointer(&tree->hidden, g_array_unref);
}

void call_tree_reserve(struct call_tree *tree, uint32_t count)
{
    if (count <= tree->capacity - tree->end)
        return;
    tree->capacity = tree->end + MAX(count, tree->end / 2) + tree->end / 2;
    tree->contexts = g_renew(struct context, tree->contexts, tree->capacity);
}

void call_tree_reserve_to_find(struct call_tree *tree, uint32_t count)
{
    call_tree_reserve(tree, count);
    size_t most = (size_t)tree->end + count;
    size_t mask = ((size_t)1 << g_bit_storage(most + most / 4)) - 1;
    if (mask <= tree->slot_mask)
        return;
    g_free(tree->slots);
    tree->slots = g_new0(uint32_t, mask + 1);
    tree->slot_mask = mask;
    for (uint32_t i = TOP_CONTEXT + 1; i < tree->end; i++) {
        const struct context *context = &tree->contexts[i];
        if (tree->contexts[context->parent].first_child != i)
            *call_tree_slot(tree, context->parent, context->function, context->site) = i;
    }
}

static int compare_places(const void *left, const void *right)
{
    const struct place_count *a = left;
    const struct place_count *b = right;
    return a->place != b->place ? (a->place > b->place) - (a->place < b->place)
                                : (a->context > b->context) - (a->context < b->context);
}

void call_tree_sum_places(struct call_tree *tree)
{
    g_array_sort(tree->places, compare_places);
    struct place_count *list = (void *)tree->places->data;
    guint count = 0;
    for (guint i = 0; i < tree->places->len; i++) {
        if (count > 0 && compare_places(&list[count - 1], &list[i]) == 0)
            list[count - 1].instructions += list[i].instructions;
        else
            list[count++] = list[i];
    }
    g_array_set_size(tree->places, tree->sorted_places = count);
}

void call_tree_tidy_places(struct call_tree *tree)
{
    if (tree->places->len / 4 > MAX(tree->sorted_places, 4 * tree->end))
        call_tree_sum_places(tree);
}
