PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ASAN := build/asan
OLDEST := build/oldest
DOCS := build/docs
PICTURES ?= $(basename $(notdir $(shell grep -l savefig examples/*.py)))
INSTALLS ?= install
WORKERS ?= -n 2 --dist loadgroup

.PHONY: demo test test-long test-bounds test-install test-oldest test-next-numba test-asan
.PHONY: lint docs pictures bench bench-quick cuda

demo: $(VENV)/.package
	$(BIN)/python examples/demo.py

test: $(VENV)/.group-test $(VENV)/.group-test-envs
	$(BIN)/pytest $(WORKERS)
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest tests/kernels

test-long: $(VENV)/.group-test $(VENV)/.group-test-envs
	$(BIN)/pytest -m "long and not install"

test-bounds: $(VENV)/.group-test $(VENV)/.group-test-envs
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest $(WORKERS)

# A wheel, an sdist and a git URL, each in a clean environment.
test-install: $(VENV)/.group-test $(VENV)/.group-lint
	$(BIN)/pytest tests/install -m "$(INSTALLS)"

# The tests on a copy of the checkout, with each >= of pyproject.toml read as ==.
test-oldest:
	rm -rf $(OLDEST)
	mkdir -p $(OLDEST)
	git ls-files | tar -cf - -T - | tar -xf - -C $(OLDEST)
	grep -oE '"[a-z0-9-]+>=[0-9.]+' pyproject.toml | tr -d '"' | sed 's/>=/==/' >$(OLDEST)/pins
	cd $(OLDEST) && $(PYTHON) -m venv .venv && .venv/bin/python -m pip install --quiet uv
	cd $(OLDEST) && .venv/bin/uv pip install --quiet --python .venv -c pins --build-constraints pins \
		--editable . -r pyproject.toml --all-extras --group test-tools
	cd $(OLDEST) && .venv/bin/pytest $(WORKERS) $(ARGS)

# The tests with the newest Numba and llvmlite, even pre-releases and those above the cap.
# They stay in $(VENV) afterwards.
test-next-numba: $(VENV)/.group-test
	$(BIN)/python -m pip install --upgrade --pre numba llvmlite
	$(BIN)/python -c "import numba; print('Numba', numba.__version__)"
	$(MAKE) test

# Tests on a copy of the package whose extensions are built with AddressSanitizer (GCC).
test-asan: $(VENV)/.group-test
	rm -rf $(ASAN)
	mkdir -p $(ASAN)/source
	cp -R fastrl kernels README.md pyproject.toml setup.py $(ASAN)/source
	CFLAGS="-fsanitize=address -fno-omit-frame-pointer -fwrapv" \
		$(BIN)/python -m pip install --quiet --no-deps --target $(ASAN)/site $(ASAN)/source
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc \
		$(BIN)/pytest --capture=sys -o "pythonpath=$(ASAN)/site ." tests/replay \
		tests/td/embedding/test_input.py tests/fuzz/test_learners.py tests/fuzz/test_replay.py

lint: $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# The site, in $(DOCS)/html. Any warning fails it, such as one about a broken link or name.
docs: $(VENV)/.group-docs
	rm -rf $(DOCS)
	mkdir -p $(DOCS)/source
	$(BIN)/sphinx-build -M html $(DOCS)/source $(DOCS) --conf-dir docs/site --fail-on-warning --quiet
	@echo "Open $(DOCS)/html/index.html"

# Redraws the gallery's pictures in docs/, and reduces them to 256 colours to keep them small.
pictures: $(VENV)/.group-docs
	cd docs && for name in $(PICTURES); do \
		$(abspath $(BIN))/python ../examples/$$name.py && \
		$(abspath $(BIN))/python site/shrink.py $$name.png || exit; \
	done

bench: $(VENV)/.group-bench $(VENV)/.group-bench-peers
	$(BIN)/pytest bench $(ARGS)

bench-quick: $(VENV)/.group-bench $(VENV)/.group-bench-peers
	$(BIN)/pytest bench --quick $(ARGS)

# The deep learners' tests and benchmark on a GPU. It fails at once without one.
cuda: $(VENV)/.group-test $(VENV)/.group-bench
	$(BIN)/python -c "import fastrl; fastrl.DQN('CartPole-v1', device='cuda')"
	$(BIN)/pytest tests/deep/test_cuda.py
	$(BIN)/pytest bench/test_deep.py -k cuda $(ARGS)

$(VENV)/.package: pyproject.toml setup.py $(wildcard kernels/*/*.pyx kernels/*/*.pxi kernels/*/*/*.h)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.group-test-envs $(VENV)/.group-bench-peers: PIP_OPTIONS = --no-deps --ignore-requires-python
$(VENV)/.group-%: pyproject.toml | $(VENV)/.package
	$(BIN)/python -m pip install --quiet $(PIP_OPTIONS) --group $*
	touch $@
