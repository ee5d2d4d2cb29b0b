"""The steps that are written in Python.

Each prints one line of JSON for each result as soon as it has it, so that a time limit loses only the rest.
"""

import json
import sys
from typing import NoReturn

SKIP_CODE = 77
WEIGHT = 0.067
ITERATIONS = 50


def emit(summary: str, **figures: object) -> None:
    print(json.dumps({"summary": summary, **figures}), flush=True)


def skip(reason: str) -> NoReturn:
    print(reason, file=sys.stderr)
    sys.exit(SKIP_CODE)


def parse_shape(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))
