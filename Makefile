PYTHON ?= python3
RUN := .venv-demo
DEV := .venv
RABBITMQ := .tools/rabbitmq-server

.PHONY: demo test lint bench faults test-cluster test-cluster-short bench-cluster

# Without a terminal nobody can press Ctrl-C, so the demo ends by itself.
demo: $(RUN)/installed
	@$(RUN)/bin/streamhmm demo $$([ -t 1 ] || echo --duration 10)

test: $(DEV)/installed
	$(DEV)/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

bench: $(DEV)/installed
	@for name in throughput latency shapes formats replay check cold_start restart offline fitting accuracy tables; do \
		echo; echo "$$name"; $(DEV)/bin/python -m benchmarks.$$name || exit; \
	done

faults: $(DEV)/installed
	$(DEV)/bin/pytest tests/daemon/test_kills.py --kills 200 --timeout 0 -s

test-cluster: $(DEV)/installed $(RABBITMQ)
	$(DEV)/bin/python -m tests.cluster --verbose

test-cluster-short: $(DEV)/installed $(RABBITMQ)
	$(DEV)/bin/python -m tests.cluster --verbose tests/cluster/live_one_node.py

bench-cluster: $(DEV)/installed $(RABBITMQ)
	$(DEV)/bin/python -m benchmarks.cluster

# Erlang's scripts keep this path, so it must be absolute.
$(RABBITMQ):
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge rabbitmq-server=4.2

$(RUN)/installed: pyproject.toml
	$(PYTHON) -m venv $(RUN)
	$(RUN)/bin/pip install --editable .
	@touch $@

$(DEV)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install --quiet --editable '.[dev]'
	@touch $@
