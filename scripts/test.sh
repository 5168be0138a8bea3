#!/bin/bash
# Runs each test once, on software drivers, with Vulkan's validation layers watching.
# `make test` prepares the builds and tools. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

# These tests take the release build and the system's drivers, and all others the sanitized build
# and the newest lavapipe. A forked child cannot run sanitized: it hangs if another thread held the
# lock of GCC 12's sanitizing allocator at the fork.
ON_SYSTEM_DRIVERS="phone or opencl or oclgrind or forked"

mesa=$PWD/build/mesa
system_lavapipe=$(echo /usr/share/vulkan/icd.d/lvp_icd*.json | tr ' ' :)
newest_lavapipe=$system_lavapipe
python=$PWD/build/venv/bin/python
messages=$PWD/build/validation.log
failed=()

export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
export VK_LAYER_SETTINGS_PATH=$PWD/build/vk_layer_settings.txt
export LSAN_OPTIONS=suppressions=$PWD/tests/leaks.supp:print_suppressions=0
export UBSAN_OPTIONS=print_stacktrace=1
if [[ -f $mesa/installed ]]; then
    newest_lavapipe=$(echo "$mesa"/share/vulkan/icd.d/lvp_icd*.json)
    export VK_LAYER_PATH=$mesa/share/vulkan/explicit_layer.d LD_LIBRARY_PATH=$mesa/lib
    export PATH=$mesa/bin:$PATH
    export VK_LAYER_VALIDATE_SYNC=1 VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC=1
    export INGOT_EXPECT_MATRIX_UNITS=1
else
    export VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT
fi

# Each kernel runs briefly, so lavapipe would spend a third of the tests' time on optimising its
# machine code. It still does on the system's drivers, and everywhere in a full run.
[[ ${INGOT_FULL:-} == 1 ]] || export GALLIVM_PERF=nopt

# validated SEVERITIES COMMAND...: leaves the layers' messages in $messages. They go through a
# pipe, because each process that opened a file would empty it.
validated() {
    local status=0
    exec 7> >(cat >"$messages")
    local reader=$!
    printf 'khronos_validation.%s\n' "report_flags = $1" "log_filename = /proc/$$/fd/7" \
        "debug_action = VK_DBG_LAYER_ACTION_LOG_MSG" >"$VK_LAYER_SETTINGS_PATH"
    "${@:2}" || status=$?
    exec 7>&-
    wait "$reader"
    return "$status"
}

# stage NAME COMMAND...: fails if the command does, or if the layers say anything.
stage() {
    echo "==== $1"
    local start=$SECONDS
    validated error,warn "${@:2}" || failed+=("$1")
    if [[ -s $messages ]]; then
        head -n 60 "$messages"
        failed+=("$1, in the validation layers")
    fi
    echo "==== $1: $((SECONDS - start)) s"
}

# Python is not instrumented, so the sanitizer's runtime must be loaded first, and libstdc++ with it
# for its hook on exceptions. Python's own leaks would drown ours: the C tests and the tests of the
# command line look for those. Recording where each block came from would slow the drivers'
# compilers by a third.
sanitized_python() {
    VK_ICD_FILENAMES=$newest_lavapipe INGOT_BUILD=$PWD/build/sanitize \
        ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:quarantine_size_mb=32 \
        LD_PRELOAD="$(cc -print-file-name=libasan.so) libstdc++.so.6" "$python" "$@"
}

release_python() {
    VK_ICD_FILENAMES=$system_lavapipe GALLIVM_PERF='' INGOT_EXPECT_MATRIX_UNITS='' "$python" "$@"
}

# The loader silently skips a layer that fails to load. One that loads lists its checks.
require_layers() {
    if ! PYTHONPATH=tests/helpers validated info "$1" \
        -c 'import checkout, ingot; ingot.Device("vulkan", cache=False)' >/dev/null ||
        ! grep -qi synchronization "$messages"; then
        echo "Vulkan does not open with synchronisation validation under $1" >&2
        exit 1
    fi
}

# Capturing file descriptors would swallow a sanitizer's report along with the process.
pytest=(-m pytest -q -n 2 --dist worksteal --capture=sys --tb=short -rfEs "$@")
unset VK_DRIVER_FILES
require_layers sanitized_python
require_layers release_python
stage "C tests, sanitized" env VK_ICD_FILENAMES="$newest_lavapipe" \
    ctest --test-dir build/sanitize -j 2 --output-on-failure --no-tests=error
stage "Python tests, sanitized" sanitized_python "${pytest[@]}" -k "not ($ON_SYSTEM_DRIVERS)"
stage "Python tests, system drivers" release_python "${pytest[@]}" -k "$ON_SYSTEM_DRIVERS"

if [[ ! -f $mesa/installed ]]; then
    echo "NOT TESTED: the cooperative-matrix kernels, unless this system's lavapipe has them."
    echo "With micromamba on the PATH, 'make test' installs one that does."
fi
if ((${#failed[@]})); then
    printf 'FAILED: %s\n' "${failed[@]}"
    exit 1
fi
echo "All tests passed."
