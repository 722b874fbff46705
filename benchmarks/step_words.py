"""Count the steps of some studies that their questions' words name.

    python benchmarks/step_words.py STUDY... [--only IDS] [--sample N] [--without-words]

`--sample` also prints N random questions, with each step's words, for a reader to judge. `--without-words`
aligns from `attribute` and `category` alone, as for a GQA study that was stored without `words`.
"""

import argparse
import random
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import air_eval
from air_eval.study.step_names import step_names
from air_eval.text.alignment import naming_words
from air_eval.text.words import word_spans


def measure(folder: str, arguments: argparse.Namespace) -> None:
    questions = air_eval.open_study(folder).questions.dropna(subset="question").query("question != ''")
    if arguments.only:
        questions = questions[questions["question_id"].isin(arguments.only.read_text().split())]
    texts, steps = (
        questions["question"].tolist(),
        step_names(air_eval.open_study(folder), questions["question_id"]),
    )
    if arguments.without_words:
        steps = [[replace(step, words="") for step in own] for own in steps]
    naming_words(texts[0], steps[0])  # Loads the dictionary.
    start = time.process_time()
    named = list(map(naming_words, texts, steps))
    each = (time.process_time() - start) / len(texts)

    pairs = [(step.operation, rows) for own, found in zip(steps, named) for step, rows in zip(own, found)]
    counts, with_words = Counter(name for name, _ in pairs), Counter(name for name, rows in pairs if rows)
    print(f"{folder}: {len(texts):,} questions, {1000 * each:.2f} ms of CPU time each")
    for name, count in [*counts.most_common(), ("all", counts.total())]:
        found = with_words.total() if name == "all" else with_words[name]
        print(f"  {name:10} {found:6,} of {count:6,}  {found / count:6.1%}")
    for at in random.Random(0).sample(range(len(texts)), min(arguments.sample, len(texts))):
        words = [texts[at][start:end] for start, end in word_spans(texts[at])]
        print(texts[at])
        for step, rows in zip(steps[at], named[at]):
            found = " ".join(f"{words[row]}@{row}" for row in rows)
            print(f"    {step.operation} {step.words or step.attribute}: {found}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("studies", nargs="+")
    parser.add_argument("--only", type=Path, help="a file of question ids")
    parser.add_argument("--sample", type=int, default=0)
    parser.add_argument("--without-words", action="store_true")
    arguments = parser.parse_args()
    for study in arguments.studies:
        measure(study, arguments)
