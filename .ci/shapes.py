"""Hostile pages, each just under the limits: sixteen at once, with a small page among them. Linux only."""

import gzip
import logging
import resource
import threading
import time
from multiprocessing import get_context

from answers import ddg, fixtures, site_in_a_process

ELEMENTS, LINES, BYTES = ddg._MAX_ELEMENTS - 100, ddg._MAX_LINES - 100, ddg._MAX_BYTES - 1000


def filled(piece, count, start="", total=BYTES):
    """`count` pieces, each with as many words in place of its {} as keep the page under the size limit."""
    words = "tea cup, pot. " * 99_999
    size = total // count - len(piece.encode()) - 5
    return start + "".join(piece.format(f"{n} {words[:size]}"[:size]) for n in range(count))


def list_under(size):
    return filled("<li>{}", size // ddg._MARK_BYTES - 100, "<h1>🍵</h1><ul>", size)


SHAPES = {
    "list items": lambda: filled("<li>{}", ELEMENTS, "<ul>"),
    "paragraphs, one astral character": lambda: filled("<p>{}", ELEMENTS, "🍵"),
    "table": lambda: filled("<tr><td>{}<td>tea<td>1", ELEMENTS // 4, "<table>"),
    "headings": lambda: filled("<h2>tea</h2><p>{}", ELEMENTS // 2),
    "nested boxes": lambda: filled("<div class=comment><p>{}", ELEMENTS // 2, "<title>forum</title>"),
    "inline marks": lambda: filled("<code>{}</code><sup>2</sup>", ELEMENTS // 2, "<p>"),
    "tabs": lambda: filled("<a role=tab href=#a>tea</a><div role=tabpanel hidden>{}</div>", ELEMENTS // 2),
    "side matter": lambda: filled("<p>{}</p><aside>tea</aside>", ELEMENTS // 2),
    "side matter, astral": lambda: filled("<p>{}</p><aside>tea</aside>", ELEMENTS // 2, "<h1>🍵</h1>"),
    "just too small for the large queue": lambda: list_under(max(ddg._QUEUES)),
    "just too small for any queue": lambda: list_under(min(ddg._QUEUES)),
    "code": lambda: filled("{}\n", LINES, "<pre>"),
    "one paragraph": lambda: "<p>" + "te a. " * (BYTES // 6),
    "lines of text": lambda: filled("{}\n", LINES),
    "stray signs": lambda: "<p>" + "<12 &amp; " * (ddg._MAX_SIGNS - 100),
}


def add_routes(shape, site):
    site.routes["/html/"] = fixtures.reply("".join(fixtures.row(f"{site.url}/{n}") for n in range(17)))
    large = fixtures.reply(gzip.compress(SHAPES[shape]().encode(), 1), Content_Encoding="gzip", Content_Type=None)
    site.routes.update({f"/{n}": large for n in range(17)})
    site.routes["/8"] = fixtures.reply(fixtures.article())


def try_shape(shape, url, timeout):
    logging.disable()
    client = ddg.Client(endpoint=url + "/html/", allow_private=True, timeout=timeout)
    start = time.monotonic()
    block = ddg.Research(client).context("steep the tea in a pot", max_results=17)
    returned = time.monotonic()
    while threading.active_count() > 1:
        time.sleep(0.01)
    print(
        f"{shape:34} {17 - block.count('(snippet only)'):2} of 17 read in {returned - start:4.1f} s, "
        f"work ended {time.monotonic() - returned:.2f} s later, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB, "
        f"small page {'read' if 'Steep it' in block else 'LOST'}",
        flush=True,
    )


def measure(timeout=10, names=SHAPES):
    for shape in names:
        with site_in_a_process(lambda site, shape=shape: add_routes(shape, site)) as url:
            fresh = get_context("spawn").Process(target=try_shape, args=(shape, url, timeout))
            fresh.start()
            fresh.join()
