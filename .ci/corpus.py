"""The public benchmark sets, read in their publishers' layout, and the metric of each."""

import gzip
import json
import re
from collections import Counter
from pathlib import Path
from statistics import mean
from typing import NamedTuple
from urllib.parse import urlsplit


class Sample(NamedTuple):
    set: str
    kind: str
    name: str
    url: str
    html: bytes
    truth: object  # the right text, or for the multilingual set its wanted and unwanted snippets

    @property
    def host(self):
        return (urlsplit(self.url).hostname or self.name).removeprefix("www.")


def read_html(path):
    packed = path.with_name(path.name + ".gz")
    return gzip.decompress(packed.read_bytes()) if packed.exists() else path.read_bytes()


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def load(folder):
    folder, samples = Path(folder), []
    for path in sorted(folder.glob("wcxb/dev/ground-truth/*.json")):
        page = read_json(path)
        html = read_html(folder / f"wcxb/dev/html/{path.stem}.html")
        kind, truth = page["_internal"]["page_type"]["primary"], page["ground_truth"]["main_content"]
        samples.append(Sample("wcxb", kind, path.stem, page["url"], html, truth or ""))
    for name, page in read_json(folder / "articles/ground-truth.json").items():
        html = read_html(folder / f"articles/html/{name}.html")
        samples.append(Sample("articles", "", name, page["url"], html, page["articleBody"]))
    for url, page in read_json(folder / "multilingual/evaldata.json").items():
        html = read_html(folder / "multilingual/html" / page["file"])
        samples.append(Sample("multilingual", "", page["file"], url, html, page))
    return samples


def squeeze(text):
    return " ".join(text.split())


def words(text):
    return re.findall(r"\w+", text.lower())


def shingles(text):
    tokens = re.findall(r"\w+", text)
    return Counter(tuple(tokens[i : i + 4]) for i in range(max(len(tokens) - 3, bool(tokens))))


def tally(sample, text):
    """Hits, false alarms and misses for one page."""
    if sample.set == "multilingual":
        text = squeeze(text)
        hits, alarms = (sum(squeeze(s) in text for s in sample.truth[key]) for key in ("with", "without"))
        return hits, alarms, len(sample.truth["with"]) - hits
    found, wanted = (shingles(t) if sample.set == "articles" else Counter(words(t)) for t in (text, sample.truth))
    return tuple(sum(bag.values()) for bag in (found & wanted, found - wanted, wanted - found))


def f1(hits, alarms, misses):
    return 2 * hits / (2 * hits + alarms + misses) if hits + alarms + misses else 1.0


def set_score(name, tallies):
    if name == "wcxb":
        return mean(f1(*counts) for counts in tallies)
    if name == "multilingual":
        return f1(*map(sum, zip(*tallies)))
    precision = mean(hits / (hits + alarms) for hits, alarms, _ in tallies if hits + alarms)
    recall = mean(hits / (hits + misses) for hits, _, misses in tallies if hits + misses)
    return 2 * precision * recall / (precision + recall)


def scores(samples, tallies):
    """F1 for each set, and for each kind of page in WCXB."""
    groups = {}
    for sample, counts in zip(samples, tallies):
        for kind in {"", sample.kind}:
            groups.setdefault((sample.set, kind), []).append(counts)
    return {f"{name} {kind}".strip(): set_score(name, group) for (name, kind), group in sorted(groups.items())}
