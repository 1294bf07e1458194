"""Compile every kernel as setup.py does, but with another compiler and with warnings as errors.

python kernels/scripts/compile.py aarch64-linux-gnu-gcc
"""

import os
import runpy
import subprocess
import sys
from pathlib import Path

os.chdir(Path(__file__).parents[2])
build, compiler = runpy.run_path("setup.py"), sys.argv[1]
target = subprocess.check_output([compiler, "-dumpmachine"], text=True)
for name, _, flags in build["units"](x86=target.startswith("x86_64")):
    command = [compiler, *build["FLAGS"], *flags, "-Werror", "-c", f"kernels/{name}.c"]
    subprocess.run([*command, "-o", os.devnull], check=True)
