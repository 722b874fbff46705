"""A question under construction: GQA's program, with the things that each step is about."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from air_eval.synthetic.scenes import Thing

YES_OR_NO = ("yes", "no")


@dataclass
class Draft:
    steps: list[dict[str, Any]] = field(default_factory=list)
    looks: list[Sequence[Thing]] = field(default_factory=list)
    """What to look at, step by step. Empty where the step searches for something absent."""
    text: str = ""
    answer: str = ""
    options: Sequence[str] = YES_OR_NO
    structure: str = "verify"

    def add(self, operation: str, argument: str, things: Sequence[Thing] | None, *after: int) -> int:
        """Append a step, and return its number. With `things` None it needs no look."""
        self.steps.append({"operation": operation, "dependencies": list(after), "argument": argument})
        if things is not None:
            self.looks.append(things)
        return len(self.steps) - 1

    def select(self, name: str, things: Sequence[Thing]) -> int:
        return self.add("select", f"{name} {id_list(things)}", things)

    def exist(self, step: int) -> int:
        return self.add("exist", "?", None, step)

    def asking(self, text: str, answer: str, options: Sequence[str], structure: str = "query") -> "Draft":
        self.text, self.answer, self.options, self.structure = text, answer, options, structure
        return self

    def asking_whether(self, text: str, holds: bool, structure: str = "verify") -> "Draft":
        return self.asking(text, "yes" if holds else "no", YES_OR_NO, structure)

    def record(self, image_id: str) -> dict[str, Any]:
        """The question as GQA writes one."""
        return {
            "question": self.text,
            "imageId": image_id,
            "answer": self.answer,
            "isBalanced": True,
            "types": {"structural": self.structure},
            "semantic": self.steps,
            "semanticStr": "->".join(
                f"{step['operation']}: {step['argument']} {step['dependencies'] or ''}".strip()
                for step in self.steps
            ),
        }


def id_list(things: Sequence[Thing]) -> str:
    """`(12,13)`, or `(-)` for none."""
    return f"({','.join(thing.id for thing in things) or '-'})"
