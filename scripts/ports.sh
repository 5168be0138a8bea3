#!/bin/bash
# Cross-builds the library for other platforms, and runs the C tests that need no GPU on those that
# can be emulated. Usage: scripts/ports.sh [aarch64|windows|macos|ios|android]...
set -euo pipefail
cd "$(dirname "$0")/.."

work=$PWD/build/ports
export WINEPREFIX=$work/wine WINEDEBUG=-all ZIG_GLOBAL_CACHE_DIR=$work/zig
export PATH=$PWD/build/venv-zig/bin:$PATH
mkdir -p "$work"

# build PORT OPTIONS...
build() {
    cmake --preset "$1" --log-level=WARNING -DCMAKE_BUILD_TYPE=Quick \
        -DCMAKE_C_FLAGS_QUICK=-O1 "${@:2}" >/dev/null
    cmake --build --preset "$1" -- -k 0
}

# build_and_test PORT TOOLCHAIN CMOCKA_OPTIONS...
build_and_test() {
    local cmocka=$work/cmocka-$1
    if [[ ! -d $cmocka/include ]]; then
        cmake -S build/sources/cmocka -B "$cmocka/build" -G Ninja --install-prefix "$cmocka" \
            --toolchain "$PWD/cmake/toolchains/$2.cmake" -DWITH_EXAMPLES=OFF \
            "${@:3}" -Wno-dev >/dev/null
        cmake --build "$cmocka/build" --target install >/dev/null
    fi
    build "$1" -DINGOT_BUILD_TESTS=ON -DINGOT_TEST_GPUS=OFF -DCMAKE_PREFIX_PATH="$cmocka"
    WINEPATH=$cmocka/bin ctest --test-dir "build/$1" --output-on-failure --no-tests=error
}

(($#)) || set -- aarch64 windows macos ios android
for port; do
    echo "==== $port"
    scripts/setup.sh "$port"
    case $port in
    aarch64) build_and_test aarch64 aarch64 ;;
    windows)
        build_and_test windows mingw -DCMAKE_SHARED_LINKER_FLAGS=-static
        scripts/check_windows_command.sh build/windows/ingot.exe
        ;;
    macos) build macos ;;
    ios)
        if command -v xcrun >/dev/null; then
            build ios
        else
            echo "NOT BUILT: iOS needs Xcode."
        fi
        ;;
    android)
        if [[ -n ${ANDROID_NDK_HOME:-} ]]; then
            build android
        else
            echo "NOT BUILT: set ANDROID_NDK_HOME to the folder of an NDK."
        fi
        ;;
    esac
done
