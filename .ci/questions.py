"""The question sets, the metric of each, and two baselines for choosing passages."""

import math
import random
import re
from collections import Counter
from html import unescape
from pathlib import Path
from typing import NamedTuple

from corpus import read_html, read_json, words


def covid(folder):
    """Cases of (texts, the right one, question, answer, budget)."""
    papers = [p for paper in read_json(Path(folder, "questions/covid-qa.json"))["data"] for p in paper["paragraphs"]]
    chance = random.Random(0)
    for paper in papers:
        for question in paper["qas"]:
            answer = question["answers"][0]["text"]
            if len(answer) < 400:
                five = [paper, *chance.sample([other for other in papers if other is not paper], 4)]
                chance.shuffle(five)
                yield [p["context"] for p in five], five.index(paper), question["question"], answer, 3000


def xquad(path):
    articles = read_json(path)["data"]
    dealt = [[paragraph for article in articles[i::5] for paragraph in article["paragraphs"]] for i in range(5)]
    texts = ["\n\n".join(paragraph["context"] for paragraph in paragraphs) for paragraphs in dealt]
    for right, paragraphs in enumerate(dealt):
        for question in (question for paragraph in paragraphs for question in paragraph["qas"]):
            yield texts, right, question["question"], question["answers"][0]["text"], 1000


def load(folder):
    languages = {path.stem: list(xquad(path)) for path in sorted(Path(folder).glob("questions/xquad.*.json"))}
    return {"covid": list(covid(folder)), **languages}


def answers_kept(select, cases):
    kept = 0
    for texts, right, question, answer, budget in cases:
        excerpts = select(texts, question, budget)
        assert sum(map(len, excerpts)) <= budget
        kept += "".join(answer.split()) in "".join(excerpts[right].split())
    return kept / len(cases)


def openings(texts, query, budget):
    return [text[: budget // len(texts)] for text in texts]


def plain_bm25(texts, query, budget):
    """The best sentences by BM25 on whole words."""
    sentences = [(i, s) for i, text in enumerate(texts) for s in re.split(r"(?<=[.!?])\s+|(?<=。)|\n+", text) if s]
    bags, terms = [words(sentence) for _, sentence in sentences], set(words(query))
    found = [Counter(filter(terms.__contains__, bag)) for bag in bags]
    spread, mean = Counter(term for hits in found for term in hits), sum(map(len, bags)) / len(bags)
    rarity = {term: math.log(1 + (len(bags) - n + 0.5) / (n + 0.5)) for term, n in spread.items()}

    def score(i):
        return sum(rarity[term] * n / (n + 0.3 + 0.9 * len(bags[i]) / mean) for term, n in found[i].items())

    excerpts = [""] * len(texts)
    for i in sorted(range(len(bags)), key=score, reverse=True):
        source, sentence = sentences[i]
        if len(sentence) < budget:
            excerpts[source] += sentence + " "
            budget -= len(sentence) + 1
    return excerpts


class PageQuestion(NamedTuple):
    """A question about real pages. Of `parts`, any one answers it, or if `whole`, it needs them all."""

    question: str
    page: str
    results: list
    parts: list
    whole: bool


def page_questions(folder):
    """The questions about pages by the name of their set, and each page's HTML."""
    sets, html = {}, {}
    for name, pages in (("web", "wcxb/dev/html"), ("tables", "answers/pages"), ("recipes", "answers/pages")):
        sets[name] = [
            PageQuestion(
                item["question"],
                item["page"],
                item.get("results", [item["page"]]),
                item.get("answers") or item["parts"],
                whole="parts" in item,
            )
            for item in read_json(Path(folder, f"answers/{name}.json"))
        ]
        for page in {page for item in sets[name] for page in item.results}:
            html[page] = read_html(Path(folder, pages, f"{page}.html")).decode("utf-8", "replace").encode()
    return sets, html


def title_of(html):
    """What a search engine would show as the page's title."""
    match = re.search(rb"(?is)<title[^>]*>(.{1,300}?)</title>", html)
    return " ".join(unescape(match[1].decode()).split()) if match else "Untitled"


def letters(text):
    return re.sub(r"[\W_]+", "", text).lower()


def share_reached(item, text):
    text = letters(text)
    return sum(letters(part) in text for part in item.parts) / len(item.parts)


def is_reached(item, text):
    share = share_reached(item, text)
    return share == 1 if item.whole else share > 0
