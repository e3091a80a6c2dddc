GO ?= go
# For example: make test TESTFLAGS='-race -run Terminal' BVISOR_TEST_SETTINGS=user
TESTFLAGS ?=
# Flags of e2e/bench, which times whole programs.
BENCHFLAGS ?=
# A directory of gVisor's syscall tests, ready built. Without it they are left out.
GVISOR_TESTS ?=
# Flags and arguments of e2e/conformance.
CONFORMANCEFLAGS ?=
# Flags of e2e/vm, such as: -arch arm64 -pkg e2e/limits -setting user -run Memory
VMFLAGS ?=
# What "bvisor --version" prints.
VERSION ?= $(shell cat VERSION)

.PHONY: build test test-go test-sdks test-unsupported test-changes test-kernel test-clients test-security test-vm bench bench-jobs soak conformance lint generate settings clean

build:
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o bin/bvisor ./cmd/bvisor

# The end-to-end tests run the binary that "build" makes.
test test-changes test-kernel test-clients test-security test-vm bench soak conformance: export BVISOR_TEST_CLI = $(CURDIR)/bin/bvisor
test test-changes test-kernel test-clients test-security test-vm bench soak conformance: build settings

# The SDKs' tests mostly wait, so they run beside Go's.
test:
	@$(MAKE) --no-print-directory -k -j2 -O -o build test-go test-sdks test-unsupported

# Some tests run make, and must not find this one's flags. Many mostly wait, so more packages run than there are cores.
# The longest starts first, or it would end alone.
test-go:
	MAKEFLAGS= $(GO) test -p $$(($$(nproc) + 1)) -count=1 -timeout 20m $(TESTFLAGS) ./e2e/security ./...

# WebAssembly is a system other than Linux whose programs can run here. Its loader
# takes only a small environment.
test-unsupported:
ifneq ($(shell command -v node),)
	@out=$$(GOOS=js GOARCH=wasm $(GO) test -count=1 -vet=off -v -run LinuxOnly \
		-exec "env -i '$$(node -p process.execPath)' '$$($(GO) env GOROOT)/lib/wasm/wasm_exec_node.js'" .); \
	status=$$?; echo "$$out"; [ $$status = 0 ] && echo "$$out" | grep -q '^--- PASS'
else
	$(call skip,Other systems: not tested without Node)
endif

# With the long tests that "test" runs in one setting only.
test-changes:
	BVISOR_TEST_SETTINGS=root,user,container $(GO) test -count=1 -timeout 20m $(TESTFLAGS) ./e2e/changes ./e2e/places ./examples/episode

# "test" runs only some packages under the kernel engine.
test-kernel:
	MAKEFLAGS= BVISOR_TEST_ENGINES=kernel BVISOR_TEST_SETTINGS=$${BVISOR_TEST_SETTINGS:-root,user} \
		$(GO) test -p $$(($$(nproc) + 1)) -count=1 -timeout 20m $(TESTFLAGS) ./e2e/... ./examples/episode

# Real clients with a secret. rustup's cargo is copied, since a setting's user may be unable to reach this one's home.
test-clients:
	tools=$$(mktemp -d -p $${BVISOR_TEST_DIR:-/var/tmp}) && trap 'rm -r $$tools' EXIT && chmod 755 $$tools && \
	if cargo=$$(rustup which cargo 2>/dev/null); then cp "$$cargo" $$tools; fi && \
	PATH="$$tools:$$PATH" BVISOR_HEAVY=1 BVISOR_TEST_ENGINES=$${BVISOR_TEST_ENGINES:-portable,kernel} BVISOR_TEST_SETTINGS=$${BVISOR_TEST_SETTINGS:-root,user,container} \
		$(GO) test -count=1 -timeout 20m -v -run 'QuickClients|SlowClients' $(TESTFLAGS) ./e2e/network

test-security:
	$(GO) test -count=1 -timeout 20m $(TESTFLAGS) ./e2e/security

# Takes QEMU and a cross compiler: see docs/testing.md.
test-vm:
	$(GO) run ./e2e/vm $(VMFLAGS)

# One package at a time, so that none disturbs another's figures.
bench:
	$(GO) test -p 1 -timeout 30m -run '^$$' -bench . $(TESTFLAGS) ./e2e/...
	$(GO) run ./e2e/bench -cli bin/bvisor $(BENCHFLAGS)

# For example: make bench-jobs BENCHFLAGS='-settings root -rivals=false -baseline /path/to/bvisor'
bench-jobs: build
	$(GO) run ./e2e/bench -cli bin/bvisor -only jobs $(BENCHFLAGS)

soak:
	BVISOR_SOAK=1 $(GO) test -p 1 -count=1 -timeout 3h -v -run Soak $(TESTFLAGS) ./e2e/...

# Takes root, and the packages that docs/compatibility.md lists.
conformance:
	BVISOR_HEAVY=1 BVISOR_TEST_NO_SKIP=1 BVISOR_TEST_ENGINES=$${BVISOR_TEST_ENGINES:-portable,kernel} $(GO) test -count=1 -timeout 1h ./e2e/work
	$(GO) run ./e2e/conformance -gvisor '$(GVISOR_TESTS)' $(CONFORMANCEFLAGS)

# Built as the binaries are, so that they share compiled packages.
lint: export CGO_ENABLED = 0
lint: export GOFLAGS += -trimpath
lint:
	@unformatted=$$(gofmt -l .) && [ -z "$$unformatted" ] || { echo "run gofmt -w on:" $$unformatted; exit 1; }
	golangci-lint run ./...
	GOARCH=amd64 $(GO) vet ./...
	GOARCH=arm64 $(GO) vet ./...
	GOOS=darwin $(GO) vet . ./chaos ./examples/...
	GOOS=windows $(GO) vet . ./chaos ./examples/...
	$(GO) run ./internal/api

# Rewrites api.txt, each unsupported.go and docs/syscalls.md from the code.
generate:
	$(GO) run ./internal/api -update
	$(GO) generate ./...

# Says which settings this account can test, since go test hides skips.
settings:
	@$(GO) run ./e2e/harness/cmd/as

include sdk/rules.mk

# Two of the jobs use the TypeScript SDK's node_modules.
bench bench-jobs: $(NODE_TOOLS)

clean:
	rm -rf bin dist
