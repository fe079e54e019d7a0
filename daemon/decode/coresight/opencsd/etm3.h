/*
 * Holds OpenCSD's ETMv3 elements back until later packets have completed them. An exception can
 * withdraw the last instruction, and does not say where it struck. If it struck just after an
 * indirect branch, the place is known only when its handler returns. One worker at a time may use
 * this.
 */
#pragma once

#include "daemon/decode/coresight/opencsd/elements.h"

/*
 * After this packet the library holds no instruction back. That leaves it to this queue to withdraw
 * cancelled instructions, which the library can do only for one that was alone in its header.
 */
#define ETM3_IGNORE_PACKET 0x66

struct etm3_queue;

/* The queue borrows `elements`, and passes each element on to it once that is complete. */
struct etm3_queue *etm3_queue_new(struct elements *elements);
void etm3_queue_free(struct etm3_queue *queue);

/* Each packet must come before its elements. Returns whether ETM3_IGNORE_PACKET must follow. */
bool etm3_queue_take_packet(struct etm3_queue *queue, const ocsd_etmv3_pkt *packet);
void etm3_queue_take_element(struct etm3_queue *queue, const ocsd_generic_trace_elem *element);

/* Gives up waiting, and passes everything on. */
void etm3_queue_flush(struct etm3_queue *queue);

/* Drops everything. */
void etm3_queue_reset(struct etm3_queue *queue);
