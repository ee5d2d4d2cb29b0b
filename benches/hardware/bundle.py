"""Where things lie in a bundle. Files from the checkout keep the paths that they have there."""

from pathlib import Path

# The bundle's top folder, or the checkout's while packing.
ROOT = Path(__file__).resolve().parents[2]

FACTS = "bundle.json"
BINARY = "bin/stillvox"
# The Python packages, unpacked.
SITE = "site"
# By the kind of cargo target that each is built from.
TEST_EXECUTABLES = {"test": "bin/suite", "lib": "bin/unit-tests"}
