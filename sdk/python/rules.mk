PYTHON ?= python3
# For example: make test-python PYTESTFLAGS='-k fork'. They go to unittest.
PYTESTFLAGS ?=

.PHONY: test-python lint-python bench-python dist-wheels test-dist-python bin/as test-adapters test-fleet test-extras-short short-adapters short-fleet bench-fleet

test-sdks: test-python
lint: lint-python
bench: bench-python
test-dist: test-dist-python

ifeq ($(shell python3 -c 'import sys; print(sys.version_info >= (3, 10))' 2>/dev/null),True)
test-python: build bin/as
	sdk/python/tests/run $(PYTESTFLAGS)
else
test-python:
	$(call skip,Python SDK: not tested without Python 3.10 or later)
endif

bin/as:
	$(GO) build -o $@ ./e2e/harness/cmd/as

# These install the frameworks, or Ray, and take root or user namespaces. EXTRASFLAGS go to pytest.
EXTRAS := PYTHON=$(PYTHON) sdk/python/extras/run
ADAPTER_TESTS := -m pytest -p asyncio -o asyncio_mode=auto -o asyncio_default_fixture_loop_scope=function --ignore test_fleet.py

test-adapters: build bin/as
	@status=0; for setting in $$(echo $${BVISOR_TEST_SETTINGS:-root,user,container} | tr , ' '); do \
		echo "Adapters, setting $$setting"; \
		$(EXTRAS) adapters $$setting $(ADAPTER_TESTS) $(EXTRASFLAGS) || status=1; \
	done; exit $$status

test-fleet: build bin/as
	$(EXTRAS) fleet own -m pytest test_fleet.py $(EXTRASFLAGS)

# For CI: an agent in each framework, and a node's death among fewer episodes. The two run side by side.
test-extras-short: build bin/as
	@$(MAKE) --no-print-directory -k -j2 -O short-adapters short-fleet

short-adapters:
	$(EXTRAS) adapters own $(ADAPTER_TESTS) test_inspect.py test_openai_agents.py test_deepagents.py::test_an_agent \
		test_deepagents.py::TestSuite::test_upload_download_roundtrip -k 'not (timeout or large or entry_point or editor)'

short-fleet:
	EPISODES=40 $(EXTRAS) fleet own -m pytest test_fleet.py::test_a_remote_sandbox_has_the_methods_of_a_local_one \
		test_fleet.py::test_episodes_outlast_a_node

bench-fleet: build bin/as
	$(EXTRAS) fleet own bench_fleet.py

lint-python:
	ruff check --no-cache .
	ruff format --no-cache --check sdk/python e2e/install examples/episode
	mypy --strict --python-version 3.10 --cache-dir bin/mypy sdk/python/src/bvisor sdk/python/bvisor_build.py examples/episode/episode.py

bench-python: build baseline
	BVISOR_BINARY=bin/bvisor PYTHONPATH=sdk/python/src $(PYTHON) -B sdk/python/bench/command.py bin/baseline

# This also leaves the static binaries in dist/.
dist-wheels:
	GO=$(GO) $(PYTHON) -B sdk/python/bvisor_build.py

test-dist-python: dist-wheels
	$(PYTHON) -B -m unittest discover -v -s e2e/install
