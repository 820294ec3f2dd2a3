#define _DEFAULT_SOURCE
#include "weight_memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "kernels.h"

#ifdef __SANITIZE_ADDRESS__
enum { PAGE = CACHE_LINE, SMALLEST_BLOCK = 0 };  // A block for each matrix, to catch overruns.
#else
enum { PAGE = 2 << 20, SMALLEST_BLOCK = 32 << 20 };  // Only the pages in use become resident.
#endif

struct Block {
    char *next, *end;
    size_t users;
};

static Block *open_block;
static atomic_flag busy = ATOMIC_FLAG_INIT;

static Block *new_block(size_t least) {
    const size_t size = round_up(larger(least, SMALLEST_BLOCK), PAGE);
    Block *block = calloc(sizeof(Block) + PAGE + size, 1);
    if (!block) return NULL;
    block->next = align(block + 1, PAGE);
    block->end = block->next + size;
#ifdef MADV_HUGEPAGE
    madvise(block->next, size, MADV_HUGEPAGE);
#endif
    return block;
}

WeightMemory weight_memory_take(size_t size) {
    size = round_up(size, CACHE_LINE);
    while (atomic_flag_test_and_set(&busy)) continue;
    if (!open_block || size > (size_t)(open_block->end - open_block->next)) {
        open_block = new_block(size);
    }
    WeightMemory memory = {NULL, open_block};
    if (open_block) {
        memory.bytes = open_block->next;
        open_block->next += size;
        open_block->users++;
    }
    atomic_flag_clear(&busy);
    return memory;
}

WeightMemory weight_memory_take_briefly(size_t size) {
    Block *block = calloc(sizeof(Block) + CACHE_LINE + size, 1);
    if (!block) return (WeightMemory){NULL, NULL};
    block->users = 1;
    return (WeightMemory){align(block + 1, CACHE_LINE), block};
}

void weight_memory_release(WeightMemory memory) {
    if (!memory.block) return;
    while (atomic_flag_test_and_set(&busy)) continue;
    const bool unused = --memory.block->users == 0;
    if (unused && open_block == memory.block) open_block = NULL;
    atomic_flag_clear(&busy);
    if (unused) free(memory.block);
}
