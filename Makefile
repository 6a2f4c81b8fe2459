PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest -n 2 --dist loadgroup

# The named environments compile their libraries on first import. Without the cache, they would on every import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs site incidents integration art examples guides wheel installed
.PHONY: models replies prove oldest old-scripts engines serving test-gpu bench quality faults

demo: $(INSTALLED)
	$(BIN)/training-hub demo

test: $(INSTALLED)
	$(PYTEST) --ignore tests/incidents

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/training-hub incidents lint

docs: $(INSTALLED)
	$(BIN)/mkdocs serve

# What .ci/run adds to `lint` and `test`.

site: $(INSTALLED)
	$(BIN)/mkdocs build --strict --quiet
	$(BIN)/pytest -m slow tests/knowledge tests/runs/test_report_in_a_browser.py

incidents: $(INSTALLED)
	$(BIN)/training-hub incidents test default

integration: $(INSTALLED)
	$(BIN)/pytest -m slow tests/supervisor tests/learn/test_gate.py
	$(BIN)/pytest -m slow tests/evaluation tests/test_export.py tests/runs/test_best.py tests/runs/test_damage.py tests/trainer \
		tests/compat/test_old_scripts.py::test_old_scripts_pass_with_the_defaults_of_their_day
	$(BIN)/python -m benchmarks.kills --kills 6

art: $(INSTALLED)
	$(BIN)/nox -s art
	$(BIN)/nox -s art -- tests/backends/art tests/released -k art

examples: $(INSTALLED)
	$(BIN)/pytest -m slow tests/test_examples.py tests/test_peer_calls.py

guides: $(INSTALLED)
	$(BIN)/pytest -m slow tests/test_guides.py

wheel: $(INSTALLED)
	$(BIN)/pytest -m slow tests/test_installed.py::test_wheel

# Slower checks. Run one when you touch its subject.

installed: $(INSTALLED)
	$(BIN)/pytest -m slow tests/test_installed.py tests/test_bare_machine.py

models: $(INSTALLED)
	$(BIN)/pytest -m slow tests/models/test_families.py tests/models/test_blockwise.py

replies: $(INSTALLED)
	$(BIN)/pytest -s -m slow tests/data/test_bundled_templates.py tests/data/test_turns.py

prove: $(INSTALLED)
	$(BIN)/training-hub incidents prove

oldest: $(INSTALLED)
	$(BIN)/nox -s oldest -- -n 2 --dist loadgroup tests --ignore tests/incidents

old-scripts: $(INSTALLED)
	$(BIN)/pytest -m slow tests/compat tests/drift

engines: $(INSTALLED)
	$(BIN)/nox -s vllm verl
	$(BIN)/nox -s vllm -- -m slow tests/sampling/vllm
	$(BIN)/nox -s verl -- -m slow tests/backends/verl

serving: $(INSTALLED)
	$(BIN)/nox -s vllm -- -m slow tests/test_serving.py::test_vllm
	$(BIN)/pytest -m slow tests/test_serving.py::test_llama_cpp

test-gpu: $(INSTALLED)
	$(BIN)/pytest -m gpu

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed $(BENCH)
	$(BIN)/python -m benchmarks.evaluate

quality: $(INSTALLED)
	$(BIN)/python -m benchmarks.quality
	$(BIN)/python -m benchmarks.retention

faults: $(INSTALLED)
	$(BIN)/python -m benchmarks.kills
	$(BIN)/python -m benchmarks.faults
	$(BIN)/python -m benchmarks.endurance

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
