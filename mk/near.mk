# make FEATURES=near            the library with the near cache; needs OpenSSL's headers and pkg-config
# make test-near                its tests, against servers that they start; needs valkey-server and openssl
# make prefork-limiter          a pre-forking web server whose workers share one rate limit, kept at NEAR_URL

NEAR_URL ?= redis://127.0.0.1:6379

.PHONY: test-near prefork-limiter

# With the same FEATURES, these are the builds of `make test-rust`.
test-near: override FEATURES += near
test-near:
	$(CARGO) test --workspace --features "$(FEATURES)" --lib near::
	$(CARGO) rustc --config profile.dev.package.kvcache.opt-level=0 --lib --crate-type cdylib --features "$(FEATURES)"
	$(CARGO) test --workspace --features "$(FEATURES)" --test near

prefork-limiter: override FEATURES += near
prefork-limiter: $(PROGRAMS)/c-examples/near/prefork_limiter
	@$< '$(NEAR_URL)'

# The `near` suite runs wherever there is a server to measure against.
bench: override FEATURES += $(if $(shell command -v valkey-server),near)
