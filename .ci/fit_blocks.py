"""Fit the weights under Scores, and report their quality cross-validated by host.

usage: fit_blocks.py DATA [--write]
"""

import sys
from collections import Counter

import corpus
import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from weights import FOLDS, ddg, fold_of, write

SET_WEIGHTS = {"wcxb": 1, "articles": 3, "multilingual": 0.6}  # of one page
LOG_LOSS_SHARES = (0.15, 0.05)  # in each round; the rest of the loss is the expected F1
SHRINKAGE = 0.03
NAMES = list(ddg._FIRST_ROUND)
COLUMNS = {name: column for column, name in enumerate(NAMES)}


def snippet_labels(truth, blocks):
    """Only the blocks that hold a wanted or unwanted snippet count."""
    texts = [corpus.squeeze(block.text) for block in blocks]
    labels, sizes = np.zeros(len(blocks)), np.zeros(len(blocks))
    for key in ("without", "with"):
        for snippet in map(corpus.squeeze, truth[key]):
            places = sorted((i for i, text in enumerate(texts) if snippet in text), key=lambda i: -len(texts[i]))
            places = places[:1] if key == "with" else places
            labels[places], sizes[places] = key == "with", 1 / max(len(places), 1)
    return labels, sizes, len(truth["with"])


def runs(words, length):
    return list(zip(*(words[start:] for start in range(length))))


def text_labels(truth, blocks):
    """The share of each block's words that stand in the right text, which pays for each run of words once."""
    wanted = corpus.words(truth)
    unclaimed = Counter(run for length in (1, 2, 3, 4) for run in runs(wanted, length))
    lines = {tuple(corpus.words(line)) for line in truth.splitlines()}
    words = [corpus.words(block.text) for block in blocks]
    sizes = np.array([len(block) for block in words], float)
    pieces = [runs(block, min(len(block), 4)) for block in words]
    found = np.array([sum(run in unclaimed for run in block) / max(len(block), 1) for block in pieces])

    def smooth(values):
        return np.convolve(values, [1, 2, 3, 4, 1, 4, 3, 2, 1])[4:-4]

    # A word or two turn up anywhere, so the blocks amid content have the first claim.
    company = smooth(found * np.minimum(sizes, 12) * (sizes >= 3)) / (smooth(np.minimum(sizes, 12)) + 1)
    labels = np.zeros(len(blocks))
    for i in sorted(np.flatnonzero(sizes), key=lambda i: (sizes[i] < 4, -company[i])):
        if sizes[i] >= 3 or company[i] >= 0.05 or tuple(words[i]) in lines:
            hits = [(start, run) for start, run in enumerate(pieces[i]) if unclaimed[run] > 0]
            labels[i] = len({start + k for start, run in hits for k in range(len(run))}) / sizes[i]
            if labels[i] > 0.5:
                unclaimed.subtract(run[: k + 1] for _, run in hits for k in range(len(run)))
    return labels, sizes, len(wanted)


def matrix(features, clues=()):
    table = np.zeros((len(next(iter(features.values()))), len(NAMES)), np.float32)
    for name, values in features.items():
        table[:, COLUMNS[name]] = values
    for row, found in enumerate(clues):
        table[row, [COLUMNS[name] for name in found]] = 1
    return sparse.csr_matrix(table)


class Example:
    def __init__(self, sample):
        self.sample, self.fold = sample, fold_of(sample.host)
        try:
            self.outline = ddg._read_html(ddg._decode(sample.html)[0], sample.url)[0].outline
        except ddg.UnreadableError:
            self.outline = None
        self.usable = bool(self.outline and sample.truth)
        if self.usable:
            self.table = matrix(ddg._own_features(self.outline), self.outline.clues)
            label = snippet_labels if sample.set == "multilingual" else text_labels
            self.labels, self.sizes, self.wanted = label(sample.truth, self.outline.blocks)

    def with_context(self, weights):
        return self.table + matrix(ddg._context_features(self.outline, (self.table @ weights).tolist()))


def fit_round(examples, tables, log_loss_share):
    table = sparse.vstack(tables).tocsr().astype(float)
    page = np.repeat(np.arange(len(examples)), [len(example.sizes) for example in examples])
    labels, sizes = (np.concatenate([getattr(e, name) for e in examples]) for name in ("labels", "sizes"))
    table, page, labels, sizes = (values[sizes > 0] for values in (table, page, labels, sizes))
    wanted = np.array([example.wanted + 1e-9 for example in examples])
    worth = np.array([SET_WEIGHTS[example.sample.set] for example in examples])

    def by_page(values):
        return np.bincount(page, values, len(examples))

    block_worth = log_loss_share * sizes * (worth / (0.7 * by_page(sizes * labels) + 0.3 * by_page(sizes) + 1))[page]

    def loss_and_slope(weights):
        scores = table @ weights
        chances = expit(scores)
        both = by_page(chances * sizes) + wanted
        f1 = 2 * by_page(chances * sizes * labels) / both
        loss = block_worth @ (np.logaddexp(0, scores) - labels * scores) - worth @ f1
        slope = block_worth * (chances - labels)
        slope -= (worth / both)[page] * sizes * (2 * labels - f1[page]) * chances * (1 - chances)
        return loss + SHRINKAGE * weights @ weights, table.T @ slope + 2 * SHRINKAGE * weights

    start = np.zeros(len(NAMES))
    return minimize(loss_and_slope, start, jac=True, method="L-BFGS-B", options={"maxiter": 150}).x.round(2) + 0.0


def fit(examples):
    examples = [example for example in examples if example.usable]
    first = fit_round(examples, [example.table for example in examples], LOG_LOSS_SHARES[0])
    return first, fit_round(examples, [example.with_context(first) for example in examples], LOG_LOSS_SHARES[1])


def cross_validate(examples):
    """Each page's tally from the whole product, with weights fitted on the other hosts."""
    tallies = {}
    for fold in range(FOLDS):
        for table, weights in zip((ddg._FIRST_ROUND, ddg._SECOND_ROUND), fit([e for e in examples if e.fold != fold])):
            table.update(zip(NAMES, weights.tolist()))
        for example in (e for e in examples if e.fold == fold):
            text = ddg.extract_main_content(example.sample.html, url=example.sample.url, markdown=False)
            tallies[example] = corpus.tally(example.sample, text)
    return [tallies[example] for example in examples]


if __name__ == "__main__":
    samples = corpus.load(sys.argv[1])
    examples = [Example(sample) for sample in samples]
    for name, score in corpus.scores(samples, cross_validate(examples)).items():
        print(f"{name:20} {score:.4f}  cross-validated")
    if "--write" in sys.argv:
        write("_BLOCK_WEIGHTS", NAMES, *fit(examples))
