#!/bin/bash
# Unpacks other vendors' Vulkan drivers into build/vendors. Nothing is installed in the system: apt
# gets lists of its own, and only downloads. Usage: scripts/setup_vendors.sh amd64|arm64|intel|swiftshader
set -euo pipefail
cd "$(dirname "$0")/.."

part=$1
work=$PWD/build/vendors
[[ -f $work/$part/installed ]] && exit
rm -rf "${work:?}/$part"
mkdir -p "$work/$part"
scratch=$(mktemp -d "$work/scratch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir -p lists/partial archives/partial
touch status

# use_debian ARCHITECTURE KIND RELEASE: points `apt` at that release, on the system's own mirror.
use_debian() {
    local mirror
    # shellcheck disable=SC2016 # apt expands this
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    echo "$2 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:?needs Debian} $3 main" >sources.list
    apt=(apt-get -qq -o "Dir::Etc::SourceList=$scratch/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o "Dir::State::Lists=$scratch/lists" -o "Dir::State::status=$scratch/status"
        -o "Dir::Cache=$scratch" -o Dir::Cache::pkgcache=cache -o Acquire::Languages=none
        -o Acquire::GzipIndexes=false -o "APT::Sandbox::User=$(id -un)"
        -o "APT::Architecture=$1" -o "APT::Architectures=$1")
    "${apt[@]}" update
}

download() {
    apt-get -qq -o "APT::Sandbox::User=$(id -un)" download "$@"
}

unpack_into() {
    find . -name '*.deb' -print0 | xargs -0 -P "$(nproc)" -I{} dpkg-deb -x {} "$1"
}

# Only Debian unstable packages the fake devices. Its drivers need its C library too, so programs
# are started through its loader.
unpack_mesa() {
    use_debian "$part" deb sid
    "${apt[@]}" install -y --download-only --no-install-recommends mesa-vulkan-drivers mesa-drm-shim
    unpack_into "$work/$part"
}

# Debian leaves this one out, so it is compiled from the few files of Mesa's source that it needs.
build_intel_device() {
    local usr=$scratch/usr dev=src/intel/dev
    download python3-mako python3-markupsafe libdrm-dev
    unpack_into "$scratch"
    use_debian amd64 deb-src trixie
    "${apt[@]}" source --download-only mesa >/dev/null
    tar -xf mesa_*.orig.tar.xz --strip-components=1 --wildcards '*/include' \
        '*/src/'{c11,compiler/shader_enums.h,drm-shim,util,intel/{common,dev,tools}}
    export PYTHONPATH=$usr/lib/python3/dist-packages
    python3 $dev/gen_wa_helpers.py $dev/mesa_defs.json $dev/intel_wa.{h,c}
    python3 $dev/intel_device_info_gen_h.py $dev/intel_device_info_gen.h
    python3 $dev/intel_device_info_serialize_gen_c.py $dev/serialize.c
    cc -shared -fPIC -w -fvisibility=hidden -ffunction-sections -Wl,--gc-sections,--no-undefined \
        -D_GNU_SOURCE -DNDEBUG \
        -DHAVE_{ENDIAN_H,LIBDRM,LINUX_FUTEX_H,MEMFD_CREATE,PROGRAM_INVOCATION_NAME,PTHREAD} \
        -DHAVE_{SECURE_GETENV,STRUCT_TIMESPEC} \
        -I{include,src,src/intel,$dev,"$usr/include/libdrm"} -idirafter "$usr/include" \
        src/intel/tools/intel_noop_drm_shim.c src/drm-shim/{device,drm_shim}.c \
        $dev/{i915/intel_device_info,intel_debug,intel_device_info,intel_wa,serialize}.c \
        src/util/{anon_file,futex,hash_table,log,os_misc,parson,ralloc,set,simple_mtx,vma}.c \
        src/util/u_{call_once,debug,printf,process}.c src/c11/impl/threads_posix.c \
        -o "$work/intel/libintel_noop_drm_shim.so"
}

# Chromium carries the only build that Debian has.
unpack_swiftshader() {
    download chromium-common
    dpkg-deb --fsys-tarfile chromium-common_*.deb |
        tar -x -C "$work/swiftshader" --strip-components=4 --wildcards '*/chromium/*vk_swiftshader*'
}

echo "setup: unpacking from Debian into build/vendors/$part" >&2
case $part in
amd64 | arm64) unpack_mesa ;;
intel) build_intel_device ;;
swiftshader) unpack_swiftshader ;;
*)
    echo "usage: $0 amd64|arm64|intel|swiftshader" >&2
    exit 2
    ;;
esac
touch "$work/$part/installed"
