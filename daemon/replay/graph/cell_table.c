#include "daemon/replay/graph/cell_table.h"

enum {
    FIRST_SLOTS = 8
};

static void insert(struct cell_table *table, struct cell_table_key *key)
{
    uint32_t slot = cell_table_hash(*key);
    while (table->slots[slot & table->mask])
        slot++;
    table->slots[slot & table->mask] = key;
    table->count++;
}

struct cell_table *cell_table_add(struct cell_table *table, struct cell_table_key *key)
{
    if (!table || 8 * (uint64_t)table->count > 5 * (uint64_t)table->mask) {
        g_autofree struct cell_table *old = table;
        uint32_t slots = old ? 2 * (old->mask + 1) : FIRST_SLOTS;
        table = g_malloc0(sizeof *table + slots * sizeof table->slots[0]);
        table->mask = slots - 1;
        for (uint32_t slot = 0; old && slot <= old->mask; slot++) {
            if (old->slots[slot])
                insert(table, old->slots[slot]);
        }
    }
    insert(table, key);
    return table;
}
