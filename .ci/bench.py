"""Quality and speed, beside trafilatura, embedding search and two baselines.

usage: bench.py DATA [extraction] [speed] [reach] [passages] [search] [limits] [load] [interfaces]

Quality is scored with the shipped weights, which were fitted on this data; `make fit` cross-validates.
"""

import gzip
import json
import logging
import os
import random
import statistics
import subprocess
import sys
import threading
import time
import tracemalloc
from collections import Counter
from multiprocessing import Pool
from pathlib import Path

import answers
import corpus
import questions
import shapes

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
import ddg_search as ddg  # noqa: E402
import test_ddg_search as fixtures  # noqa: E402

DELAY = 0.3


def seconds(clock, call, *args, **options):
    start = clock()
    call(*args, **options)
    return clock() - start


def wcxb_pages(folder):
    return [sample for sample in corpus.load(folder) if sample.set == "wcxb"]


def both_tallies(sample):
    import trafilatura

    ours = ddg.extract_main_content(sample.html, url=sample.url, markdown=False)
    theirs = trafilatura.extract(sample.html, include_comments=sample.set == "wcxb")  # its better setting on each
    return corpus.tally(sample, ours), corpus.tally(sample, theirs or "")


def extraction(folder):
    samples = corpus.load(folder)
    with Pool() as pool:
        ours, theirs = zip(*pool.map(both_tallies, samples))
    print(f"{'F1':20} ours (not cross-validated), trafilatura")
    for (name, score), peer in zip(corpus.scores(samples, ours).items(), corpus.scores(samples, theirs).values()):
        print(f"{name:20} {score:.3f}  {peer:.3f}")
    print("Worst pages: F1, (hits, false alarms, misses)")
    pages = [(corpus.f1(*counts), counts, s.set, s.kind, s.name, s.url) for s, counts in zip(samples, ours) if s.truth]
    for score, *details in sorted(pages)[:20]:
        print(f"  {score:.2f}", *details)


def speed(folder):
    import trafilatura

    samples, ours, theirs = corpus.load(folder), Counter(), Counter()
    for sample in samples:
        html = ddg._decode(sample.html)[0]
        ours[sample.set] += seconds(time.process_time, ddg.extract_main_content, html, url=sample.url)
        theirs[sample.set] += seconds(time.process_time, trafilatura.extract, html, output_format="markdown")
    for name, count in Counter(sample.set for sample in samples).items():
        mine, peer = ours[name] / count * 1000, theirs[name] / count * 1000
        print(f"{name:14} {mine:.1f} ms of CPU a page, trafilatura {peer:.1f}: {peer / mine:.1f} times as fast")
    largest = max((sample.html for sample in samples), key=len)
    tracemalloc.start()
    ddg.extract_main_content(largest)
    peak = tracemalloc.get_traced_memory()[1]
    print(f"Peak allocation on the largest page ({len(largest) / 1e6:.1f} MB): {peak / 1e6:.0f} MB")
    tracemalloc.stop()


def reach(folder):
    ours, peer = answers.measure(folder), answers.measure_peer(folder)
    print(f"{'Answers reached':26} ours (not cross-validated), embedding search")
    for name, value in ours.items():
        print(f"{name:26} {value:8.3f}  {peer.get(name, float('nan')):8.3f}")


def limits(folder):
    shapes.measure()
    print("With time to read them all")
    shapes.measure(300, ["table", "side matter, astral", "just too small for the large queue"])


def passages(folder):
    sets, methods = questions.load(folder), (ddg.select_passages, questions.openings, questions.plain_bm25)
    with Pool() as pool:
        kept = {
            name: pool.starmap(questions.answers_kept, [(m, cases) for m in methods]) for name, cases in sets.items()
        }
    kept["xquad mean"] = [statistics.mean(row[i] for name, row in kept.items() if name != "covid") for i in range(3)]
    print(f"{'Answers kept':12} ours, openings, plain BM25")
    for name, row in kept.items():
        print(f"{name:12}", *(f"{share:.3f}" for share in row))
    for name, cases in sets.items():
        cases = [([(text * 9)[:25000] for text in texts], question) for texts, _, question, *_ in cases[::10]]
        mean = statistics.mean(seconds(time.process_time, ddg.select_passages, *case, 3000) for case in cases)
        print(f"{name:12} {mean * 1000:.1f} ms of CPU over five texts of 25,000 characters")


def add_routes(site, pages, delay, failing):
    """A site where query N finds five pages of its own."""
    chance, reply = random.Random(0), fixtures.reply
    faults = [reply(status=500), reply(status=429), reply(fixtures.CHALLENGE, 202), reply("x", Content_Length=99)]
    faults += [fixtures.raw(b""), fixtures.raw(b"noise\r\n"), fixtures.drip(b""), reply("x", Content_Encoding="gzip")]
    packed = [gzip.compress(page) for page in pages]

    def results(request):
        query = request.fields["q"]
        first = int(query.split()[-1]) * 5
        return reply("".join(fixtures.row(f"{site.url}/page?n={n}", query) for n in range(first, first + 5)))

    def page(request):
        number = int(request.fields["n"])
        if packed:
            return reply(packed[number % len(packed)], Content_Encoding="gzip")
        return reply(fixtures.article(f"<p>This is page {number}.</p>"))

    def answer(request):
        time.sleep(delay)
        route = (
            chance.choice(faults)
            if chance.random() < failing
            else (page if "n" in request.fields else results)(request)
        )
        route(request)

    site.routes.update({"/html/": answer, "/page": answer})


def loopback_site(pages=(), delay=0, failing=0):
    return answers.site_in_a_process(lambda site: add_routes(site, pages, delay, failing))


def search(folder):
    pages = [sample.html for sample in random.Random(0).sample(wcxb_pages(folder), 200)]
    with loopback_site(pages, DELAY) as url:
        client = ddg.Client(endpoint=url + "/html/", allow_private=True)
        prompts = [f"what does the best plan cost {number}" for number in range(40)]
        times = [seconds(time.monotonic, ddg.enhance_prompt_with_web_search, p, client=client) for p in prompts]
    ratios = sorted(elapsed / (2 * DELAY) for elapsed in times)
    print(f"A search with five pages, in times the network's own: median {ratios[20]:.3f}, "
          f"9 in 10 under {ratios[35]:.3f}, worst {ratios[-1]:.3f}")  # fmt: skip


def load(folder):
    outcomes = []

    def work(numbers):
        for number in numbers:
            try:
                found = ddg.get_web_search_results(f"tea {number}", client=client)["results"]
                own = [s["error"] or f"page {number * 5 + i}." in s["content"] for i, s in enumerate(found)]
                outcomes.append(
                    "own results" if all(own) and fixtures.titles(found) == [f"tea {number}"] * 5 else "WRONG"
                )
            except ddg.WebError:
                outcomes.append("WebError")

    def report():  # Linux only
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
        print(f"{dict(Counter(outcomes))}: {threading.active_count()} threads, "
              f"{len(os.listdir('/proc/self/fd'))} descriptors, {resident:.0f} MB")  # fmt: skip

    with loopback_site(failing=0.1) as url:
        client = ddg.Client(endpoint=url + "/html/", allow_private=True, timeout=1, failure_threshold=10**6)
        report()
        for start in range(0, 2000, 500):
            threads = [threading.Thread(target=work, args=(range(start + i, start + 500, 16),)) for i in range(16)]
            for step in (threading.Thread.start, threading.Thread.join):
                list(map(step, threads))
            time.sleep(0.2)
            report()


def interfaces(folder):
    by_size = sorted((sample.html for sample in wcxb_pages(folder)), key=len)
    middle = len(by_size) // 2
    with loopback_site(by_size[middle : middle + 5] + by_size[-5:]) as url:
        env = {**os.environ, "DDG_SEARCH_ENDPOINT": url + "/html/", "DDG_SEARCH_ALLOW_PRIVATE": "1"}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        runs = {
            "baseline imports": (["-c", "import urllib.request, html.parser, json, argparse"], None),
            "import": (["-c", "import ddg_search"], None),
            "--help": (["-m", "ddg_search", "--help"], None),
            "listing": (["-m", "ddg_search", "tea", "0"], None),
        }
        for size, number in (("median", 0), ("largest", 1)):
            query, page = f"best price {number}", f"{url}/page?n={number * 9}"
            for mode, target in (("--read", query), ("--prompt", query), ("--extract", page)):
                runs[f"{mode}, {size} pages"] = (["-m", "ddg_search", mode, target], None)
            for tool, arguments in (("search", {"query": query, "read": True}), ("fetch", {"url": page})):
                call = {"id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
                runs[f"MCP {tool}, {size} pages"] = (["-m", "ddg_search", "--mcp"], json.dumps(call).encode())
        options = {"cwd": ROOT, "env": env, "stdout": subprocess.DEVNULL, "check": True}
        for name, (args, line) in runs.items():
            times = [
                seconds(time.monotonic, subprocess.run, [sys.executable, *args], input=line, **options)
                for _ in range(15)
            ]
            print(f"{name:28} {statistics.median(times) * 1000:5.0f} ms, with start-up")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (extraction, speed, reach, passages, search, limits, load, interfaces)}
    logging.disable()
    for name in sys.argv[2:] or parts:
        print(f"\n== {name}", flush=True)
        parts[name](sys.argv[1])
