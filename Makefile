# Needs only Python 3.11+ and make: each target installs what it uses into .venv.
# ARGS goes to the command, as in `make test ARGS="-x -k influence"`.

PYTHON ?= python3
BIN := .venv/bin
# The peers live apart, so that none of them can hold NumPy to an older version for the tests.
PEERS := .venv/peers
# The Pythons of the three runs on other versions. uv finds each on the PATH, or downloads it.
OLDEST ?= 3.11
NEWEST ?= 3.15
FREE_THREADED ?= 3.14t

# These two can hold OpenBLAS to slow kernels, which would flatter fastreg.
FAIR := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE
# asv takes what PYTHONPATH names off the path, even if an install had put it there too.
ASV := $(FAIR) -u PYTHONPATH $(BIN)/asv
# The workers, and the interpreters that tests start, share bytecode and the kernel cache.
pytest = env -u PYTHONDONTWRITEBYTECODE $(1)/python -m pytest \
	-n logical --maxprocesses 4 --dist worksteal $(ARGS)

.PHONY: demo test test-oldest test-newest test-free-threaded test-install lint docs
.PHONY: compare survey chart bench bench-smoke bench-kernels
# Two installs must not share .venv at once, nor two timings the CPU.
.NOTPARALLEL:

demo: .venv/.with-nothing
	$(FAIR) $(BIN)/python examples/demo.py

test: .venv/.with-test
	$(call pytest,$(BIN))

# $(call test-in,PYTHON,OPTIONS OF uv pip install) runs the tests in a new environment.
define test-in
	$(BIN)/uv venv --quiet --clear --python $(1) .venv/$@
	$(BIN)/uv pip install --quiet --python .venv/$@ --only-binary :all: --no-binary fastreg \
		$(2) --editable '.[test]'
	$(call pytest,.venv/$@/bin)
endef

# Old libraries call what their newer dependencies deprecate.
test-oldest: override ARGS += -W ignore::DeprecationWarning
test-oldest: .venv/.with-dev
	$(call test-in,$(OLDEST),--resolution lowest-direct)

test-newest: .venv/.with-dev
	$(call test-in,$(NEWEST),)

# Polars has no build for free-threaded Python.
test-free-threaded: .venv/.with-dev
	echo polars > .venv/excluded.txt
	$(call test-in,$(FREE_THREADED),--excludes .venv/excluded.txt)

# A wheel and the git URL of the last commit, each installed and used outside the checkout.
test-install: .venv/.with-dev
	set -e; place=$$(mktemp -d); trap 'rm -rf "$$place"' EXIT; \
	$(BIN)/uv build --quiet --out-dir "$$place"; cp examples/demo.py "$$place"; cd "$$place"; \
	for source in *.whl "git+file://$(CURDIR)"; do \
		"$(CURDIR)/$(BIN)/python" -m venv --clear venv; \
		venv/bin/python -m pip install --quiet "$$source"; \
		venv/bin/python -I demo.py; \
	done

# mypy reads the types of the optional libraries, which the test extra has.
lint: .venv/.with-test .venv/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Any warning fails the build, and a broken link is one. The examples need the test extra.
docs: .venv/.with-test .venv/.with-docs
	rm -rf build/docs/source build/docs/html
	mkdir -p build/docs/source
	$(BIN)/python -m sphinx --fail-on-warning --fresh-env --conf-dir docs/site $(ARGS) \
		--doctree-dir build/docs/doctrees build/docs/source build/docs/html

compare chart: $(PEERS)/.installed
	$(FAIR) $(PEERS)/bin/python -m benchmarks.$@ $(ARGS)

survey: $(PEERS)/.installed
	$(FAIR) $(PEERS)/bin/python -m benchmarks.compare survey --worst-first --rounds 3 \
		--patience 0.1 $(ARGS)

# asv builds the last commit, so it does not see uncommitted changes to the library.
bench: .venv/.with-bench
	$(ASV) machine --yes > /dev/null
	$(ASV) run --show-stderr $(ARGS) 'HEAD^!'

# Every headline benchmark once, on tiny data and with the peers that the tests have. Nothing is recorded.
# The peakmem benchmarks make the same calls as the timed ones, so one topic of them is enough.
bench-smoke: .venv/.with-test .venv/.with-bench
	$(ASV) machine --yes > /dev/null
	FASTREG_BENCH_SMOKE=1 OPENBLAS_NUM_THREADS=1 $(ASV) run --python=same --quick --dry-run \
		--show-stderr --launch-method=forkserver --bench '\.time|Toolkit\.peakmem'

bench-kernels: $(PEERS)/.installed
	$(FAIR) $(PEERS)/bin/python -m pytest benchmarks/test_kernels.py $(ARGS)

.venv/.created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("fastreg needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@touch $@

# One stamp for each extra of pyproject.toml, and one for none.
.venv/.with-%: pyproject.toml .venv/.created
	$(BIN)/python -m pip install --quiet --editable '.$(filter-out [nothing],[$*])'
	@touch $@

$(PEERS)/.installed: pyproject.toml .venv/.created
	$(BIN)/python -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --editable '.[bench,compare]'
	@touch $@
