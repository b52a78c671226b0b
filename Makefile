# Each target makes the environment that it needs.
PYTHON ?= python3
# Set to cuda12 or cuda13 to run the demo on a GPU.
CUDA ?=

.PHONY: demo test lint bench endmembers scale

DEMO := .venv-demo$(CUDA)

demo: $(DEMO)/ready
	$(DEMO)/bin/gpucube demo --out results/demo --overwrite

test: .venv-test/ready
	.venv-test/bin/pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: .venv-test/lint-ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

scale: .venv-bench/ready
	$(<D)/bin/python -m benchmarks.formats
	$(<D)/bin/python -m benchmarks.preprocessing
	$(<D)/bin/python -m benchmarks.methods
	$(<D)/bin/python -m benchmarks.sweep
	$(<D)/bin/python -m benchmarks.commands
	for part in files workers batch; do $(<D)/bin/python -m benchmarks.scale $$part || exit; done

endmembers: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.endmembers

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.compare $(CASES)

$(DEMO)/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -e ".$(if $(CUDA),[$(CUDA)])"
	touch $@

.venv-test/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --no-compile -e ".[test]"
	touch $@

.venv-test/lint-ready: .venv-test/ready
	$(@D)/bin/pip install -q -e ".[lint]"
	touch $@

.venv-gpu/ready: ci/gpu-packages.txt
	PYENV_VERSION=3.12 python3.12 -m venv $(@D)
	$(@D)/bin/pip install -q --no-compile -r $<
	touch $@

# spectramap's other requirements do not all build, and its VCA needs none of them.
.venv-bench/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -e ".[bench]"
	$(@D)/bin/pip install -q --no-deps spectramap
	touch $@
