PYTHON ?= python3
VENV ?= .venv
PINS ?=
ARGS ?=
PROVIDE = exec $(PYTHON) scripts/provide.py --venv $(VENV) --pins "$(PINS)"

.PHONY: demo test lint bench

demo:
	@$(PROVIDE) --group demo --needs redis -- python example_project/demo.py $(ARGS)

test:
	@$(PROVIDE) --group test --needs redis postgres chromium -- pytest --numprocesses 3 $(ARGS)

lint:
	@$(PROVIDE) --group lint -- sh -ec 'ruff check .; ruff format --check .; mypy; lint-imports'

bench:
	@$(PROVIDE) --group bench --needs redis postgres -- pytest tests/benchmarks -o 'python_files=bench_*.py' --timeout 1200 $(ARGS)
