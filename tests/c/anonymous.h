/* The process's resident memory that no file backs, as the kernel counts it. */
#ifndef ANONYMOUS_H
#define ANONYMOUS_H

#include <unistd.h>

#include "expect.h"

static inline long anonymous_bytes(void) {
    long resident, shared;
    FILE *file = fopen("/proc/self/statm", "r");
    EXPECT(file && fscanf(file, "%*s %ld %ld", &resident, &shared) == 2);
    fclose(file);
    return (resident - shared) * sysconf(_SC_PAGESIZE);
}

#endif
