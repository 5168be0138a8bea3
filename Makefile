# A front for CMake and the test runners. docs/internals/testing.md describes the targets.

# A Python that already has PyTorch saves a large download: make bench TORCH_PYTHON=python3
TORCH_PYTHON ?= build/venv-models/bin/python
CONFIGURE = cmake -S . -G Ninja --log-level=WARNING $(if $(WERROR),-DINGOT_WERROR=$(WERROR))
C_FILES = $(shell find cli examples include plugins python src tests -name '*.[ch]')
# Without ONNX Runtime's headers, its provider cannot be analysed.
NOT_BUILT = $(if $(shell ls build/libingot_ort.* 2>/dev/null),,plugins/%)
DIGITS = examples/digits/digits.onnx -i examples/digits/seven.png

.PHONY: all demo test test-full test-random test-models test-ports test-vendors
.PHONY: fuzz coverage conformance bench release lint clean build-tests torch
.NOTPARALLEL:

all:
	@scripts/setup.sh build
	$(CONFIGURE) -B build
	cmake --build build

demo: all
	build/ingot inspect $(DIGITS)
	build/ingot run $(DIGITS) --top 3 --labels examples/digits/labels.txt

build-tests: all
	@scripts/setup.sh test
	$(CONFIGURE) -B build/sanitize -DINGOT_SANITIZE=ON -DINGOT_BUILD_TESTS=ON
	cmake --build build/sanitize

test: build-tests
	scripts/test.sh $(ARGS)

test-full: export INGOT_FULL = 1
test-full: build-tests
	scripts/test.sh $(ARGS)

test-random: all
	@scripts/setup.sh test
	build/venv/bin/python tests/helpers/compare_graphs.py $(ARGS)

fuzz: all
	@scripts/setup.sh test
	@scripts/setup.sh fuzz
	scripts/fuzz.sh $(or $(ARGS),60)

coverage: all
	@scripts/setup.sh test
	$(CONFIGURE) -B build/coverage -DINGOT_BUILD_TESTS=ON -DCMAKE_BUILD_TYPE=Debug \
	    -DCMAKE_C_FLAGS="-Og --coverage"
	cmake --build build/coverage
	scripts/coverage.sh $(ARGS)

conformance: all
	@scripts/setup.sh test
	build/venv/bin/python tests/helpers/conformance.py $(or $(ARGS),--manual docs/reference/onnx-operators.md)

torch: all
	@$(if $(filter build/%,$(TORCH_PYTHON)),scripts/setup.sh models)

test-models: torch
	$(TORCH_PYTHON) -m pytest tests/models $(ARGS)

test-ports:
	@scripts/setup.sh build
	scripts/ports.sh $(ARGS)

test-vendors: build-tests torch
	scripts/vendors.sh $(TORCH_PYTHON) $(ARGS)

bench: torch
	$(TORCH_PYTHON) bench/run.py $(ARGS)

release:
	scripts/release.sh $(ARGS)

# clang-tidy gets a process for each file, because its analyser keeps stale state between files.
lint: WERROR = ON
lint: build-tests
	@scripts/setup.sh lint
	@echo clang-format; clang-format --dry-run -Werror $(C_FILES)
	@echo clang-tidy; printf '%s\n' $(filter-out $(NOT_BUILT),$(filter %.c,$(C_FILES))) | \
	    xargs -n 1 -P "$$(nproc)" clang-tidy --quiet -p build/sanitize \
	        --extra-arg=-fno-caret-diagnostics
	shellcheck scripts/*.sh .ci/run
	build/venv/bin/ruff check
	build/venv/bin/ruff format --check
	build/venv/bin/mypy

clean:
	rm -rf build
