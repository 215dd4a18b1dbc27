/* kvcache and another Rust library in one program. */
#include <kvcache.h>

int32_t neighbour_answer(void);

int main(void) {
    kvcache_t *cache;
    int64_t sum;
    if (kvcache_open(NULL, &cache) != KVCACHE_OK) return 1;
    if (kvcache_incrby(cache, "k", 1, neighbour_answer(), &sum) != KVCACHE_OK) return 1;
    kvcache_close(cache);
    return sum == 42 ? 0 : 1;
}
