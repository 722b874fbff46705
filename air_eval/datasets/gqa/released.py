"""The `released` protocol: where the AiR authors' script departs from `corrected`, one method each."""

from msgspec.structs import replace

from air_eval.datasets.gqa.programs import GqaQuestion, ProgramStep
from air_eval.datasets.gqa.regions import (
    NO_STAND_IN,
    WHOLE_SCENE,
    Category,
    Corrected,
    InScene,
    about,
    is_in_middle,
    maxima,
    of_category,
    present,
)
from air_eval.datasets.gqa.scenes import Scene, SceneObject
from air_eval.steps.plan import CONSTANT, MAX, STEP, Part

MISFILED = {"verify shape": "filter", "filter length": "verify", "filter brightness": "verify"}


class Released(Corrected):
    def rejects(self, scene: Scene) -> str | None:
        if scene.has_empty_box:
            return "a box of its scene has no pixels (released protocol)"
        return None if scene.named else "its scene has no objects (released protocol)"

    def steps(self, question: GqaQuestion) -> list[ProgramStep]:
        """Dependencies are moved back by the number of `exist`s met so far, right or not."""
        program = question.semantic or ()
        positions = [n for n, instruction in enumerate(program) if instruction.operation.strip() != "exist"]
        steps: list[ProgramStep] = []
        for number, (position, step) in enumerate(zip(positions, super().steps(question))):
            instruction = step.instruction
            shifted = [earlier - (position - number) for earlier in instruction.dependencies]
            in_range = all(earlier >= -number for earlier in shifted)
            dependencies = tuple(earlier % number for earlier in shifted) if in_range else step.after
            operation = MISFILED.get(instruction.operation, step.operation)
            attribute = instruction.argument if operation == "filter" else step.attribute
            depth = steps[dependencies[0]].depth + 1 if dependencies else 1
            steps.append(
                replace(step, operation=operation, attribute=attribute, after=dependencies, depth=depth)
            )
        return steps

    def category(self, step: ProgramStep, scene: Scene) -> Category:
        """Only ids make a category present; an absent one with no stand-in scores a constant."""
        names = [scene.name_of[i] for i in step.object_ids if i in scene.name_of]
        if names:
            return present(names if step.operation == "select" else names[:1], scene)
        category = self.absent(step.name, step.name.split(" ")[0], scene, latest_first=True)
        if category.terms:
            return category
        constant = Part(CONSTANT, (), 0 if category.gap == NO_STAND_IN else 1)
        return replace(category, terms=(constant,), gap=WHOLE_SCENE if step.name == "scene" else category.gap)

    def relate(self, step: ProgramStep, scene: Scene, done: list[InScene]) -> InScene:
        """Later steps stay on the earlier category when this one is absent."""
        grounded = super().relate(step, scene, done)
        if step.after and not grounded.category.objects:
            earlier = done[step.after[0]].category
            if earlier.objects:
                grounded.category = earlier
        return grounded

    def filter(self, step: ProgramStep, scene: Scene, done: list[InScene]) -> InScene:
        number = step.after[0]
        above = done[number]
        kept = self.having(step.attribute, above.handed_on, scene)
        if kept:
            return about(step, above.category, kept, (Part(MAX, kept),))
        return replace(above, step=step, handed_on=(), terms=(Part(STEP, above.regions, number),))

    def inspect(self, step: ProgramStep, scene: Scene, done: list[InScene]) -> InScene:
        above = done[step.after[0]]
        category = above.category
        if category.gap == WHOLE_SCENE:
            return about(step, category, above.handed_on, (Part(CONSTANT, (), 0.5),))
        if not category.objects:
            return about(step, category, above.handed_on, category.terms)
        pool = of_category(above.handed_on, scene.named[category.names[0]])
        if not pool:
            return about(step, category, above.handed_on, (Part(CONSTANT, (), 0),))
        return about(step, category, above.handed_on, (Part(MAX, pool),))

    def compare(self, step: ProgramStep, scene: Scene, done: list[InScene]) -> InScene:
        return self.join(step, None, done, maxima(step, done))

    def has(self, thing: SceneObject, attribute: str, scene: Scene) -> bool:
        if attribute == "middle":
            return is_in_middle(thing.x, thing.y, scene)
        return super().has(thing, attribute, scene)
