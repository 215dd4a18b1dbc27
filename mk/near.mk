# make FEATURES=near            the library with the near cache; needs OpenSSL's headers and pkg-config
# make test-near                its tests, against servers that they start; needs valkey-server and openssl
# make prefork-limiter          a pre-forking web server whose workers share one rate limit, kept at NEAR_URL

NEAR_URL ?= redis://127.0.0.1:6379

.PHONY: test-near prefork-limiter
test-near:
	$(CARGO) test --package kvcache --features near --lib near::
	$(CARGO) test --package kvcache --features near --test near

prefork-limiter: override FEATURES += near
prefork-limiter: $(PROGRAMS)/c-examples/near/prefork_limiter
	@$< '$(NEAR_URL)'

# The `near` suite runs wherever there is a server to measure against.
bench: override FEATURES += $(if $(shell command -v valkey-server),near)
