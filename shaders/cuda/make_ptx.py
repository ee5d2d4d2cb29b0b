"""Compiles kernels.cu to the kernels.ptx that the crate ships. It needs no GPU and no toolkit.

pip install -r shaders/cuda/requirements.txt
python shaders/cuda/make_ptx.py           # renew the PTX, and assemble it for every card
python shaders/cuda/make_ptx.py --check   # is it current, and does it assemble?
"""

import argparse
import ctypes
import re
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
PTX = HERE / "kernels.ptx"
NVIDIA = Path(sysconfig.get_path("purelib")) / "nvidia"
PTXAS = NVIDIA / "cuda_nvcc/bin/ptxas"
OLDEST_CARD = 50
# Jetson TX1, Nano and TX2, whose drivers end at CUDA 10.2. A block has half the registers there.
WITHOUT_DRIVER = {53, 62}
# PTX that is current has been assembled for every card, so a check repeats only these.
LANDMARKS = {50, 80, 90, 120}
# A driver refuses PTX that is newer than itself, and 7.0 is CUDA 11.0's. The compiler stamps its
# own version whatever it used; ptxas checks below that nothing newer than this was used.
PTX_VERSION = "7.0"


def compile_ptx() -> str:
    libraries = NVIDIA / "cuda_nvrtc/lib"
    ctypes.CDLL(str(next(libraries.glob("libnvrtc-builtins.so.*"))))
    nvrtc = ctypes.CDLL(str(next(libraries.glob("libnvrtc.so.*"))))
    program = ctypes.c_void_p()

    def fetch(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    source = (HERE / "kernels.cu").read_bytes()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernels.cu", 0, None, None)
    options = [f"--gpu-architecture=compute_{OLDEST_CARD}", "--std=c++17", f"--include-path={HERE}"]
    array = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    if nvrtc.nvrtcCompileProgram(program, len(options), array) != 0:
        sys.exit(fetch("ProgramLog"))
    ptx = re.sub(r"^\.version .*$", f".version {PTX_VERSION}", fetch("PTX"), flags=re.MULTILINE)
    return "// Generated from kernels.cu by make_ptx.py.\n" + ptx


def assemble_for(wanted: set[int] | None) -> None:
    """With None, for every card."""
    usage = subprocess.run([PTXAS, "--help"], capture_output=True, text=True, check=True).stdout
    cards = sorted({int(number) for number in re.findall(r"'sm_(\d+)'", usage)})
    if OLDEST_CARD not in cards:
        sys.exit(f"this ptxas does not know sm_{OLDEST_CARD}")
    cards = [card for card in cards if card >= OLDEST_CARD and card not in WITHOUT_DRIVER]
    cards = [card for card in cards if wanted is None or card in wanted]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:

        def assemble(card: int) -> None:
            flags = [f"--gpu-name=sm_{card}", "--warn-on-spills", "--warning-as-error"]
            subprocess.run([str(PTXAS), *flags, "-o", f"{folder}/{card}", str(PTX)], check=True)

        list(pool.map(assemble, cards))
    print("assembled with no spills for", ", ".join(f"sm_{card}" for card in cards))


def main() -> None:
    parser = argparse.ArgumentParser(description="Compiles the CUDA kernels to PTX.")
    parser.add_argument("--check", action="store_true", help="change nothing")
    if not (check := parser.parse_args().check):
        PTX.write_text(compile_ptx())
    elif PTX.read_text() != compile_ptx():
        sys.exit(f"{PTX} is out of date; run {__file__}")
    assemble_for(LANDMARKS if check else None)


if __name__ == "__main__":
    main()
