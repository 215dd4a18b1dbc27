# The cache beside other allocators. Needs Debian's libjemalloc2.

.PHONY: test-hosts test-hosts-in-c test-hosts-in-rust

test-hosts: test-hosts-in-c test-hosts-in-rust

test-hosts-in-c: $(PROGRAMS)/tests/c/dlopen
	test -z "$$(LD_PRELOAD=libjemalloc.so.2 $< 2>&1 || echo failed)"
	test -z "$$(_RJEM_MALLOC_CONF=prof:true,abort_conf:true,retain:false $< 2>&1 || echo failed)"

test-hosts-in-rust:
	set -e; for allocator in "" mimalloc jemalloc; do \
	    $(CARGO) run --quiet --locked --manifest-path tests/hosts/Cargo.toml --target-dir $(TARGET)/hosts --features "$$allocator"; done
	@# A Rust host's jemalloc does take options, and one that defeats the limit is refused.
	_RJEM_MALLOC_CONF=retain:false $(TARGET)/hosts/debug/kvcache-host 2>&1 | grep -q 'take `retain:false` out'
