"""The `released` protocol: where the AiR authors' script departs from `corrected`, one method each."""

from msgspec.structs import replace

from air_eval.datasets.gqa.programs import Meaning, Question, Step
from air_eval.datasets.gqa.regions import (
    CONSTANT,
    MAX,
    NO_STAND_IN,
    STEP,
    WHOLE_SCENE,
    Category,
    Corrected,
    Grounded,
    Term,
    about,
    is_in_middle,
    maxima,
    of_category,
    present,
)
from air_eval.datasets.gqa.scenes import Scene, SceneObject

MISFILED = {"verify shape": "filter", "filter length": "verify", "filter brightness": "verify"}


class Released(Corrected):
    def rejects(self, scene: Scene) -> str | None:
        if scene.has_empty_box:
            return "a box of its scene has no pixels (released protocol)"
        return None if scene.named else "its scene has no objects (released protocol)"

    def steps(self, question: Question) -> list[Step]:
        """Dependencies are moved back by the number of `exist`s met so far, right or not."""
        program = question.semantic or ()
        positions = [n for n, instruction in enumerate(program) if instruction.operation.strip() != "exist"]
        steps: list[Step] = []
        for number, (position, step) in enumerate(zip(positions, super().steps(question))):
            instruction, meaning = step.instruction, step.meaning
            shifted = [earlier - (position - number) for earlier in instruction.dependencies]
            in_range = all(earlier >= -number for earlier in shifted)
            dependencies = tuple(earlier % number for earlier in shifted) if in_range else step.dependencies
            operation = MISFILED.get(instruction.operation, meaning.operation)
            attribute = instruction.argument if operation == "filter" else meaning.attribute
            meaning = replace(meaning, operation=operation, attribute=attribute)
            depth = steps[dependencies[0]].depth + 1 if dependencies else 1
            steps.append(Step(meaning, dependencies, depth, instruction))
        return steps

    def category(self, meaning: Meaning, scene: Scene) -> Category:
        """Only ids make a category present; an absent one with no stand-in scores a constant."""
        names = [scene.name_of[i] for i in meaning.object_ids if i in scene.name_of]
        if names:
            return present(names if meaning.operation == "select" else names[:1], scene)
        category = self.absent(meaning.name, meaning.name.split(" ")[0], scene, latest_first=True)
        if category.terms:
            return category
        constant = Term(CONSTANT, (), 0 if category.gap == NO_STAND_IN else 1)
        return replace(
            category, terms=(constant,), gap=WHOLE_SCENE if meaning.name == "scene" else category.gap
        )

    def relate(self, step: Step, scene: Scene, done: list[Grounded]) -> Grounded:
        """Later steps stay on the earlier category when this one is absent."""
        grounded = super().relate(step, scene, done)
        if step.dependencies and not grounded.category.objects:
            earlier = done[step.dependencies[0]].category
            if earlier.objects:
                grounded.category = earlier
        return grounded

    def filter(self, step: Step, scene: Scene, done: list[Grounded]) -> Grounded:
        number = step.dependencies[0]
        above = done[number]
        kept = self.having(step.meaning.attribute, above.handed_on, scene)
        if kept:
            return about(step, above.category, kept, (Term(MAX, kept),))
        return replace(above, step=step, handed_on=(), terms=(Term(STEP, above.regions, number),))

    def inspect(self, step: Step, scene: Scene, done: list[Grounded]) -> Grounded:
        above = done[step.dependencies[0]]
        category = above.category
        if category.gap == WHOLE_SCENE:
            return about(step, category, above.handed_on, (Term(CONSTANT, (), 0.5),))
        if not category.objects:
            return about(step, category, above.handed_on, category.terms)
        pool = of_category(above.handed_on, scene.named[category.names[0]])
        if not pool:
            return about(step, category, above.handed_on, (Term(CONSTANT, (), 0),))
        return about(step, category, above.handed_on, (Term(MAX, pool),))

    def compare(self, step: Step, scene: Scene, done: list[Grounded]) -> Grounded:
        return self.join(step, None, done, maxima(step, done))

    def has(self, thing: SceneObject, attribute: str, scene: Scene) -> bool:
        if attribute == "middle":
            return is_in_middle(thing.x, thing.y, scene)
        return super().has(thing, attribute, scene)
