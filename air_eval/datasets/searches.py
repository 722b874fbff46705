"""The step of a program that looks for objects, and may find none."""

from air_eval.steps.question import Region, Step


def search_step(
    operation: str, words: str, found: list[Region], after: list[int], earlier: list[Step]
) -> Step:
    """Its regions are what it found, or else those of the steps in `after`: there one sees that none fits."""
    if found:
        return Step(operation, words, found, after)
    given = {region.box: region for step in after for region in earlier[step].regions}
    if given:
        return Step(operation, words, list(given.values()), after, stand_in=True)
    return Step(operation, words, after=after, no_region="nothing in the scene fits")
