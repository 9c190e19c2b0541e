"""False masks in installed source code, API descriptions and logs.

Files are split in two by a hash of their names. The detectors were tuned on one half, and the other is reported.
`SHOW=tuned` prints the first half's matches. An email address that is really there is no false mask, so addresses
are counted apart; every other match counts as false, although some are real example keys and passwords.
"""

import gzip
import os
import sysconfig
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from benchmarks.rig import table
from pillion.masking.finder import Finder
from pillion.masking.spans import Kind

PACKAGES, BYTES_EACH = Path(sysconfig.get_paths()["purelib"]), 30_000_000


def files(folder, pattern):
    for path in sorted(Path(folder).rglob(pattern), key=lambda path: zlib.crc32(path.name.encode())):
        if path.is_file() and not {"test", "tests"} & set(path.parts[-4:-1]):
            yield path.name, path.read_bytes


def java():
    for archive in Path("/usr/lib/jvm").glob("*/lib/src.zip"):
        with suppress(OSError), zipfile.ZipFile(archive) as opened:
            for name in sorted(opened.namelist(), key=lambda name: zlib.crc32(name.encode())):
                yield name, lambda name=name, opened=opened: opened.read(name)


SOURCES = {
    "Python": lambda: files(PACKAGES, "*.py"),
    "Java": java,
    "JavaScript": lambda: files(Path(__file__).parents[1] / "tests/node/node_modules", "*.js"),
    "C": lambda: files("/usr/include", "*.h"),
    "API JSON": lambda: files(PACKAGES / "kubernetes_validate", "*.json"),
    "package metadata JSON": lambda: files(Path(__file__).parents[1] / "tests/node/node_modules", "*.json"),
    "logs": lambda: files("/var/log", "*.log*"),
}


def texts(source, half):
    total = 0
    for name, read in source():
        if total < BYTES_EACH and zlib.adler32(name.encode()) % 2 == half:
            content = gzip.decompress(read()) if name.endswith(".gz") else read()
            total += len(text := content[:2_000_000].decode(errors="replace"))
            yield text


def main():
    finder, rows, shows = Finder(tuple(Kind)), [], os.environ.get("SHOW") == "tuned"
    for name, source in SOURCES.items():
        size = emails = others = 0
        for text in texts(source, 0 if shows else 1):
            spans = finder.find(text)
            size, emails = size + len(text), emails + sum(span.kind == Kind.EMAIL for span in spans)
            others += sum(span.kind != Kind.EMAIL for span in spans)
            for span in spans if shows else ():
                print(
                    name,
                    span.kind,
                    repr(
                        f"{text[max(span.start - 45, 0) : span.start]}«{span.value[:50]}»{text[span.end : span.end + 12]}"
                    ),
                )
        if size:
            rows.append([name, f"{size / 1e6:.1f}", f"{others / size * 1e6:.2f}", f"{emails / size * 1e6:.2f}"])
    table(["Text", "MB", "Other masks per MB", "Email addresses per MB"], rows)
