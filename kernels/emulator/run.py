"""Hold every AVX-512 function to its AVX2 twin, on an emulated Skylake-X.

    python kernels/emulator/run.py

It needs gcc for x86-64, and Debian's bochs, bochs-term and vgabios.
"""

import os
import re
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
KERNELS = HERE.parent
MACHINE = """
megs: 64
cpu: model=corei7_skylake_x, reset_on_triple_fault=0
romimage: file=boot.bin
vgaromimage: file=/usr/share/vgabios/vgabios.bin
optramimage1: file=program.bin, address=0x100000
port_e9_hack: enabled=1
display_library: term
plugin_ctrl: speaker=0
sound: driver=dummy
log: bochs.log
panic: action=fatal
"""
PLANTED = ("differs", "add_float32")


def call(*command):
    subprocess.run(command, check=True)


def build():
    """The loops as setup.py builds them, in a program that needs no operating system."""
    setup, gcc = runpy.run_path(KERNELS.parent / "setup.py"), ["gcc", "-fno-stack-protector", "-c"]
    for name, level, flags in setup["units"](x86=True):
        if level.startswith("avx"):
            options = [*setup["FLAGS"], *flags, "-fwrapv", "-fPIC", "-o", f"{name}_{level}.o"]
            call(*gcc, *options, KERNELS / f"{name}.c")
    own = ["-O1", "-Wall", "-Werror", "-ffreestanding", "-fno-strict-aliasing", "-DX86_LEVELS"]
    call(*gcc, *own, f"-I{KERNELS}", HERE / "compare.c", HERE / "machine.c")
    linker = f"-Wl,-T,{HERE / 'program.ld'},-e,start,--build-id=none,--no-warn-rwx-segments"
    call("gcc", "-static", "-nostdlib", linker, *Path().glob("*.o"), "-lgcc", "-o", "program")
    call("objcopy", "-O", "binary", "program", "program.bin")
    call(*gcc, HERE / "boot.S", "-o", "boot")
    call("objcopy", "-O", "binary", "-j", ".text", "boot", "boot.bin")


def emulate():
    """Each verdict, with the name of its function."""
    Path("machine").write_text(MACHINE)
    Path("commands").write_text("continue\n")  # Debian's build starts in its debugger.
    output = subprocess.run(
        ["bochs-bin", "-q", "-f", "machine", "-rc", "commands"],
        env=os.environ | {"TERM": "vt100"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=1200,
    )
    text = (output.stdout + output.stderr).decode(errors="replace")
    verdicts = re.findall(r"(agrees|differs|unchecked|finished) (\w+)", text)
    if verdicts[-1:] != [("finished", "all")]:
        sys.exit(f"{text[-2000:]}\nThe emulator stopped early, after {verdicts[-1:]}.")
    return verdicts[:-1]


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        build()
        planted, *verdicts = emulate()
    if planted != PLANTED:
        sys.exit("A planted difference was not reported.")
    failures = [" ".join(verdict) for verdict in verdicts if verdict[0] != "agrees"]
    agreed = len(verdicts) - len(failures)
    print(*failures, f"{agreed} of {len(verdicts)} AVX-512 functions agree with AVX2.", sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
