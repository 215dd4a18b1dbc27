# make dashboard        a C program under a changing load, and the address of its page
# make test-dashboard   the page in Chromium, and the metrics in Prometheus; needs those and npm

DASHBOARD ?= 127.0.0.1:9121
NODE_MODULES := tests/dashboard/node_modules

.PHONY: dashboard test-dashboard lint-dashboard

dashboard: $(PROGRAMS)/c-examples/dashboard
	@$< '$(DASHBOARD)'

$(NODE_MODULES): tests/dashboard/package-lock.json
	npm ci --prefix $(@D) --no-audit --no-fund
	@touch $@

$(PROGRAMS)/tests/dashboard/host: tests/dashboard/made_up.h

# One file at a time, because each starts a browser.
test-dashboard: $(PROGRAMS)/tests/dashboard/host lint-dashboard
	KVCACHE_HOST=$< node --test --test-concurrency=1 tests/dashboard/*.test.js

lint-dashboard: $(NODE_MODULES)
	$</.bin/eslint --config tests/dashboard/eslint.config.js --max-warnings 0 src/features/dashboard/page tests/dashboard
	$</.bin/tsc --project tests/dashboard
	cmp $</uplot/dist/uPlot.iife.min.js src/features/dashboard/page/vendor/uPlot.iife.min.js
