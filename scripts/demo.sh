#!/usr/bin/env bash
# Counts an example's kernels through PAPI or, without a GPU, lists and plans an H100's events.
#
#   demo.sh PREFIX     PREFIX/bin has cuptie, PAPI's utilities and the examples
set -euo pipefail

bin=${1:?name the PAPI prefix}/bin
fetch=$(dirname "$0")/fetch-nvidia.sh

can_list() { "$bin/cuptie" list --chip GH100 dram__bytes >/dev/null 2>&1; }

# A 12.x CUPTI serves the drivers that are too old for 13.0.
if [[ -x $fetch ]]; then
    for package in toolkit 12.9.79; do
        can_list && break
        PAPI_CUDA_CUPTI=$("$fetch" "$package")/lib
        export PAPI_CUDA_CUPTI
    done
fi

if "$bin/cuptie" doctor; then
    echo
    exec "$bin/count"
fi

export CUPTIE_CHIP=GH100
echo
echo "Counting needs a GPU that cuptie can use. Meanwhile, an H100's events through PAPI:"
echo
"$bin/plan"
