"""What the two fitting scripts share: the product, the folds, and the rewriting of a table of weights."""

import logging
import re
import sys
import zlib
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "ddg_search.py"
sys.path.insert(0, str(SOURCE.parent))
import ddg_search as ddg  # noqa: E402, F401

logging.disable()  # some benchmark pages are unreadable, and each would warn
FOLDS = 5


def fold_of(name):
    return zlib.crc32(name.encode()) % FOLDS


def write(table, names, *columns):
    rows = [f"{name:24}" + "".join(f"{weight:8.2f}" for weight in row) for name, *row in zip(names, *columns)]
    text = "\n".join([f'{table} = """', *rows, '"""'])
    SOURCE.write_text(re.sub(rf'(?s){table} = """.*?"""', text, SOURCE.read_text("utf-8"), count=1), "utf-8")
