"""Whether the answer reaches the prompt: the whole job on loopback, and the embedding search that it is set beside."""

import functools
import logging
import re
import sys
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from html import escape, unescape
from multiprocessing import Pipe, Process
from pathlib import Path
from statistics import mean

import corpus
import questions

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
import ddg_search as ddg  # noqa: E402
import test_ddg_search as fixtures  # noqa: E402

CPU = "ms of CPU for five pages"
WHOLE = {"tables": "tables whole", "recipes": "ingredients whole"}
PEER_MODEL, PEER_CHUNK = "Xenova/all-MiniLM-L6-v2", 500


@contextmanager
def site_in_a_process(add_routes):
    """A loopback site's URL. It has a process of its own, so that its work is not counted as ours."""

    def serve(pipe):
        with fixtures.Site() as site:
            add_routes(site)
            pipe.send(site.url)
            pipe.recv()

    ours, theirs = Pipe()
    server = Process(target=serve, args=(theirs,), daemon=True)
    server.start()
    try:
        yield ours.recv()
    finally:
        server.terminate()


def add_pages(html, site):
    """Serve each page at /page?n=NAME, and at /html/?pages=A,B a result page for those, with no snippets."""

    def results(request):
        names = request.fields["pages"].split(",")
        rows = (fixtures.row(f"{site.url}/page?n={n}", escape(questions.title_of(html[n])), "") for n in names)
        fixtures.reply("".join(rows))(request)

    def page(request):
        fixtures.reply(html[request.fields["n"]], Content_Type="text/html; charset=utf-8")(request)

    site.routes.update({"/html/": results, "/page": page})


def measure(folder, every=1):
    logging.disable()
    sets, html = questions.page_questions(folder)
    scores = defaultdict(list)
    with site_in_a_process(functools.partial(add_pages, html)) as url:

        def excerpt(page, query, budget):
            client = ddg.Client(allow_private=True)
            return ddg.extract_article_content(f"{url}/page?n={page}", budget, query=query, client=client)

        for item in sets["web"][::every]:
            client = ddg.Client(endpoint=f"{url}/html/?pages={','.join(item.results)}", allow_private=True)
            for budget in (4000, 12000):
                start = time.process_time()
                block = ddg.Research(client).context("", queries=[item.question], max_chars=budget)
                spent = time.process_time() - start
                scores[f"five pages, {budget:,}"].append(questions.is_reached(item, block.partition("\n")[2]))
            scores["one page, 2,000"].append(questions.is_reached(item, excerpt(item.page, item.question, 2000)))
            scores["gaps in 1,000 characters"].append(1000 * block.count("[…]") / len(block))
            scores[CPU].append(1000 * spent)
        for name, label in WHOLE.items():
            scores[label] = [questions.is_reached(q, excerpt(q.page, q.question, 2500)) for q in sets[name][::every]]
        for page in {item.page for item in sets["web"][::every]}:
            truth = corpus.read_json(Path(folder, f"wcxb/dev/ground-truth/{page}.json"))["ground_truth"]["main_content"]
            words = Counter(corpus.words(excerpt(page, questions.title_of(html[page]), 2000)))
            if words and truth:
                shared = words & Counter(corpus.words(truth))
                scores["main content share"].append(sum(shared.values()) / sum(words.values()))
    return {name: mean(values) for name, values in scores.items()}


def chunks(html):
    """All of a page's text, in pieces that end at a space, as chat front ends make them."""
    text = re.sub(r"(?is)<(script|style|svg)\b.*?</\1>|<!--.*?-->", " ", html.decode())
    text = " ".join(unescape(re.sub(r"<[^>]*>", " ", text)).split())
    return re.findall(rf".{{1,{PEER_CHUNK}}}(?: |$)", text)


def load_embedder():
    import numpy as np
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer, Truncation

    settings = Tokenizer.from_file(hf_hub_download(PEER_MODEL, "tokenizer.json"))
    settings.padding, settings.truncation = None, Truncation(max_length=256)
    tokenizer = settings.compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # idle threads spin, which would count against it
    model = onnxruntime.InferenceSession(hf_hub_download(PEER_MODEL, "onnx/model_quantized.onnx"), options)

    def embed(text):
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = model.run(None, inputs)[0][0].mean(axis=0)
        return vector / np.linalg.norm(vector)

    return embed


def measure_peer(folder, every=1):
    """It is given 1,000 characters less than a block has, for the frame that ours must pay for."""
    sets, html = questions.page_questions(folder)
    embed, scores = load_embedder(), defaultdict(list)

    @functools.cache
    def embedded(page):
        start = time.process_time()
        return [(chunk, embed(chunk)) for chunk in chunks(html[page])], time.process_time() - start

    def reached(item, pages, budget):
        query, chosen = embed(item.question), []
        pieces = [piece for page in pages for piece in embedded(page)[0]]
        for index in sorted(range(len(pieces)), key=lambda index: -(pieces[index][1] @ query)):
            if len(pieces[index][0]) <= budget:
                chosen.append(index)
                budget -= len(pieces[index][0])
        return questions.is_reached(item, "".join(pieces[index][0] for index in sorted(chosen)))

    for item in sets["web"][::every]:
        for budget in (12000, 4000):
            scores[f"five pages, {budget:,}"].append(reached(item, item.results, budget - 1000))
        scores["one page, 2,000"].append(reached(item, [item.page], 2000))
        scores[CPU].append(1000 * sum(embedded(page)[1] for page in item.results))
    for name, label in WHOLE.items():
        scores[label] = [reached(item, [item.page], 2500) for item in sets[name][::every]]
    return {name: mean(values) for name, values in scores.items()}
