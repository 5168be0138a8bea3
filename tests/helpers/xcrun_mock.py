"""An xcrun for the PATH, whose "metallib" is the one that the Metal stand-in loads."""

import os

# It notes its arguments, one call to a line, and fails as a compiler does if it is told to.
SCRIPT = """#!/bin/sh
echo "$*" >>"$XCRUN_LOG"
tool=$3
if [ "$tool" = "$XCRUN_FAILS" ]; then
    echo "kernels.metal:7:3: error: use of undeclared identifier 'oops'" >&2
    exit 1
fi
if [ "$tool" = metal ]; then cp "$5" "$7"; else { printf MTLB; cat "$4"; } >"$6"; fi
"""


class Xcrun:
    def __init__(self, folder):
        tools, self.scratch = folder / "tools", folder / "a temporary; $(folder)"
        self.log = folder / "xcrun.log"
        tools.mkdir()
        self.scratch.mkdir()
        (tools / "xcrun").write_text(SCRIPT)
        (tools / "xcrun").chmod(0o755)
        self.env = {"PATH": f"{tools}:{os.environ['PATH']}", "XCRUN_LOG": str(self.log)}
        self.env["TMPDIR"] = str(self.scratch)

    @property
    def calls(self):
        return self.log.read_text().splitlines() if self.log.exists() else []
