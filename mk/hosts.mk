# The cache beside other allocators. Needs Debian's libjemalloc2.

.PHONY: test-hosts

test-hosts: $(PROGRAMS)/tests/c/dlopen
	test -z "$$(LD_PRELOAD=libjemalloc.so.2 $< 2>&1 || echo failed)"
	set -e; for allocator in "" mimalloc jemalloc; do \
	    $(CARGO) run --quiet --locked --manifest-path tests/hosts/Cargo.toml --target-dir $(TARGET)/hosts --features "$$allocator"; done
