# `make bench` runs the default suites. BENCH names others, and passes options:
#   make bench BENCH="speed --cells small"
#   make bench BENCH=--help

BENCH ?=
INTERFACES := $(PROGRAMS)/bench/interfaces

.PHONY: bench bench-interfaces lint-bench test-bench

# The programs of `interfaces` are built when BENCH names that suite, or names none.
bench: all $(if $(filter interfaces,$(BENCH))$(filter -%,$(firstword $(BENCH) -)),bench-interfaces)
	@KVCACHE_LIBRARY=$(LIBRARY) KVCACHE_INTERFACES=$(INTERFACES) KVCACHE_PEER_LIMITS=$(TARGET)/peer-limits.json \
	    $(CARGO) run --release --locked --manifest-path bench/Cargo.toml -- $(BENCH)

# With the library's lock file, the Rust program gets the same dependencies as the library.
bench-interfaces: $(INTERFACES)/from_c $(INTERFACES)/from_cpp
	cp Cargo.lock bench/interfaces/
	$(CARGO) build --release --manifest-path bench/interfaces/Cargo.toml --target-dir $(TARGET)/interfaces
	cp $(TARGET)/interfaces/release/from_rust $(INTERFACES)/

$(INTERFACES)/from_c $(INTERFACES)/from_cpp: bench/interfaces/workload.h

lint-bench:
	$(CARGO) fmt --manifest-path bench/Cargo.toml --check
	$(CARGO) clippy --locked --manifest-path bench/Cargo.toml --all-targets -- -D warnings
	cp Cargo.lock bench/interfaces/
	$(CARGO) fmt --manifest-path bench/interfaces/Cargo.toml --check
	$(CARGO) clippy --manifest-path bench/interfaces/Cargo.toml --target-dir $(TARGET) -- -D warnings
	$(CC) -std=c99 $(WARNINGS) -Iinclude -fsyntax-only bench/interfaces/from_c.c
	$(CXX) -std=c++17 $(WARNINGS) -Iinclude -fsyntax-only bench/interfaces/from_cpp.cpp

# The benchmark's own tests: its requests, its checks and its reference policies.
test-bench:
	$(CARGO) test --locked --manifest-path bench/Cargo.toml
