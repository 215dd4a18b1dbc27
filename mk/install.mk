# make install     the libraries, headers, tool, and the files for pkg-config and CMake
# make uninstall   removes them again; give it the same variables

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
OBJCOPY ?= objcopy

TOOL := $(RELEASE)/kvcache
ARCHIVE := $(RELEASE)/sealed/libkvcache.a

.PHONY: install uninstall test-consumers test-examples lint-examples

# Sealing and installing take GNU binutils and coreutils.
all: $(TOOL) $(if $(IS_MACOS),,$(ARCHIVE))

# Building the tool overwrites the library with one that is not optimized across crates. So it goes
# first, and only when a source has changed.
$(TOOL): $(shell find src cli/src -type f) $(wildcard Cargo.* cli/Cargo.toml build.rs)
	$(CARGO) build --release --package kvcache-cli
	@touch $@

$(LIBRARY): | $(if $(filter all install test-consumers,$(or $(MAKECMDGOALS),all)),$(TOOL))

$(ARCHIVE): $(LIBRARY) packaging/seal-archive.sh
	CC='$(CC)' AR='$(AR)' OBJCOPY='$(OBJCOPY)' packaging/seal-archive.sh $(RELEASE) $@

install uninstall: export PREFIX := $(PREFIX)
install uninstall: export BINDIR := $(BINDIR)
install uninstall: export LIBDIR := $(LIBDIR)
install uninstall: export INCLUDEDIR := $(INCLUDEDIR)

# Under sudo there is often no cargo. What `make` has built is then installed as it is.
install: $(if $(shell command -v $(firstword $(CARGO))),all)
install uninstall:
	$(if $(IS_MACOS),$(error make $@ is for Linux: on macOS, copy $(LIBRARY) and include/))
	@packaging/install.sh $@ $(RELEASE)

# Programs outside the checkout, against an installed copy. Needs pkg-config and cmake.
test-consumers: all
	MAKE='$(MAKE)' tests/consumers/installed.sh
	CARGO_TARGET_DIR='$(abspath $(TARGET))' tests/consumers/crate.sh

# Those that take no arguments and check their own results. `cargo test` has built them.
test: test-examples
test-examples: test-rust
	@set -e; for example in hello get_or_load rate_limiter event_loop; do \
	    echo "examples/$$example"; $(TARGET)/debug/examples/$$example > /dev/null; done

# The one that is a crate of its own.
lint-examples:
	$(CARGO) fmt --manifest-path examples/axum/Cargo.toml --check
	$(CARGO) clippy --locked --manifest-path examples/axum/Cargo.toml --target-dir $(TARGET) -- -D warnings
