"""Seeded mutation of each parser's input. It stops at the first exception, slow case or broken promise.

usage: fuzz.py [SECONDS [SEED [TARGET...]]]      POSIX only, for its caps on memory and time
"""

import ast
import contextlib
import encodings.aliases
import io
import json
import logging
import random
import re
import resource
import signal
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
import ddg_search as ddg  # noqa: E402
import test_ddg_search as fixtures  # noqa: E402

MAX_CHARS, MAX_SECONDS, MAX_BYTES = 200_000, 5, 2 << 30
# Every string in the product and its tests is something that a parser may react to.
TREES = [ast.parse(Path(module.__file__).read_text("utf-8")) for module in (ddg, fixtures)]
STRINGS = sorted({n.value for tree in TREES for n in ast.walk(tree) if type(getattr(n, "value", 0)) is str})
TOKENS = sorted({token for string in STRINGS for token in re.findall(r"<[^<>]*>|\w+|\W", string)})
VALUES = [None, True, -1, 0, 10**30, 1e999, "", "\ud800", [], [[]], {}, {"a": {}}, "search", "fetch", "2026-13-45"]


def mutate(text, chance):
    for _ in range(chance.choice([1, 2, 4, 16])):
        start = chance.randint(0, len(text))
        end = start + chance.choice([0, 0, 1, 5, 40])
        pieces = ["", text[start:end], chance.choice(STRINGS), "".join(chance.choices(TOKENS, k=chance.randint(1, 3)))]
        piece = chance.choice(pieces)
        repeats = MAX_CHARS // 2 // (len(piece) + 1) if chance.random() < 0.01 else chance.choice([1, 1, 1, 3])
        text = (text[:start] + piece * repeats + text[end:])[:MAX_CHARS]
    return text


def mutate_json(value, chance):
    if chance.random() < 0.1:
        return chance.choice(VALUES)
    if isinstance(value, dict):
        return {key: mutate_json(inner, chance) for key, inner in value.items() if chance.random() < 0.95}
    return [mutate_json(inner, chance) for inner in value] if isinstance(value, list) else value


def json_text(values, chance):
    text = json.dumps(mutate_json(chance.choice(values), chance))
    return mutate(text, chance) if chance.random() < 0.3 else text


def rows(chance):
    yield (html := mutate(fixtures.rows(1, 2) + fixtures.paging_form("Next", 9), chance))
    for row in filter(None, map(ddg._usable_row, ddg._parse_results(html).rows)):
        assert row["href"].lower().startswith("http") and "\n" not in "".join(row.values())
        ddg._page_identity(row["href"])
        ddg._is_in_scope(row["href"], {"sites": ["a.test"]})


def read(html, content_type="", links=False):
    with contextlib.suppress(ddg.UnreadableError):
        body, style = html.encode("utf-8", "surrogatepass"), ddg._Style(links=links)
        document = ddg._document(body, content_type, "http://bbc.com/forum#a", style)
        json.dumps(document, ensure_ascii=False).encode()
        assert "\x1b" not in document.text.content and len(document.text.content) < 60 * len(html) + 5000
        for query, budget in (("", 200), ("how much is the tea", 300), ("gas valve", 2000)):
            excerpt = ddg._excerpt(document.text, query, budget)
            assert len(excerpt) <= budget and ddg._close_fence(excerpt) == excerpt


def blocks(chance):
    middle = "".join(chance.choices([string for string in STRINGS if "<" in string], k=4))
    yield (html := mutate(chance.choice([middle, fixtures.article(middle)]), chance))
    read(html, links=chance.random() < 0.5)
    assert isinstance(ddg.extract_main_content(html, markdown=False), str)


def charsets(chance):
    label = chance.choice([*encodings.aliases.aliases, *encodings.aliases.aliases.values()]).replace("_", "-")
    yield (declaration := mutate(f"charset={label}", chance) if chance.random() < 0.5 else f"charset={label}")
    body = f"<meta {declaration}>".encode("utf-8", "replace") + chance.randbytes(200)
    ddg._decode(body, chance.choice(["", declaration]))[0].encode()


def json_ld(chance):
    story = {"@type": "Article", "articleBody": "<p>One.</p>", "description": "Two.", "datePublished": "2026-01-02"}
    shop = {"@type": "Product", "name": "Pot", "offers": [{"price": 3}], "address": {"streetAddress": "4 Quay Road"}}
    recipe = {"name": "Tea", "recipeIngredient": ["tea"], "recipeInstructions": [{"itemListElement": [{"text": "a"}]}]}
    question = {"name": "Hot?", "acceptedAnswer": {"text": "Yes."}, "openingHoursSpecification": {"dayOfWeek": ["Mo"]}}
    yield (text := json_text([story, [shop, recipe], {"@graph": [{"mainEntity": [story, question]}]}], chance))
    read(f'<script type="application/ld+json">{text}</script><p>Tea.')


def mcp(chance):
    arguments = {"query": "tea", "sites": ["a.test"], "region": "de-de", "max_chars": 900, "max_results": 2}
    params = {"name": "search", "arguments": arguments, "requestId": 1, "protocolVersion": "2025-06-18"}
    params["_meta"] = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
    methods = ("initialize", "server/discover", "tools/list", "tools/call", "tools/call", "notifications/cancelled")
    yield (line := json_text([{"id": 1, "method": method, "params": params} for method in methods], chance))
    output, refusing = io.BytesIO(), ddg.Client(timeout=0)  # a wrong setting, so that no request is ever sent
    ddg._MCPServer(ddg.Research(refusing), output).serve(io.BytesIO(line.encode("utf-8", "replace")))
    assert all(json.loads(answer) and b'"text": "internal' not in answer for answer in output.getvalue().splitlines())


def prompts(chance):
    yield (case := [mutate(text, chance) for text in ("How long to steep?", *["\n\n".join(fixtures.PROSE)] * 2)])
    budget = chance.choice([1, 50, 500, 5000])
    assert sum(map(len, ddg.select_passages(case[1:], case[0], budget))) <= budget
    text = fixtures.block(*case[1:], title=case[0], max_chars=5000 + budget)
    assert text.count(ddg._END_MARKER) == 1 and len(text) <= 5000 + budget
    with contextlib.suppress(ValueError):
        assert len(ddg._request(case[0], needs_query=True).query) <= ddg._MAX_QUERY_CHARS
    ddg._link_citations(case[1], {1: "http://a.test/"})


def too_slow(*_):
    raise TimeoutError(f"one case took {MAX_SECONDS} s")


def fuzz(target, seconds, seed):
    chance, end, cases = random.Random(seed), time.monotonic() + seconds, 0
    while time.monotonic() < end:
        steps = target(chance)  # it yields its input, then tries it
        given, cases = next(steps), cases + 1
        signal.alarm(MAX_SECONDS)
        try:
            next(steps, None)
        except BaseException:
            print(f"{target.__name__}, case {cases}:", re.sub(r"(.{1,60}?)\1{9,}", r"«\1»*", ascii(given))[:3000])
            raise
        signal.alarm(0)
    print(f"{target.__name__}: {cases} cases", flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    signal.signal(signal.SIGALRM, too_slow)
    logging.disable()  # mutated pages are often garbled, and each would warn
    seconds, seed = map(int, [*sys.argv[1:3], *("60", "0")[len(sys.argv[1:3]) :]])
    for target in (rows, blocks, charsets, json_ld, mcp, prompts):
        if target.__name__ in sys.argv[3:] or not sys.argv[3:]:
            fuzz(target, seconds, seed)
