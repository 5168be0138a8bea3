#!/bin/bash
# Compiles kernels with other vendors' compilers, and runs their schedules on software drivers.
# Usage: scripts/vendors.sh sample, or scripts/vendors.sh PYTHON [PYTEST_ARGUMENTS...]
set -euo pipefail
cd "$(dirname "$0")/.."

work=$PWD/build/vendors
# These tests take schedules that no such GPU would choose, and lavapipe is slow to compile them.
OTHER_SCHEDULES="schedules_of or warpgroups or on_cuda"

set_up() {
    printf '%s\n' amd64 intel swiftshader | xargs -n 1 -P 3 scripts/setup_vendors.sh
}

# Only Debian's arm64 packages have Mali's driver. The time goes in that, and not in Ingot.
build_for_mali() {
    scripts/setup.sh mali
    cmake --preset aarch64 -B "$work/ingot-arm64" --log-level=WARNING -DCMAKE_BUILD_TYPE=Plain \
        -DINGOT_BUILD_CLI=ON -DINGOT_{CUDA,EXECUTORCH,OPENCL,TFLITE}=OFF \
        -DINGOT_CJSON_SOURCE_DIR="$PWD/build/sources/cjson" >/dev/null
    cmake --build "$work/ingot-arm64" --target ingot_cli
}

# on_lavapipe SUBGROUP_SIZE PROFILES: the tests of the device and of the kernels.
on_lavapipe() (
    local icds=("$PWD"/build/mesa/share/vulkan/icd.d/lvp_icd*.json)
    [[ -f ${icds[0]} ]] || icds=(/usr/share/vulkan/icd.d/lvp_icd*.json)
    export VK_DRIVER_FILES=${icds[0]} VK_ICD_FILENAMES=${icds[0]} PATH=$PWD/build/mesa/bin:$PATH
    export LP_NATIVE_VECTOR_WIDTH=$((32 * $1)) GALLIVM_PERF=nopt INGOT_TARGETS=$2
    export LSAN_OPTIONS=suppressions=$PWD/tests/leaks.supp:print_suppressions=0
    echo "==== $2, on lavapipe with subgroups of $1"
    ctest --test-dir "${INGOT_BUILD:-build/sanitize}" --output-on-failure --no-tests=error \
        -R '^test_(devices|instructions)$'
    "${pytest[@]}" -n 2 tests/kernels -k "(${2//,/ or }) and not ($OTHER_SCHEDULES)"
)

if [[ $1 == sample ]]; then
    if set_up; then
        build/venv/bin/python -m pytest -q --tb=short tests/vendors/test_vendor_sample.py
    else
        echo "NOT TESTED: other vendors' compilers, which need Debian's packages on x86-64."
    fi
    exit
fi

pytest=("$1" -m pytest -q --tb=short)
set_up
build_for_mali
"${pytest[@]}" tests/vendors "${@:2}"
(($# == 1)) || exit 0
# Lavapipe has matrices only with subgroups of 8.
on_lavapipe 8 amd-rdna3,intel-xe2
on_lavapipe 16 intel-xe,adreno,mali
echo "==== the ONNX suite, on SwiftShader"
icd=$work/swiftshader/vk_swiftshader_icd.json
VK_DRIVER_FILES=$icd VK_ICD_FILENAMES=$icd "$1" tests/helpers/conformance.py --devices vulkan
