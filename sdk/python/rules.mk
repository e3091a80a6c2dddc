PYTHON ?= python3
# For example: make test-python PYTESTFLAGS='-k fork'. They go to unittest.
PYTESTFLAGS ?=

.PHONY: test-python lint-python bench-python dist dist-wheels dist-npm test-dist test-dist-python

test: test-python
lint: lint-python
bench: bench-python
dist: dist-wheels dist-npm
test-dist: test-dist-python

test-python: build
	$(GO) build -o bin/as ./e2e/harness/cmd/as
	sdk/python/tests/run $(PYTESTFLAGS)

lint-python:
	ruff check --no-cache .
	ruff format --no-cache --check sdk/python e2e/install
	mypy --strict --python-version 3.10 --cache-dir bin/mypy sdk/python/src/bvisor sdk/python/bvisor_build.py

bench-python: build
	$(GO) build -o bin/bench-command ./sdk/python/bench
	BVISOR_BINARY=bin/bvisor PYTHONPATH=sdk/python/src $(PYTHON) -B sdk/python/bench/command.py bin/bench-command

# This also leaves the static binaries in dist/.
dist-wheels:
	GO=$(GO) $(PYTHON) -B sdk/python/bvisor_build.py

dist-npm: dist-wheels
	node sdk/node/scripts/pack.mjs dist dist

test-dist-python: dist-wheels
	$(PYTHON) -B -m unittest discover -v -s e2e/install
