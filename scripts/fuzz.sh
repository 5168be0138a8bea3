#!/bin/bash
# Builds the fuzzers with clang, runs them, and prints what each did. Each stops at its first finding.
# `make fuzz` prepares the tools and the release build, which the seeds need.
# Usage: scripts/fuzz.sh SECONDS|round [TARGET...]
# A round is seeded, has a fixed number of runs, and starts from the seeds alone.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -A ROUND_RUNS=([onnx]=6000 [pte]=8000 [mps]=5000 [package]=5000 [ptd]=2000 [cache]=200
    [pb]=3000 [npy]=20000 [mtl1]=5000 [spirv]=20000 [xnnpack]=5000 [tflite]=5000)
length=${1:?usage: $0 SECONDS|round [TARGET...]}
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(printf '%s\n' "${!ROUND_RUNS[@]}" | sort)
folder=build/fuzz

flags=(-O1 -gline-tables-only -fno-omit-frame-pointer "-fsanitize=address,undefined,fuzzer-no-link"
    "-fno-sanitize-coverage=stack-depth,indirect-calls")
cmake -S . -B $folder -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Fuzz -DINGOT_FUZZ=ON \
    -DCMAKE_C_COMPILER=clang -DCMAKE_C_FLAGS="${flags[*]}" \
    -DINGOT_BUILD_PYTHON=OFF -DINGOT_BUILD_EXAMPLES=OFF
cmake --build $folder --target fuzz fuzz_replay
rm -rf $folder/{seeds,logs,round}
mkdir -p $folder/{logs,findings}
"${PYTHON:-build/venv/bin/python}" tests/fuzz/seeds.py $folder/seeds

# A model makes thousands of small allocations, so remembering where each came from would halve the
# speed. fuzz_replay says where.
export ASAN_OPTIONS=malloc_context_size=0:quarantine_size_mb=16:handle_abort=1
export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1

fuzz() {
    local corpus=$folder/corpus/$1 limit=("-max_total_time=$length") TIMEFORMAT='times: %R %U %S'
    if [[ $length == round ]]; then
        corpus=$folder/round/$1 limit=(-seed=1 "-runs=${ROUND_RUNS[$1]}")
    fi
    mkdir -p "$corpus"
    [[ ! -d tests/fuzz/findings/$1 ]] || cp tests/fuzz/findings/"$1"/* "$folder/seeds/$1"
    # With this much coverage, the entropic schedule takes ten times as long as the inputs do, and
    # counting how often an edge is taken favours slow inputs.
    time $folder/fuzz "--target=$1" "${limit[@]}" -entropic=0 -use_counters=0 \
        -max_len=8192 -mutate_depth=3 \
        -timeout=60 -reload=0 -print_funcs=0 -close_fd_mask=1 -print_final_stats=1 \
        "-artifact_prefix=$folder/findings/$1-" "$corpus" "$folder/seeds/$1" ||
        echo "FAILED with status $?"
}

for target in "${targets[@]}"; do
    while (($(jobs -rp | wc -l) >= ${JOBS:-$(nproc)})); do wait -n; done
    fuzz "$target" >"$folder/logs/$target" 2>&1 &
done
wait

for log in $(grep -al '^FAILED with' $folder/logs/* || true); do
    echo "==== $log"
    grep -av '^#[0-9]\|^INFO' "$log" | tail -n 60
done
printf '%-8s %8s %8s %12s %10s %8s  %s\n' target seconds CPU executions accepted edges finding
for target in "${targets[@]}"; do
    awk -v name="$target" '
        /^#[0-9].* cov: / { edges = $4 }
        /^stat::number_of_executed_units/ { runs = $2 }
        /^stat::accepted_units/ { accepted = $2 }
        /^FAILED with/ && !finding { finding = "see the log" }
        /Test unit written to/ { finding = $NF }
        /^times: / { wall = $2; cpu = $3 + $4 }
        END {
            printf "%-8s %8d %8d %12d %10d %8d  %s\n", name, wall, cpu, runs, accepted, edges,
                finding ? finding : "none"
        }
    ' "$folder/logs/$target"
done
! grep -aq '^FAILED with' $folder/logs/*
