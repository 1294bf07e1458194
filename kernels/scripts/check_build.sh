#!/bin/sh
# Build a copy of the project with $CC and $CFLAGS, with warnings as errors, and test its kernels
# on every CPU level that this machine has. Arguments go to pytest. $PRELOAD is a library for the
# tests to load first, as a sanitizer needs.
#
#   CC=clang kernels/scripts/check_build.sh
#
# The elementwise, reduction and row loops name no vector width, so a CPU without AVX-512 can still
# run them at that level's lane counts: 8 for float64, 16 for float32 and up to 64 for bytes.
#
#   CC=clang CFLAGS="-mllvm -force-vector-width=16" kernels/scripts/check_build.sh
set -eu

root=$(cd "$(dirname "$0")/../.." && pwd)
python=${PYTHON:-$root/.venv/bin/python}
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT

cd "$root"
cp -R kernels refonnx benchmarks tests setup.py pyproject.toml README.md LICENSE NOTICE "$copy"
cd "$copy"
rm -f refonnx/native/*.so
CFLAGS="${CFLAGS:-} -Werror" "$python" setup.py --quiet build_ext --inplace
test -f refonnx/native/_kernels.abi3.so  # A failed build is only a warning to setup.py.
# A sanitizer reports to the file descriptor, so pytest must not capture that.
LD_PRELOAD=${PRELOAD:-} OPENBLAS_NUM_THREADS=1 \
    "$python" -m pytest -q --capture=sys -m "not slow" tests/native "$@"
