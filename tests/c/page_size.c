/* On a kernel whose pages are larger than the library was built for, opening says how to rebuild it. */
#include <string.h>
#include <unistd.h>

#include "expect.h"

long __sysconf(int name);

/* Takes the place of glibc's, for the library too. No build is made for pages this large. */
long sysconf(int name) { return name == _SC_PAGESIZE ? 256 << 10 : __sysconf(name); }

int main(void) {
    kvcache_t *cache;
    for (int attempt = 0; attempt < 2; attempt++) {
        EXPECT(kvcache_open(NULL, &cache) == KVCACHE_ERR_NO_MEMORY);
        EXPECT(strstr(kvcache_last_error(), "JEMALLOC_SYS_WITH_LG_PAGE"));
    }
    return 0;
}
