# make test-abi       fails on any change to the C ABI but an addition; needs abigail-tools
# make abi-baseline   records today's ABI, so that its additions are guarded too
# make test-valgrind  the C and C++ tests under Memcheck

.PHONY: test-abi abi-baseline test-valgrind

test-abi: $(LIBRARY)
	abi/abi.sh check include/kvcache.h $<
	abi/test.sh $<

abi-baseline: $(LIBRARY)
	abi/abi.sh record include/kvcache.h $<

# Forked children lose the parent's threads, and what those had allocated, so they are not heard.
# The programs left out test the loader and the kernel, which Valgrind stands in for.
MEMCHECKED := $(filter-out %/dlopen %/huge_pages %/page_size %/process %/resident,$(filter $(PROGRAMS)/tests/%,$(C_PROGRAMS)))

test-valgrind: $(MEMCHECKED)
	@set -e; for program in $^; do echo "valgrind $$program"; \
	    valgrind --quiet --fair-sched=yes --leak-check=full --child-silent-after-fork=yes \
	        --log-file=$$program.memcheck $$program > /dev/null; \
	    if grep . $$program.memcheck; then exit 1; fi; done
