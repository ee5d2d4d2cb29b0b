"""The peak resident memory of a run on a 1 GiB file within small budgets. It needs GNU time."""

import subprocess
import sys
import tempfile

import numpy as np
from common import build, noisy_slabs

BUDGETS = "--device-memory 128MiB --host-memory 192MiB"
TARGET_MIB = 256


def main() -> None:
    binary = build()
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/in.npy", noisy_slabs((1024, 512, 512)))
        line = f"denoise in.npy out.npy --device cpu --weight 0.067 {BUDGETS}"
        # A child of this process would start with this one's peak, so another does the measuring.
        command = ["time", "--format=%M", binary, *line.split()]
        stderr = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, text=True, check=True).stderr
    peak_mib = int(stderr.split()[-1]) / 1024
    print(f"{peak_mib:.0f} MiB resident for a 1024 MiB file with {BUDGETS}")
    if peak_mib > TARGET_MIB:
        sys.exit(f"the target is {TARGET_MIB} MiB")


if __name__ == "__main__":
    main()
