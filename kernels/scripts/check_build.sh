#!/bin/sh
# Build a copy of the project with $CC and $CFLAGS, with warnings as errors, and test its kernels.
#
#   CC=clang kernels/scripts/check_build.sh
#
# The source names no vector width, so a CPU without AVX-512 can still run it at that level's
# lane counts: 8 for float64, 16 for float32 and up to 64 for bytes.
#
#   CC=clang CFLAGS="-mllvm -force-vector-width=16" kernels/scripts/check_build.sh
set -eu

root=$(cd "$(dirname "$0")/../.." && pwd)
python=${PYTHON:-$root/.venv/bin/python}
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT

cd "$root"
cp -R kernels refonnx tests setup.py pyproject.toml README.md "$copy"
cd "$copy"
rm -f refonnx/native/*.so
CFLAGS="${CFLAGS:-} -Werror" "$python" setup.py --quiet build_ext --inplace
test -f refonnx/native/_kernels.abi3.so  # A failed build is only a warning to setup.py.
"$python" -m pytest -q tests/native "$@"
