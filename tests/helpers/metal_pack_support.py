"""Shaders for `ingot metal-pack`, and Metal executables that flatc writes and decodes."""

import json
import struct
import subprocess

from command_line import Shell
from package_support import SCHEMAS, decode_executable, flatc

SCALE = """#version 450
layout(local_size_x = 8, local_size_y = 4, local_size_z = 2) in;
layout(binding = 0) readonly buffer In { float x[]; };
layout(binding = 3) buffer Out { float y[]; };
layout(binding = 1) uniform Shift { float shift; };
layout(push_constant) uniform Constants { float scale; uvec2 range; };
layout(constant_id = 0) const uint STEP = 5;
void main() {
    uint i = gl_GlobalInvocationID.x * STEP + range.x;
    y[i] = x[i] * scale + shift;
}
"""
FILL = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) writeonly buffer Out { uint y[]; };
void main() { y[gl_GlobalInvocationID.x] = 7; }
"""


class Packer(Shell):
    def shader(self, name, text, *words, stage="comp"):
        (self.folder / f"{name}.{stage}").write_text(text)
        command = ["glslangValidator", "-V", f"{name}.{stage}", "-o", f"{name}.spv", *words]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        return f"{name}.spv"

    def pack(self, *words, **options):
        self.start("metal-pack", "-o", "k.mtl1", *words, **options)
        return decode_executable((self.folder / "k.mtl1").read_bytes(), self.folder)

    def why_not(self, *words, **options):
        message = self.start("metal-pack", "-o", "k.mtl1", *words, status=1, **options).stderr
        assert not (self.folder / "k.mtl1").exists()
        return message


def written_by_flatc(ingot, generation, library=None, **changes):
    pipeline = {"entry_point": "abs0", "threadgroup_size": {"x": 32, "y": 2, "z": 1}}
    pipeline |= {"constant_count": 2, "binding_flags": [1, 0]}
    pipeline |= {"name": "abs"} if generation == 3 else {}
    pipeline = {key: value for key, value in (pipeline | changes).items() if value is not None}
    code = {"source": {"version": 3 << 16, "code": "kernel"}, "metallib": "MTLB\0"}
    libraries = [code if library is None else library]
    ingot.save("e.json", json.dumps({"pipelines": [pipeline], "libraries": libraries}).encode())
    flatc(ingot.folder, "--binary", SCHEMAS / "mtl1.fbs", ingot.folder / "e.json")
    bare = (ingot.folder / "e.bin").read_bytes()
    return bare if generation == 1 else struct.pack("<4sIQ48x", b"MTL1", 0, len(bare)) + bare
