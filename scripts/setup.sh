#!/bin/bash
# Installs what a make target needs, and says so. What is there already is left alone.
# Usage: scripts/setup.sh build|test|fuzz|lint|models|release|mali|PORT, for a port of scripts/ports.sh
set -euo pipefail
cd "$(dirname "$0")/.."

say() { echo "setup: $*" >&2; }

# A failure is not final: the system may have these from elsewhere, and the build will tell.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        say "this system has no apt; make sure that it has the likes of: $*"
        return
    fi
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    say "installing with apt: ${missing[*]}"
    "${apt[@]}" update || say "could not refresh apt's lists"
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null ||
        say "could not install them; trying to go on without"
}

# install_python FOLDER REQUIREMENTS...
install_python() {
    local folder=$1 wanted
    wanted=$(cat "${@:2}")
    [[ -f $folder/installed && $(<"$folder/installed") == "$wanted" ]] && return
    install_packages python3 python3-venv
    say "installing with pip into $folder: ${wanted//$'\n'/ }"
    python3 -m venv "$folder"
    echo "$wanted" >"$folder/requirements.txt"
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        say "those versions need Python 3.11; taking the newest that this one can run"
        sed -i '/^onnx==/!s/==[0-9][^;]*//' "$folder/requirements.txt"
    fi
    # The scripts of a virtual environment have another folder on Windows.
    local bin=$folder/bin
    [[ -d $bin ]] || bin=$folder/Scripts
    "$bin/pip" install -q --disable-pip-version-check -r "$folder/requirements.txt"
    echo "$wanted" >"$folder/installed"
}

# Debian 12's lavapipe, spirv-val and validation layers all predate cooperative matrices.
install_vulkan_tools() {
    local wanted=(mesa-lavapipe=26.2 spirv-tools=2026.2 vulkan-validation-layers=1.4.341)
    [[ -f build/mesa/installed && $(<build/mesa/installed) == "${wanted[*]}" ]] && return
    if command -v micromamba >/dev/null; then
        say "installing from conda-forge into build/mesa: ${wanted[*]}"
        rm -rf build/mesa
        micromamba create -q -y -p "$PWD/build/mesa" -c conda-forge "${wanted[@]}"
        echo "${wanted[*]}" >build/mesa/installed
    elif [[ -n ${CI:-} ]]; then
        say "CI must test the cooperative-matrix kernels, which needs micromamba on the PATH"
        exit 1
    else
        install_packages spirv-tools vulkan-validationlayers
    fi
}

# The provider for ONNX Runtime needs its C headers, which neither Debian nor its wheel has.
install_onnxruntime_headers() {
    local package='onnxruntime-cpp=1.24.2=*cpu'
    [[ -d build/onnxruntime/conda-meta ]] && return
    if ! command -v micromamba >/dev/null; then
        say "the ONNX Runtime provider needs conda-forge's onnxruntime-cpp; micromamba is not on the PATH"
        return
    fi
    say "installing from conda-forge into build/onnxruntime: $package"
    micromamba create -q -y --no-deps -p "$PWD/build/onnxruntime" -c conda-forge "$package" ||
        say "could not install it; going on without the ONNX Runtime provider"
}

# Unpacks Debian's source package into build/sources, for a build that cannot use its library. A
# private list of sources leaves the system's alone.
install_source() {
    local work=$PWD/build/sources/apt
    [[ -d build/sources/$1 ]] && return
    install_packages dpkg-dev
    say "unpacking Debian's source of $1 into build/sources/$1"
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list"
        -o Dir::Etc::SourceParts=/dev/null -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
    mkdir -p "$work/lists/partial"
    # shellcheck disable=SC2016 # apt expands these
    apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Origin: Debian' |
        sort -u >"$work/sources.list"
    "${apt[@]}" update
    (cd "$work" && "${apt[@]}" source "$1" >/dev/null && mv "$1"-*/ "../$1")
}

# A wheel takes nothing from the system that builds it, so that it runs on older ones.
install_release_tools() {
    local wanted=(xxhash dlpack libvulkan-headers spirv-headers opencl-headers)
    case $(uname -sm) in
    "Linux x86_64") wanted+=(gcc_linux-64=12 sysroot_linux-64=2.28) ;;
    "Linux aarch64") wanted+=(gcc_linux-aarch64=12 sysroot_linux-aarch64=2.28) ;;
    esac
    [[ -f build/release/installed && $(<build/release/installed) == "${wanted[*]}" ]] && return
    say "installing from conda-forge into build/release/tools: ${wanted[*]}"
    rm -rf build/release/tools
    micromamba create -y -p "$PWD/build/release/tools" -c conda-forge "${wanted[@]}" >/dev/null
    echo "${wanted[*]}" >build/release/installed
}

case ${1:-} in
build)
    install_packages gcc libc6-dev cmake ninja-build libvulkan-dev spirv-headers \
        opencl-c-headers libxxhash-dev libdlpack-dev libcjson-dev libstb-dev \
        libspirv-cross-c-shared-dev python3-dev
    install_onnxruntime_headers
    ;;
test)
    install_packages binutils graphviz libcmocka-dev mesa-vulkan-drivers ocl-icd-libopencl1 \
        pocl-opencl-icd oclgrind clang spirv-cross g++ git pkgconf flatbuffers-compiler \
        glslang-tools fish
    [[ -z ${INGOT_FULL:-} ]] || install_packages chromium zsh
    install_python build/venv tests/requirements.txt tests/python/requirements.txt
    install_vulkan_tools
    ;;
fuzz)
    install_packages libclang-rt-dev llvm # the second has the symbolizer for reports
    ;;
lint)
    install_packages clang-format clang-tidy shellcheck
    ;;
models)
    install_packages mesa-vulkan-drivers flatbuffers-compiler
    install_python build/venv-models tests/requirements.txt bench/requirements.txt
    ;;
ort-packages)
    install_packages mesa-vulkan-drivers
    install_python build/venv-ort-packages tests/requirements.txt tests/models/ort-packages.txt
    ;;
executorch)
    install_python build/venv-executorch tests/pte/requirements.txt
    ;;
executorch-current)
    install_python build/venv-executorch-current tests/pte/requirements-current.txt
    ;;
tflite)
    install_python build/venv-tflite tests/tflite/requirements.txt
    ;;
release)
    install_release_tools
    install_onnxruntime_headers
    install_source cjson
    install_source libstb
    install_python build/venv-release scripts/release-requirements.txt
    ;;
aarch64)
    install_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
    install_source cmocka
    ;;
mali)
    install_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
    install_source cjson
    scripts/setup_vendors.sh arm64
    ;;
windows)
    install_packages gcc-mingw-w64-x86-64-posix libstb-dev wine wine64
    install_source cjson
    install_source cmocka
    ;;
macos)
    install_python build/venv-zig <(echo ziglang==0.15.2)
    ;;
ios | android) ;;
*)
    say "usage: $0 build|test|fuzz|lint|models|ort-packages|executorch[-current]|tflite|release|mali|aarch64|windows|macos|ios|android"
    exit 2
    ;;
esac
