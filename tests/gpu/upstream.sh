#!/usr/bin/env bash
# Builds the cuda tests of PAPI 7.2.0 unchanged, and runs them with their own runtest.sh.
set -euo pipefail
bundle=${1:?name the bundle}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R "$bundle/upstream/." "$work"
cd "$work/tests"

# CUDA 13 gave cuCtxCreate a fourth argument.
cat >compatibility.h <<'END'
#include <cuda.h>
#if CUDA_VERSION >= 13000
#undef cuCtxCreate
#define cuCtxCreate(context, flags, device) cuCtxCreate_v4(context, 0, flags, device)
#endif
END
cc -w -c -I"$bundle/include" ../testlib/test_utils.c
tests=(*.cu)
printf '%s\n' "${tests[@]%.cu}" | xargs -P "$(nproc)" -I{} \
    nvcc -w -DPAPI -include compatibility.h -I"$bundle/include" -I. -I../testlib -Xcompiler -fopenmp \
    -o {} {}.cu test_utils.o -L"$bundle/lib" -lpapi -lcuda -lgomp

# runtest.sh makes each test, and there is nothing left to do. A skipped test also exits with 0.
printf '%%:\n\t@:\n' >Makefile
bash runtest.sh 2>&1 | tee log | grep -vE '^(-+|make.*)?$'
passed=$(grep -c PASSED log || true)
echo "$passed passed, $((${#tests[@]} - passed)) failed"
((passed == ${#tests[@]}))
