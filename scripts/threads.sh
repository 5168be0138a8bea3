#!/bin/bash
# Runs eight threads on the cpu device under ThreadSanitizer, which needs a build of its own.
set -euo pipefail
cd "$(dirname "$0")/.."

cmake -S . -B build/threads -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Threads \
    -DCMAKE_C_FLAGS="-O1 -g1 -fsanitize=thread" -DINGOT_BUILD_CLI=OFF \
    -DINGOT_VULKAN=OFF -DINGOT_OPENCL=OFF -DINGOT_METAL=OFF -DINGOT_CUDA=OFF
cmake --build build/threads --target many_threads
TSAN_OPTIONS=halt_on_error=1 build/threads/many_threads cpu 1000
