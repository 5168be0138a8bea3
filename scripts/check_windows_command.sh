#!/bin/bash
# Runs the Windows command under Wine: the demo, and what it does differently on Windows.
# Usage: scripts/check_windows_command.sh INGOT.EXE
set -euo pipefail
command=$(realpath "$1") digits=$(realpath "$(dirname "$0")/../examples/digits")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
cp "$digits/digits.onnx" 数字.onnx
cp "$digits"/{seven.png,labels.txt} .
export LC_ALL=C.UTF-8 INGOT_CACHE_DIR=

ingot() { wine "$command" "$1" 数字.onnx -d cpu -i seven.png "${@:2}"; }

ingot inspect | grep matmul
ingot run --top 1 --labels labels.txt | grep seven
# Into new folders, and then over the file that is there.
for _ in 1 2; do ingot run -o 'résultats\deep\y.npy' >/dev/null; done
[[ -s résultats/deep/y.npy ]]
ingot bench --runs 3 --html report.html >/dev/null
grep -q '"median_ms":' report.html
if ingot inspect --html '.\数字.ONNX' 2>refusal.txt; then exit 1; fi
grep 'would replace its own input' refusal.txt
cmp 数字.onnx "$digits/digits.onnx"
echo "The Windows command works."
