"""Fail if quality on a sample of the benchmark data falls below a floor. It needs only Python.

usage: floor.py DATA
"""

import logging
import sys
from pathlib import Path

import answers
import corpus

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
import ddg_search as ddg  # noqa: E402

EVERY = 6  # one page or question in so many
FLOORS = {
    "wcxb": 0.86,
    "articles": 0.95,
    "multilingual": 0.93,
    "five pages, 12,000": 0.91,
    "five pages, 4,000": 0.81,
    "one page, 2,000": 0.80,
    "tables whole": 0.65,
    "ingredients whole": 0.85,
}

if __name__ == "__main__":
    logging.disable()
    samples = corpus.load(sys.argv[1])[::EVERY]
    tallies = [corpus.tally(s, ddg.extract_main_content(s.html, url=s.url, markdown=False)) for s in samples]
    scores = corpus.scores(samples, tallies) | answers.measure(sys.argv[1], EVERY)
    for name, floor in FLOORS.items():
        print(f"{name:20} {scores[name]:.3f}, floor {floor}")
    sys.exit(any(scores[name] < floor for name, floor in FLOORS.items()))
