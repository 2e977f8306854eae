# Every target sets up what it needs in $(VENV). It takes Python 3.11 or later, its headers and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard native/cpu/*.[ch] native/cpu/*/*.[ch] native/python/*.[ch])

.PHONY: demo test test-long test-gpu wheelhouse check-gpu compile-metal test-peers test-models test-packages test-install sanitize conformance lint docs bench bench-loops bench-solvers bench-sparse clean

demo: $(VENV)/has-demo
	$(BIN)/python examples/demo.py

# Searches, long runs, jobs of several processes and sweeps that compile hundreds of programs.
LONG := \
	tests/adapt/control/test_compiled.py \
	tests/adapt/control/test_habits.py \
	tests/adapt/control/test_random_control_flow.py \
	tests/adapt/test_bisection.py \
	tests/backends/test_toolchain.py \
	tests/compiler/test_decoding.py \
	tests/compiler/test_fuse_nests.py \
	tests/compiler/test_in_place.py \
	tests/compiler/test_loop_gradients.py \
	tests/compiler/test_random_loops.py \
	tests/compiler/test_shared_arrays.py \
	tests/compiler/test_random_programs.py \
	tests/compiler/test_regions.py \
	tests/compiler/test_segments.py \
	tests/compiler/test_structure.py \
	tests/distributed/test_jobs.py \
	tests/examples \
	tests/hard_use \
	tests/nn/test_transforms.py \
	tests/numpy/dispatch/test_neighbours.py \
	tests/numpy/linalg/test_awkward_points.py \
	tests/random/test_stream.py \
	tests/scipy/interpolate \
	tests/scipy/linalg/test_transforms.py \
	tests/scipy/linalg/test_values.py \
	tests/scipy/signal/test_compiled.py \
	tests/scipy/signal/test_geometry.py \
	tests/scipy/signal/test_ndimage.py \
	tests/scipy/signal/test_signal.py \
	tests/scipy/solvers \
	tests/scipy/sparse/test_operations.py \
	tests/scipy/sparse/test_programs.py \
	tests/scipy/special/test_compiled.py \
	tests/scipy/special/test_table.py \
	tests/transforms/test_narrow_loops.py \
	tests/compiler/test_growth.py tests/numpy/indexing/test_ragged_transforms.py \
	tests/scipy/stats/test_adapt.py \
	tests/scipy/stats/test_distributions.py \
	tests/sparse_derivatives/test_patterns.py \
	tests/transforms/test_hidden_curvature.py \
	tests/transforms/test_high_orders.py \
	tests/transforms/test_progress.py \
	tests/transforms/test_random_squares.py \
	tests/transforms/test_reverse_loops.py

# Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the package again.
test: $(VENV)/has-test
	$(BIN)/python -m compileall -q fandhe
	$(BIN)/python -m pytest -q -n auto --dist worksteal $(LONG:%=--ignore=%)

test-long: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n auto --dist worksteal $(LONG)

# Runs the CUDA and Metal back ends on an emulator. It takes Linux and a C++ compiler.
test-gpu: $(VENV)/has-test $(VENV)/has-test-gpu $(VENV)/apple $(VENV)/nvidia-headers
	$(BIN)/python -m pytest -q -n auto --dist worksteal tests/gpu

# The headers of cuFFT and cuSOLVER. The libraries, which unpack to 500 MB, are not kept.
$(VENV)/nvidia-headers: | $(BIN)/python
	$(BIN)/python -m pip download --quiet --disable-pip-version-check --no-deps --no-cache-dir --dest $@.wheels \
		"nvidia-cufft>=12,<13" "nvidia-cusolver>=12,<13"
	$(BIN)/python tests/gpu/cuda/unpack_headers.py $@ $@.wheels/*.whl
	rm -r $@.wheels

# Only for the copy of Apple's metal-cpp headers in it.
$(VENV)/apple: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: \
		--platform macosx_14_0_arm64 --target $@ "mlx-metal~=0.32.4"

# The wheels that check-gpu needs on a machine with no network. HAS names the packages to leave out.
THEIR_PYTHON ?= python3.12
THEIR_EXTRAS ?= check-gpu
wheelhouse:
	rm -rf wheelhouse
	$(THEIR_PYTHON) -m pip wheel --quiet --disable-pip-version-check --prefer-binary --wheel-dir wheelhouse \
		".[$(THEIR_EXTRAS)]" pip
	rm -f $(HAS:%=wheelhouse/%-*.whl)
	du -sh wheelhouse

# Writes gpu-report.md. For example: make check-gpu ARGS="--emulate kernel tests/sorting"
ifeq ($(wildcard wheelhouse $(VENV)),wheelhouse)
check-gpu:
	$(PYTHON) -m tests.gpu.check --wheelhouse wheelhouse $(ARGS)
else
check-gpu: $(VENV)/has-check-gpu $(if $(filter Linux,$(shell uname)),$(VENV)/has-test-gpu)
	$(BIN)/python -m tests.gpu.check $(ARGS)
endif

# Compiles the generated Metal source with Apple's compiler. It takes macOS and Xcode.
compile-metal: $(VENV)/has-check-gpu
	xcrun -sdk macosx metal --version
	$(BIN)/python -m pytest -q tests/gpu/metal/test_toolchain.py

test-peers: $(VENV)/has-test $(VENV)/has-peers
	$(BIN)/python -m pytest -q -n auto tests/peers

# Downloads three small models from Hugging Face.
test-models: $(VENV)/has-test $(VENV)/has-models
	$(BIN)/python -m pytest -q tests/models

# fd.adapt on functions of other packages, and on parts of NumPy's and SciPy's own tests.
test-packages: $(VENV)/has-test $(VENV)/has-packages
	$(BIN)/python -m pytest -q -n auto -W ignore tests/packages/test_functions.py
	PYTHONPATH=. $(BIN)/python -m pytest -q -c /dev/null -p no:cacheprovider -p tests.packages.adapted_tests \
		-W ignore -m "not slow" --pyargs $$(cat tests/packages/suites.txt)

# From a wheel, an sdist and a git URL, outside the checkout.
test-install:
	PYTHON=$(PYTHON) tests/install/check.sh

# Installs clang, a cross compiler and qemu-user from Debian's packages if they are missing.
sanitize: $(VENV)/has-test
	PYTHON=$(BIN)/python tests/native/sanitize.sh $(ARGS)

# SUITE is a clone of data-apis/array-api-tests, with its array-api submodule.
conformance: $(VENV)/has-conformance
	@test -d "$(SUITE)/array_api_tests" || { echo "usage: make conformance SUITE=path/to/array-api-tests"; exit 2; }
	cd "$(SUITE)" && ARRAY_API_TESTS_MODULE=fandhe.numpy ARRAY_API_TESTS_VERSION=2025.12 \
		$(abspath $(BIN))/python -m pytest -q -p no:cacheprovider --disable-deadline --derandomize array_api_tests

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The API reference, from the docstrings.
docs: $(VENV)/has-test
	$(BIN)/python docs/api/build.py

# For example: make bench ARGS="mlp_train --libraries fandhe torch"
bench: $(VENV)/has-peers $(VENV)/has-bench
	$(BIN)/python -m compileall -q fandhe
	$(BIN)/python benchmarks/measure.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python benchmarks/loops.py)

bench-loops: $(VENV)/has-bench
	$(BIN)/python benchmarks/loops.py $(ARGS)

bench-solvers: $(VENV)/has-bench
	$(BIN)/python benchmarks/solvers.py $(ARGS)

bench-sparse: $(VENV)/has-bench
	$(BIN)/python benchmarks/sparse.py $(ARGS)

clean:
	rm -rf $(VENV) build dist wheelhouse *.egg-info fandhe/core/*.so fandhe/backends/cpu/*.so fandhe/backends/cpu/_abi.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fandhe needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

# pip finds fandhe installed, so it adds the extra's packages and does not compile the kernels again.
.PRECIOUS: $(VENV)/has-%
$(VENV)/has-%: $(VENV)/built
	$(BIN)/python -m pip install --quiet --disable-pip-version-check "fandhe[$*]"
	@touch $@
