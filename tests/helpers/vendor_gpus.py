"""Other vendors' GPUs, as Mesa's drivers over its fake devices: they compile, and execute nothing.

scripts/setup_vendors.sh unpacks them.
"""

import dataclasses
import json
import subprocess

from checkout import BUILD, ROOT
from command_line import CLEAN

FOLDER = ROOT / "build" / "vendors"
SWIFTSHADER = {"VK_DRIVER_FILES": FOLDER / "swiftshader" / "vk_swiftshader_icd.json"}
SWIFTSHADER["VK_ICD_FILENAMES"] = SWIFTSHADER["VK_DRIVER_FILES"]
# The probe would find that nothing executes, and the fallback would hide a refused kernel.
SETTINGS = {"INGOT_DISABLE": "probe,fallback", "MESA_SHADER_CACHE_DISABLE": "true"}


@dataclasses.dataclass(frozen=True)
class Gpu:
    name: str  # a part of the one that its driver reports
    profile: str | None
    driver: str
    shim: str
    variables: dict
    is_emulated: bool = False  # only Debian's arm64 packages have its driver

    def command(self):
        root = FOLDER / ("arm64" if self.is_emulated else "amd64")
        (libraries,) = (root / "usr/lib").glob("*-linux-gnu")
        (loader,) = libraries.glob("ld-linux-*")
        shims = FOLDER / "intel" if self.driver == "intel" else libraries
        words = [loader, "--library-path", libraries]
        words += ["--preload", shims / f"lib{self.shim}_noop_drm_shim.so"]
        if self.is_emulated:
            words = ["qemu-aarch64", *words, FOLDER / "ingot-arm64" / "ingot"]
        else:
            words += [BUILD / "ingot"]
        return words, {"VK_DRIVER_FILES": root / f"usr/share/vulkan/icd.d/{self.driver}_icd.json"}

    def call(self, *words):
        """What the command prints on this GPU."""
        command, variables = self.command()
        result = subprocess.run(
            [*command, *words, "-d", "vulkan", "--no-cache"],
            env=CLEAN | SETTINGS | self.variables | variables,
            capture_output=True,
            text=True,
            timeout=1200,
        )
        assert result.returncode == 0, result.stderr
        assert self.name in result.stdout
        return result.stdout

    def inspect(self, model, *options):
        return json.loads(self.call("inspect", model, "--json", *options))


def intel(name, profile, platform):
    return Gpu(name, profile, "intel", "intel", {"INTEL_STUB_GPU_PLATFORM": platform})


MALI_VARIABLES = {"PAN_GPU_ID": "a867", "PAN_I_WANT_A_BROKEN_VULKAN_DRIVER": "1"}
GPUS = {
    "rdna3": Gpu("NAVI31", "amd-rdna3", "radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi31"}),
    "iris-xe": intel("Iris", "intel-xe", "tgl"),
    "arc": intel("A770", None, "dg2"),
    "lunar-lake": intel("LNL", "intel-xe2", "lnl"),
    "adreno-740": Gpu("740", "adreno", "freedreno", "freedreno", {"FD_GPU_ID": "740"}),
    "m1": Gpu("M1", None, "asahi", "asahi", {}),
    "mali-g610": Gpu("G610", "mali", "panfrost", "panfrost", MALI_VARIABLES, is_emulated=True),
}
NATIVE_GPUS = [name for name, gpu in GPUS.items() if not gpu.is_emulated]


def precision(f16):
    return ["--precision", "f16"] if f16 else []


def distinct_kernels(report):
    """Those that the GPU compiled. The same pipeline has the same time."""
    return list({x["compile_ms"]: x for x in report["kernels"] if "compile_ms" in x}.values())


def assert_none_spills(kernels):
    assert kernels
    assert [x for x in kernels if x["spills"]] == []
