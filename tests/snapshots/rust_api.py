"""Compares the public API, as `cargo doc` shows it, with rust.txt. With STILLVOX_TEST_BLESS set it renews that.

python tests/snapshots/rust_api.py target/doc/stillvox
"""

import difflib
import html
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SNAPSHOT = Path(__file__).with_name("rust.txt")
SIGNATURE = re.compile(
    r'<pre class="rust item-decl">(?P<item>.*?)</pre>'
    r'|<section id="[^"]*" class="(?P<kind>[^"]*)">(?:(?!</section>).)*?<h\d class="code-header">(?P<part>.*?)</h\d>'
    r'|<dt id="reexport\.[^"]*">(?P<export>.*?)</dt>',
    re.DOTALL,
)
# Auto traits that vary with private fields, and that no program is promised.
INCIDENTAL = re.compile(r"\b(Freeze|Unpin|UnsafeUnpin|UnwindSafe|RefUnwindSafe|StructuralPartialEq) for ")


def plain(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>|ⓘ", "", markup).replace("<div", " <div").replace("</div>", " ")
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())
    return text.replace("( ", "(").replace(", )", ")")


def signatures(folder: Path) -> Iterator[str]:
    for page in sorted(folder.rglob("*.html")):
        path = "::".join([*page.relative_to(folder).parent.parts, page.stem.partition(".")[2]]).rstrip(":")
        own = page.read_text(encoding="utf-8").partition('<h2 id="blanket-implementations"')[0]
        for found in SIGNATURE.finditer(own):
            text = plain(found["item"] or found["part"] or found["export"])
            if found["kind"] not in ("method trait-impl", "variant") and not INCIDENTAL.search(text):
                yield f"{path or 'crate'}: {text}\n"


def main(folder: str) -> None:
    current = sorted(set(signatures(Path(folder))))
    if not current:
        sys.exit(f"{folder} holds no documentation; run cargo doc")
    if os.environ.get("STILLVOX_TEST_BLESS"):
        SNAPSHOT.write_text("".join(current), encoding="utf-8")
    if changes := "".join(difflib.unified_diff(SNAPSHOT.read_text(encoding="utf-8").splitlines(True), current, n=0)):
        sys.exit(f"{changes}\nThe public API has changed. If nothing was taken away, renew it: STILLVOX_TEST_BLESS=1")


if __name__ == "__main__":
    main(*sys.argv[1:])
