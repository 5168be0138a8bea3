#!/bin/bash
# Runs the default tests on build/coverage, which `make coverage` builds, and prints the lines of
# src/ that they ran. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

export INGOT_BUILD=$PWD/build/coverage
if [[ -f build/mesa/installed ]]; then
    VK_ICD_FILENAMES=$(echo "$PWD"/build/mesa/share/vulkan/icd.d/lvp_icd*.json)
    export VK_ICD_FILENAMES PATH=$PWD/build/mesa/bin:$PATH
fi

find "$INGOT_BUILD" -name '*.gcda' -delete
failed=0
ctest --test-dir "$INGOT_BUILD" -j 2 --output-on-failure || failed=1
# A limit on the size of files would cut the counters' own short.
build/venv/bin/python -m pytest -q -n 2 --dist worksteal --tb=short -k "not failed_write" "$@" ||
    failed=1
build/venv/bin/python scripts/coverage.py "$INGOT_BUILD"
exit $failed
