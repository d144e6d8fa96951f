# Needs only Python 3.11+ and make: each target installs what it uses into .venv.
# ARGS goes to the command, as in `make test ARGS="-x -k influence"`.

PYTHON ?= python3
BIN := .venv/bin

# These two can hold OpenBLAS to slow kernels, which would flatter fastreg.
FAIR := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

.PHONY: demo test lint compare bench bench-kernels
# Two installs must not share .venv at once, nor two timings the CPU.
.NOTPARALLEL:

demo: .venv/.with-nothing
	$(FAIR) $(BIN)/python examples/demo.py

test: .venv/.with-test
	$(BIN)/python -m pytest $(ARGS)

# mypy reads the types of the optional libraries, which the test extra has.
lint: .venv/.with-test .venv/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

compare: .venv/.with-compare
	$(FAIR) $(BIN)/python -m benchmarks.compare $(ARGS)

# asv builds the last commit, so it does not see uncommitted changes to the library.
bench: .venv/.with-bench
	$(BIN)/asv machine --yes > /dev/null
	$(FAIR) $(BIN)/asv run --show-stderr $(ARGS) 'HEAD^!'

bench-kernels: .venv/.with-bench .venv/.with-compare
	$(FAIR) $(BIN)/python -m pytest benchmarks/test_kernels.py $(ARGS)

.venv/.created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("fastreg needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@touch $@

# One stamp for each extra of pyproject.toml, and one for none.
.venv/.with-%: pyproject.toml .venv/.created
	$(BIN)/python -m pip install --quiet --editable '.$(filter-out [nothing],[$*])'
	@touch $@
