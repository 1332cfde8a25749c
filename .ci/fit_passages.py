"""Fit the weights under Ranking, and report their quality cross-validated by page.

usage: fit_passages.py DATA [--write]

Each question's passages compete in a softmax, and the loss is the surprise at those that hold the answer.
"""

import contextlib
import sys
from multiprocessing import Pool
from statistics import mean
from typing import NamedTuple
from unittest import mock

import numpy as np
import questions
from scipy.optimize import minimize
from weights import FOLDS, ddg, fold_of, write

NAMES = list(ddg._PASSAGE_FACTORS)
SHRINKAGE = 0.3
FRAME_CHARS = 900  # about what a block of five sources spends on its frame
# Each measure: its set, whether the four other pages compete, its budget, and what one question of it weighs.
MEASURES = {
    "five pages, 12,000": ("web", True, 12000 - FRAME_CHARS, 0.6),
    "five pages, 4,000": ("web", True, 4000 - FRAME_CHARS, 1),
    "one page, 2,000": ("web", False, 2000, 1),
    "tables whole": ("tables", False, 2500, 2),
    "ingredients whole": ("recipes", False, 2500, 2),
}
TEXT_SETS = {"covid": (2, 1), "xquad": (6, 0.6)}  # one question in so many is taken, and what it weighs


class Task(NamedTuple):
    measure: str
    fold: int
    weight: float
    item: questions.PageQuestion
    pages: list
    budget: int


def read(html):
    with contextlib.suppress(ddg.UnreadableError):
        return ddg._document(html, "text/html; charset=utf-8", "", ddg._Style()).text
    return ddg._Text("")


def load(folder):
    sets, html = questions.page_questions(folder)
    with Pool() as pool:
        pages = dict(zip(html, pool.map(read, html.values())))
    for measure, (name, with_rivals, budget, weight) in MEASURES.items():
        for item in sets[name]:
            chosen = [pages[page] for page in (item.results if with_rivals else [item.page])]
            yield Task(measure, fold_of(item.page), weight, item, chosen, budget)
    for name, cases in questions.load(folder).items():
        measure = name.partition(".")[0]
        every, weight = TEXT_SETS[measure]
        for texts, right, question, answer, budget in cases[::every]:
            item = questions.PageQuestion(question, "", [], [answer], False)
            fold = right if measure == "xquad" else fold_of(texts[right])  # an article is in every language
            yield Task(measure, fold, weight, item, list(map(ddg._Text, texts)), budget)


def shortlists(task):
    question = ddg._Question(task.item.question)
    return [ddg._shortlist(text, question, task.budget) for text in task.pages]


def example(index):
    """The features of every passage, as the product weighs them, and which passages answer."""
    task = TASKS[index]
    with mock.patch.multiple(ddg, _SPARE_BUDGETS=10**6, _weigh=mock.Mock(wraps=ddg._weigh)):
        pages = [page for page in shortlists(task) if page.best]
        own_features = [call.args[0] for call in ddg._weigh.call_args_list]
    tables, shares = [np.zeros((0, len(NAMES)), np.float32)], []
    for page, own, rival in zip(pages, own_features, ddg._rival_features(pages) if pages else ()):
        numbers = [candidate.passage.number for candidate in page.best]
        columns = {name: np.array(values)[numbers] for name, values in own.items()} | rival
        tables.append(np.array([columns.get(name, np.zeros(len(numbers))) for name in NAMES], np.float32).T)
        shares += [questions.share_reached(task.item, candidate.passage.text) for candidate in page.best]
    bar = max([*shares, 0.3]) if task.item.whole else 1e-9
    return np.vstack(tables), np.array(shares) >= bar


def fit(tasks, examples):
    usable = [(task.weight, *pair) for task, pair in zip(tasks, examples) if pair[1].any()]
    worth, tables, labels = zip(*usable)
    worth, sizes = np.array(worth), [len(table) for table in tables]
    owner, starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum([0, *sizes[:-1]])
    table, answers = np.vstack(tables), np.concatenate(labels)

    def loss_and_slope(weights):
        scores = (table @ weights.astype(np.float32)).astype(float)
        odds = np.exp(scores - np.maximum.reduceat(scores, starts)[owner])
        total, right = np.add.reduceat(odds, starts), np.add.reduceat(odds * answers, starts) + 1e-30
        slope = (odds / total[owner] - odds * answers / right[owner]) * worth[owner]
        loss = worth @ np.log(total / right) + SHRINKAGE * weights @ weights
        return loss, slope.astype(np.float32) @ table + 2 * SHRINKAGE * weights

    start = np.array(list(ddg._PASSAGE_FACTORS.values()))
    return minimize(loss_and_slope, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x.round(2) + 0.0


def is_reached(index):
    task = TASKS[index]
    return questions.is_reached(task.item, "\n".join(ddg._excerpts(shortlists(task), task.budget)))


def cross_validate(examples):
    reached = {task.measure: [] for task in TASKS}
    for fold in range(FOLDS):
        others = [index for index, task in enumerate(TASKS) if task.fold != fold]
        weights = fit([TASKS[index] for index in others], [examples[index] for index in others])
        ddg._PASSAGE_FACTORS.update(zip(NAMES, weights.tolist()))
        own = [index for index, task in enumerate(TASKS) if task.fold == fold]
        with Pool() as pool:
            for index, outcome in zip(own, pool.map(is_reached, own)):
                reached[TASKS[index].measure].append(outcome)
    return {measure: mean(outcomes) for measure, outcomes in reached.items()}


TASKS = []  # the workers are forked, and find them here

if __name__ == "__main__":
    TASKS += load(sys.argv[1])
    with Pool() as pool:
        examples = pool.map(example, range(len(TASKS)))
    for measure, score in cross_validate(examples).items():
        print(f"{measure:20} {score:.3f}  cross-validated")
    if "--write" in sys.argv:
        write("_PASSAGE_WEIGHTS", NAMES, fit(TASKS, examples))
