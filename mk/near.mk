# make FEATURES=near   the library with the near cache; needs OpenSSL's headers and pkg-config
# make test-near       its tests, against servers that they start; needs valkey-server and openssl

.PHONY: test-near
test-near:
	$(CARGO) test --package kvcache --features near --lib near::
	$(CARGO) test --package kvcache --features near --test near

# The `near` suite runs wherever there is a server to measure against.
bench: override FEATURES += $(if $(shell command -v valkey-server),near)
