#!/bin/bash
# Builds the sdist, and from it this platform's wheel, into build/dist. It publishes nothing.
# It needs micromamba. On Linux the compiler links against glibc 2.28, whatever the system has.
# Usage: scripts/release.sh [OPTION FOR python -m build]...
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh release
work=$PWD/build/release tools=$PWD/build/release/tools bin=$PWD/build/venv-release/bin
prefix=$tools
case $(uname -s) in
Linux)
    CC=$tools/bin/$(uname -m)-conda-linux-gnu-gcc
    export CC
    ;;
Darwin)
    export MACOSX_DEPLOYMENT_TARGET=11.0
    ;;
*) # Git's bash on Windows, with MinGW's gcc on the PATH
    export CC=gcc CMAKE_GENERATOR=Ninja
    prefix=$(cygpath -m "$tools/Library") bin=$PWD/build/venv-release/Scripts
    ;;
esac

native() { if command -v cygpath >/dev/null; then cygpath -m "$1"; else echo "$1"; fi; }
onnxruntime=$(find "$PWD/build/onnxruntime/" -name onnxruntime_ep_c_api.h -print -quit)
settings=(
    "CMAKE_PREFIX_PATH=$prefix"
    "INGOT_CJSON_SOURCE_DIR=$(native "$PWD/build/sources/cjson")"
    "INGOT_STB_IMAGE_H_DIR=$(native "$PWD/build/sources/libstb")"
    "INGOT_ORT_INCLUDE_DIR=$(native "$(dirname "$onnxruntime")")"
    INGOT_REQUIRE_ORT=ON
)

rm -rf build/dist "$work/unchecked"
"$bin/python" -m build --outdir "$work/unchecked" "${settings[@]/#/-Ccmake.define.}" "$@"
mkdir build/dist
mv "$work"/unchecked/*.tar.gz build/dist
if [[ $(uname -s) == Linux ]]; then
    PATH=$bin:$PATH auditwheel repair --plat "manylinux_2_28_$(uname -m)" --only-plat \
        --wheel-dir build/dist "$work"/unchecked/*.whl
else
    mv "$work"/unchecked/*.whl build/dist
fi
"$bin/python" -m twine check --strict build/dist/*
