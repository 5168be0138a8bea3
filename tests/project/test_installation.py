"""Using Ingot from outside the checkout: installed, as a subdirectory, and through pip."""

import os
import re
import shutil
import sys

import ingot
import pytest
from checkout import ROOT
from command_line import DIGITS, call
from support import FULL

EXAMPLE, MODEL = ROOT / "examples" / "run_model.c", DIGITS / "digits.onnx"
compiles_the_library = pytest.mark.skipif(
    not FULL, reason="it compiles the library again, so only `make test-full` runs it"
)


def assert_sees_a_one(program, **variables):
    lines = [line for line in call(program, MODEL, **variables).splitlines() if line[0].isdigit()]
    assert max(lines, key=lambda line: float(line.split()[1])).startswith("1:")


def assert_has_licences(folder):
    """Ours, and those of the code that the binaries hold, each whole."""
    notices = next(folder.rglob("NOTICES"))
    assert (notices.parent / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    xxhash, cjson, stb = (" ".join(x.split()) for x in notices.read_text().split("\n==== ")[1:])
    assert re.search("Copyright .* Yann Collet .* binary form .* OF SUCH DAMAGE", xxhash)
    assert re.search("Copyright .* Dave Gamble .* Permission .* DEALINGS IN THE SOFTWARE", cjson)
    assert re.search("Copyright .* Sean Barrett .*Permission .* DEALINGS IN THE SOFTWARE", stb)


def build_project(folder, way_in, *options):
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(app C)
        {way_in}
        add_executable(with_shared {EXAMPLE})
        target_link_libraries(with_shared ingot::ingot)
        add_executable(with_static {EXAMPLE})
        target_link_libraries(with_static ingot::static)
    """)
    call("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *options)
    call("cmake", "--build", folder / "build")
    assert_sees_a_one(folder / "build" / "with_shared")
    assert_sees_a_one(folder / "build" / "with_static")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The release build, installed and then moved."""
    folder = tmp_path_factory.mktemp("installed")
    call("cmake", "--install", ROOT / "build", "--prefix", folder / "before")
    return (folder / "before").rename(folder / "after")


def test_cmake_package(prefix, tmp_path):
    build_project(tmp_path, "find_package(ingot 0.1 REQUIRED)", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert "cpu" in call(prefix / "bin" / "ingot", "devices")


def test_licences_are_installed(prefix):
    assert_has_licences(prefix)


@pytest.mark.parametrize("is_static", [False, True], ids=["shared", "static"])
def test_pkg_config(prefix, is_static, tmp_path):
    folder = next(prefix.rglob("pkgconfig"))
    words = ["pkg-config", "--cflags", "--libs", *["--static"] * is_static, "ingot"]
    flags = call(*words, PKG_CONFIG_PATH=folder)
    flags = flags.replace("-lingot", "-l:libingot.a") if is_static else flags
    call("cc", EXAMPLE, *flags.split(), "-o", tmp_path / "app")
    # The path that is set already finds the validation layers.
    paths = [None if is_static else str(folder.parent), os.environ.get("LD_LIBRARY_PATH")]
    assert_sees_a_one(tmp_path / "app", LD_LIBRARY_PATH=os.pathsep.join(filter(None, paths)))


def test_static_library_defines_only_public_names(prefix):
    symbols = call("nm", "-g", "--defined-only", "-j", next(prefix.rglob("libingot.a"))).split()
    assert "ingot_compile" in symbols
    assert [name for name in symbols if not name.startswith("ingot_")] == []


@pytest.mark.parametrize(("language", "standard"), [("c", "c99"), ("c++", "c++11")])
def test_each_header_compiles_alone(prefix, language, standard):
    headers = sorted((prefix / "include" / "ingot").iterdir())
    assert [h.name for h in headers] == sorted(os.listdir(ROOT / "include" / "ingot"))
    strict = [f"-std={standard}", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    headers = [header for header in headers if header.suffix == ".h"]
    call("cc", "-x", language, *strict, f"-I{prefix}/include", *headers)


def test_the_shared_library_has_a_versioned_name(prefix):
    library = next(prefix.rglob("libingot.so"))
    major = library.resolve().name.split(".")[2]
    assert re.search(rf"SONAME +libingot\.so\.{major}\n", call("objdump", "-p", library))
    assert library.resolve().name == f"libingot.so.{ingot.__version__}"


def test_the_c_plus_plus_header(prefix, tmp_path):
    strict = ["-pedantic", "-Wall", "-Werror", f"-I{prefix}/include"]
    header = prefix / "include" / "ingot" / "ingot.hpp"
    call("c++", "-std=c++17", *strict, "-Wextra", "-fsyntax-only", "-x", "c++", header)
    program, libraries = tmp_path / "app", [next(prefix.rglob("libingot.a")), "-ldl", "-pthread"]
    call("c++", "-std=c++20", *strict, EXAMPLE.with_suffix(".cpp"), *libraries, "-o", program)
    assert_sees_a_one(program)
    assert "missing.onnx" in call(program, "missing.onnx", status=1)


def test_missing_headers_are_named_with_their_packages(tmp_path):
    hidden = "-DCMAKE_IGNORE_PATH=/usr/include;/usr/local/include;/include"
    message = call(
        "cmake", "-S", ROOT, "-B", tmp_path, hidden, "-DINGOT_BUILD_PYTHON=OFF", status=1
    )
    advice = next(line for line in message.splitlines() if "apt install" in line).split()
    assert {"libxxhash-dev", "libvulkan-dev", "spirv-headers", "opencl-c-headers"} <= set(advice)
    assert "-DINGOT_VULKAN=OFF" in message


@compiles_the_library
def test_subdirectory_with_the_cpu_device_alone(tmp_path):
    options = [f"-DINGOT_{kind}=OFF" for kind in ("VULKAN", "OPENCL", "METAL", "CUDA")]
    build_project(tmp_path, f"add_subdirectory({ROOT} ingot)", "-DCMAKE_BUILD_TYPE=None", *options)


@compiles_the_library
def test_the_smallest_useful_build(tmp_path):
    options = [f"-DINGOT_{part}=OFF" for part in ("OPENCL", "METAL", "CUDA", "ATEN", "TFLITE")]
    build_project(tmp_path, f"add_subdirectory({ROOT} ingot)", *options)
    call("strip", "-o", tmp_path / "stripped.so", next(tmp_path.rglob("libingot.so")))
    assert (tmp_path / "stripped.so").stat().st_size < 1_300_000


@compiles_the_library
def test_wheel_from_git(tmp_path):
    """pip builds the same wheel from a git address that it would for `pip install`."""
    source, python = tmp_path / "source", tmp_path / "venv" / "bin" / "python"
    files = call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), files.splitlines()):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in ["init"], ["add", "."], [*author, "commit", "-m", "test"]:
        call("git", *words, cwd=source)

    call(sys.executable, "-m", "venv", tmp_path / "venv")
    call(python, "-m", "pip", "wheel", "--no-deps", f"git+file://{source}", cwd=tmp_path)
    shutil.rmtree(source)
    call(python, "-m", "pip", "install", *tmp_path.glob("ingot_gpu-*.whl"))
    assert_has_licences(next((tmp_path / "venv").rglob("ingot_gpu-*.dist-info")))
    assert "by the command" in call(python, ROOT / "scripts" / "check_wheel.py", cwd=tmp_path)
