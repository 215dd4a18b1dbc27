# `make bench` runs the default suites; BENCH chooses others, and passes options:
#   make bench BENCH="speed --cells small"
#   make bench BENCH=--help

BENCH ?=

.PHONY: bench
bench: all
	KVCACHE_LIBRARY=$(LIBRARY) $(CARGO) run --release --locked --manifest-path bench/Cargo.toml -- $(BENCH)
