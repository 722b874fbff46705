"""What a `Step` scores: from its regions, the steps before it, or its terms."""

from collections import Counter
from itertools import chain
from math import isfinite
from typing import Any

from msgspec.structs import replace

from air_eval.datasets.region_list import RegionList, Size
from air_eval.errors import AirError
from air_eval.limits import MAX_STEPS
from air_eval.steps.plan import CONSTANT, MAX, MEAN, NOTHING_ABOVE, STEP, Grounded, Part
from air_eval.steps.question import EVIDENCE, Question, Step, Term

NONE_GIVEN, NO_PIXELS = "none is given", "its regions cover no pixel"
_TAKEN = ("all", "source", "metric", "questions", "steps")
"""An operation becomes a column beside these."""


def ground(question: Question, size: Size, regions: RegionList, where: str) -> list[Grounded]:
    if (question.steps is None) == (question.regions is None):
        raise AirError("give either `steps` or `regions`.")
    steps = [Step(EVIDENCE, regions=question.regions or [])] if question.steps is None else question.steps
    if len(steps) > MAX_STEPS:
        raise AirError(f"it has {len(steps):,} steps, and the limit is {MAX_STEPS}.")
    done: list[Grounded] = []
    shared: dict[Any, int] = {}
    for number, step in enumerate(steps):
        try:
            # A region of several steps is one object. One that a step gives twice is two.
            objects: list[int | None] = []
            seen: Counter[Any] = Counter()
            for region in step.regions:
                pixels = regions.pixels(region, size, where)
                key = pixels, seen[pixels]
                seen[pixels] += 1
                if pixels is not None and key not in shared:
                    shared[key] = regions.add(pixels)
                objects.append(shared.get(key))
            done.append(_grounded(step, objects, done))
        except AirError as error:
            raise AirError(str(error) if question.steps is None else f"step {number}: {error}") from error
    return done


def _grounded(step: Step, objects: list[int | None], done: list[Grounded]) -> Grounded:
    operation = " ".join(step.operation.split())
    if not operation or not operation.isprintable() or operation.casefold() in _TAKEN:
        raise AirError(f"{step.operation!r} cannot name an operation. Avoid {', '.join(_TAKEN)}.")
    earlier = [_earlier(number, done) for number in step.after]
    own = tuple(found for found in objects if found is not None)
    if step.terms is not None:
        parts = [_part(term, objects, done) for term in step.terms]
    elif step.regions or step.no_region:
        parts = [Part(MAX, own)]
    else:
        parts = [Part(STEP, above.regions, number) for number, above in zip(step.after, earlier)]
    # A term with nothing to score is passed over.
    terms = tuple(
        p for p in parts if (done[int(p.value)].terms if p.kind == STEP else p.objects or p.kind == CONSTANT)
    )
    regions = own if step.regions else tuple(dict.fromkeys(chain.from_iterable(p.objects for p in terms)))
    gap = NO_PIXELS if step.regions else step.no_region or (NOTHING_ABOVE if parts else NONE_GIVEN)
    depth = 1 + max((above.step.depth for above in earlier), default=0) if step.depth is None else step.depth
    if not 1 <= depth <= MAX_STEPS:
        raise AirError(f"its depth must be from 1 to {MAX_STEPS}.")
    described: Any = replace(step, operation=operation, depth=depth)
    return Grounded(described, terms, step.category, regions, step.stand_in, None if regions else gap)


def _part(term: Term, objects: list[int | None], done: list[Grounded]) -> Part:
    if sum(getattr(term, name) is not None for name in term.__struct_fields__) != 1:
        raise AirError(f"a term takes one of {', '.join(term.__struct_fields__)}.")
    if term.step is not None:
        return Part(STEP, _earlier(term.step, done).regions, term.step)
    if term.constant is not None:
        if not isfinite(term.constant):
            raise AirError("a term's constant must be a finite number.")
        return Part(CONSTANT, (), term.constant)
    places = term.best_of or term.mean_of or []
    if not all(0 <= place < len(objects) for place in places):
        raise AirError(f"a term names the regions {places}, but it has {len(objects)}, counted from 0.")
    found = (objects[place] for place in places)
    return Part(MEAN if term.best_of is None else MAX, tuple(one for one in found if one is not None))


def _earlier(number: int, done: list[Grounded]) -> Grounded:
    if not 0 <= number < len(done):
        raise AirError(f"it builds on step {number}, which does not come before it. Steps count from 0.")
    return done[number]
