/* Assertions that NDEBUG cannot turn off, and that say what the library said. */
#ifndef EXPECT_H
#define EXPECT_H

#include <stdio.h>
#include <stdlib.h>

#include <kvcache.h>

__attribute__((noreturn)) static inline void unexpected(const char *what, const char *file, int line) {
    fprintf(stderr, "%s:%d: expected %s (last error: %s)\n", file, line, what, kvcache_last_error());
    _Exit(1);
}

#define EXPECT(...) ((__VA_ARGS__) ? (void)0 : unexpected(#__VA_ARGS__, __FILE__, __LINE__))
#define EXPECT_OK(call) EXPECT((call) == KVCACHE_OK)

/* A string literal as a pointer and a length. */
#define BYTES(literal) literal, sizeof literal - 1

#endif
