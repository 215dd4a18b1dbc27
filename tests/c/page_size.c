/* On a kernel whose pages are larger than the library was built for, opening says how to rebuild it. */
#define _GNU_SOURCE

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "expect.h"

/* Takes the place of the C library's, for the library too. No build is made for pages this large. */
long sysconf(int name) {
    long (*real)(int);
    if (name == _SC_PAGESIZE) return 256 << 10;
    *(void **)&real = dlsym(RTLD_NEXT, "sysconf");
    return real(name);
}

int main(void) {
    kvcache_t *cache;
    for (int attempt = 0; attempt < 2; attempt++) {
        EXPECT(kvcache_open(NULL, &cache) == KVCACHE_ERR_NO_MEMORY);
        EXPECT(strstr(kvcache_last_error(), "JEMALLOC_SYS_WITH_LG_PAGE"));
    }
    return 0;
}
