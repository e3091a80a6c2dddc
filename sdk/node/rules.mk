# The TypeScript SDK.

NODE_SDK := sdk/node
NODE_TOOLS := $(NODE_SDK)/node_modules/.package-lock.json
NODE_LIB := $(NODE_SDK)/lib/index.js

.PHONY: node test-node lint-node bench-node dist-npm test-dist-node clean-node

test-sdks: test-node
lint: lint-node
bench: bench-node
test-dist: test-dist-node
clean: clean-node

# Some packages hold Go files, which gofmt and go vet would take for the project's.
$(NODE_TOOLS): $(NODE_SDK)/package-lock.json
	cd $(NODE_SDK) && npm ci --include=dev --ignore-scripts --no-audit --no-fund
	find $(NODE_SDK)/node_modules -name '*.go' -delete

$(NODE_LIB): $(NODE_TOOLS) $(NODE_SDK)/tsconfig.json $(wildcard $(NODE_SDK)/src/*)
	cd $(NODE_SDK) && rm -rf lib && node_modules/.bin/tsc

# Makes sdk/node a package that npm can install.
node: build $(NODE_LIB)
	install -D bin/bvisor $(NODE_SDK)/bin/bvisor

ifeq ($(shell command -v npm >/dev/null && node -p 'parseInt(process.versions.node) >= 20' 2>/dev/null),true)
test-node: node
	GO='$(GO)' node $(NODE_SDK)/scripts/test.mjs
else
test-node:
	$(call skip,TypeScript SDK: not tested without npm and Node 20 or later)
endif

# Building the library is its type check.
lint-node: $(NODE_LIB)
	cd $(NODE_SDK) && node_modules/.bin/eslint --max-warnings 0 .
	$(NODE_SDK)/node_modules/.bin/tsc -p examples/episode

bench-node: node baseline
	node $(NODE_SDK)/bench/command.mjs bin/baseline

# The binaries come from dist-wheels.
dist-npm: dist-wheels $(NODE_LIB)
	node $(NODE_SDK)/scripts/pack.mjs dist dist

test-dist-node: dist node
	node $(NODE_SDK)/test/install/install.test.mjs

clean-node:
	cd $(NODE_SDK) && rm -rf bin lib node_modules
