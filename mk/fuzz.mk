# `make fuzz` runs each target in fuzz/ for FUZZ_SECONDS. It needs `cargo install --locked cargo-fuzz`.

FUZZ_SECONDS ?= 60
FUZZ_TARGETS := $(basename $(notdir $(wildcard fuzz/fuzz_targets/*)))

.PHONY: fuzz lint-fuzz
fuzz: $(addprefix fuzz-,$(FUZZ_TARGETS))

lint-fuzz:
	$(CARGO) fmt --manifest-path fuzz/Cargo.toml --check
	$(CARGO) clippy --locked --manifest-path fuzz/Cargo.toml --target-dir $(TARGET) -- -D warnings

# The sanitizers need a nightly compiler; debug assertions and overflow checks do not.
fuzz-%: FORCE
	@mkdir -p fuzz/corpus/$*
	$(CARGO) fuzz run --sanitizer none --debug-assertions $* fuzz/corpus/$* $(wildcard fuzz/seeds/$*) \
	    -- -max_total_time=$(FUZZ_SECONDS) -max_len=16384 -len_control=0 -timeout=10
