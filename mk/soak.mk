# `make soak` runs the soak of tests/rust/soak for SOAK_SECONDS, and prints what it did.

SOAK_SECONDS ?= 1200

.PHONY: soak
soak:
	KVCACHE_SOAK_SECONDS=$(SOAK_SECONDS) $(CARGO) test --quiet --package kvcache --features "$(FEATURES)" --test rust soak:: -- --nocapture
