BIN := .venv/bin
# uv finds the Python that .python-version names, or downloads it.
UV := $(or $(shell cd / && command -v uv),$(CURDIR)/.uv/bin/uv)

# uv compiles no bytecode, so without this each process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

# As in Ray's workers, glibc keeps freed tensors, which makes training on a CPU faster.
PYTEST := MALLOC_MMAP_THRESHOLD_=1073741824 MALLOC_TRIM_THRESHOLD_=1073741824 \
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadgroup --no-loadscope-reorder

.PHONY: install demo test test-unit test-slow test-cluster lint

install: .venv/installed

.venv/installed: pyproject.toml .python-version
	@# From /, because pyenv's python3 fails beside a .python-version that it has not installed.
	test -x "$(UV)" || (cd / && python3 -m venv "$(CURDIR)/.uv" && "$(CURDIR)/.uv/bin/python" -m pip install --quiet uv)
	$(BIN)/python --version 2>/dev/null | grep -qF " $$(cat .python-version)." || "$(UV)" venv --clear --seed .venv
	"$(UV)" pip install --python .venv --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/limbwise demo

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

test-unit: install
	$(PYTEST) tests/unit

# Several nodes, SSH and faults. It needs root, and sshd and rsync on the PATH.
test-cluster: install
	"$(UV)" pip install --quiet --python .venv --editable ".[cluster-tests]"
	scripts/test_cluster.sh

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
