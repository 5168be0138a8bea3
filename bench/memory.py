"""How much memory this process holds."""

import sys
from pathlib import Path

MIB = 1 << 20


def anonymous_bytes() -> int:
    """Resident memory that no file backs. Some sandboxes have only the slower, second account."""
    for account, field in ("status", "RssAnon:"), ("smaps", "Anonymous:"):
        lines = Path("/proc/self", account).read_text().splitlines()
        if sizes := [int(line.split()[1]) for line in lines if line.startswith(field)]:
            return 1024 * sum(sizes)
    sys.exit("this system does not report anonymous memory")
