#!/usr/bin/env bash
# Checks that each example's counts equal Nsight Compute's for the same kernels.
set -euo pipefail
bin=${1:?name the bundle}/bin

status=0
for example in count count_fortran; do
    counts=$("$bin/$example" | sed -n 's/^cuda::://p')
    metrics=$(cut -d' ' -f1 <<<"$counts" | paste -sd,)
    # One row for each kernel and metric, which ends with the metric's name, unit and value.
    rows=$(ncu --clock-control none --csv --print-units base --metrics "$metrics" "$bin/$example" --uncounted)
    while read -r metric measured expected; do
        by_ncu=$(awk -F'","' -v metric="$metric" \
            'NF > 2 && $(NF - 2) == metric { gsub(/[",]/, "", $NF); sum += $NF } END { printf "%.0f", sum }' <<<"$rows")
        verdict=ok
        [[ $measured == "$by_ncu" && $measured == "$expected" ]] || verdict=FAILED status=1
        printf '%-7s %-13s %-52s cuptie %9s  ncu %9s  arithmetic %9s\n' \
            $verdict $example "$metric" "$measured" "$by_ncu" "$expected"
    done <<<"$counts"
done
exit $status
