# make         the libraries and the tool, in target/release
# make demo    a C program that overfills a cache, and shows that the limit holds
# make test    every test that needs no outside program
# make bench   the benchmarks, beside other caches
#
# Each file in mk/ adds the targets of one feature.

CARGO ?= cargo
FEATURES ?=
override FEATURES += compression
CFLAGS ?= -O2 -g
CXXFLAGS ?= -O2 -g
# For `make test-c`: a directory whose library is used as it is, an emulator, and programs to leave out.
PREBUILT ?=
EMULATOR ?=
SKIP ?=

TARGET := $(or $(CARGO_TARGET_DIR),target)
RELEASE := $(or $(PREBUILT),$(TARGET)/release)
IS_MACOS := $(filter Darwin,$(shell uname -s))
LIBRARY := $(RELEASE)/libkvcache.$(if $(IS_MACOS),dylib,so)
# Programs built from C and C++ sources, under their paths in the tree.
PROGRAMS := $(or $(PREBUILT),$(TARGET))/programs
WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror
LINK := -L$(RELEASE) -Wl,-rpath,$(abspath $(RELEASE)) -lkvcache -pthread

.DEFAULT_GOAL := all
.PHONY: all demo header test test-rust test-c test-loom clean FORCE

all: $(LIBRARY)

# Cargo knows when to rebuild. It optimizes across crates only if no rlib is built with the library.
# Programs find the library by its SONAME.
$(LIBRARY): FORCE
ifeq ($(PREBUILT),)
	$(CARGO) rustc --release --lib --crate-type cdylib,staticlib --features "$(FEATURES)"
endif
ifeq ($(IS_MACOS),)
	@ln -sf libkvcache.so $@.0
endif

$(PROGRAMS)/%: %.c $(wildcard include/* tests/c/*.h) | $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) -std=c99 $(WARNINGS) $(CFLAGS) -Iinclude $< -o $@ $(LINK)

$(PROGRAMS)/%: %.cpp $(wildcard include/* include/*/* tests/c/*.h) | $(LIBRARY)
	@mkdir -p $(@D)
	$(CXX) -std=c++17 $(WARNINGS) $(CXXFLAGS) -Iinclude $< -o $@ $(LINK)

demo: $(PROGRAMS)/c-examples/demo
	@$<

# Copies the header that build.rs has generated over the committed one.
header:
	UPDATE_HEADER=1 $(CARGO) test --package kvcache --test rust header

test: test-rust test-c test-loom

test-rust:
	$(CARGO) test --workspace --features "$(FEATURES)"

# Every example and test in C or C++ runs without arguments, and ends by itself.
C_PROGRAMS := $(addprefix $(PROGRAMS)/,$(basename $(wildcard c-examples/*.c c-examples/*.cpp tests/c/*.c tests/c/*.cpp)))
$(PROGRAMS)/tests/c/dlopen: LINK := -Wl,-rpath,$(abspath $(RELEASE)) -ldl -pthread

test-c: $(filter-out $(addprefix %/,$(SKIP)),$(C_PROGRAMS))
	@set -e; for program in $^; do echo "$$program"; $(EMULATOR) $$program > /dev/null; done

test-loom:
	$(CARGO) test --config profile.dev.package.kvcache.opt-level=1 --workspace --lib --features "loom $(FEATURES)" -- index::tests heap::tests

clean:
	$(CARGO) clean

-include mk/*.mk bench/bench.mk
