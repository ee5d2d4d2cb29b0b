"""Checks and times stillvox on a machine with a GPU, which may have no network and no Rust.

`pack` makes a bundle and `run` runs it. They need only Python 3.10's standard library. Whatever needs NumPy, the
wheel or a GPU is in `workers`, and runs in a process of its own. docs/hardware.md is the manual.
"""
