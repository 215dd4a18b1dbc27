# make test-compilers    every C and C++ source with GCC and clang, and their tests as clang builds them
# make test-sanitizers   the tests that use threads, under the ThreadSanitizer of each compiler
# make test-portable     the Rust and C tests, on the POSIX layer that macOS uses
# make test-musl, make test-aarch64   the tests on those platforms; see docs/platforms.md
# make link-macos        links for macOS, and runs nothing

.PHONY: test-compilers test-sanitizers test-portable test-musl test-aarch64 link-macos

# Usage: $(call test_c_as,DIRECTORY) VARIABLE=VALUE...
test_c_as = $(MAKE) --no-print-directory test-c PREBUILT=$(RELEASE) PROGRAMS=$(PROGRAMS)/$(1)

test-compilers: $(LIBRARY)
	WARNINGS='$(WARNINGS)' tests/platforms/compilers.sh
	+$(call test_c_as,clang) CC=clang CXX=clang++ CFLAGS=-O1 CXXFLAGS=-O0

# A sanitizer replaces the allocator and the loader's calls, and its memory is resident too.
# Nor does it allow a thread in a forked child, which `metrics` starts.
UNSANITIZED := dlopen huge_pages page_size process resident demo metrics
TSAN := -g -fsanitize=thread
MISTAKES := after-reads other-key in-callback in-buffer in-value

test-sanitizers: $(LIBRARY)
	+$(call test_c_as,tsan-gcc) CC=gcc CXX=g++ CFLAGS='$(TSAN)' CXXFLAGS='$(TSAN)' SKIP='$(UNSANITIZED)'
	+$(call test_c_as,tsan-clang) CC=clang CXX=clang++ CFLAGS='$(TSAN)' CXXFLAGS='$(TSAN)' SKIP='$(UNSANITIZED)'
	@set -e; for program in $(PROGRAMS)/tsan-*/tests/c/threads; do for mistake in $(MISTAKES); do \
	    echo "$$program $$mistake"; $$program $$mistake 2>&1 | grep -q "Location is global 'shared'"; done; done

test-portable test-musl test-aarch64 link-macos:
	tests/platforms/$(lastword $(subst -, ,$@)).sh
