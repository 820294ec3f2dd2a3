// Memory for packed weights, cut from large blocks that the system may back with huge pages.
// Those spare the TLB, and being contiguous they fill the second-level cache evenly.
#pragma once

#include <stddef.h>

typedef struct Block Block;

typedef struct {
    char *bytes;  // zeroed, and aligned to a cache line; null when out of memory
    Block *block;
} WeightMemory;

WeightMemory weight_memory_take(size_t size);
// The same from the heap, as opening a block of huge pages costs more than a few products.
WeightMemory weight_memory_take_briefly(size_t size);
void weight_memory_release(WeightMemory memory);
