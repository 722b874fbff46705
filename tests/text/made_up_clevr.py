"""Questions in the manner of CLEVR's templates, written so that the words of every step are known."""

import random

from air_eval.text.alignment import StepName

# Few values, so that words repeat.
VALUES = {
    "size": {"large": ["large", "big"], "small": ["small", "tiny"]},
    "color": {"red": ["red"], "gray": ["gray"], "cyan": ["cyan"]},
    "material": {"metal": ["metal", "metallic", "shiny"], "rubber": ["rubber", "matte"]},
    "shape": {"cube": ["cube", "block"], "sphere": ["sphere", "ball"], "cylinder": ["cylinder"]},
}
RELATIONS = {
    "left": ["left of", "to the left of", "on the left side of"],
    "right": ["right of", "to the right of", "on the right side of"],
    "behind": ["behind"],
    "front": ["in front of"],
}


def plain(text):
    return [(word, None) for word in text.split()]


class Writer:
    """A text is a list of words, each with its step's number or None."""

    def __init__(self, seed):
        self.random, self.steps = random.Random(seed), []

    def question(self):
        """The text, the steps, and the rows of each step's words."""
        forms = [self.query, self.count, self.more, self.equal, self.either, self.both, self.same, self.it]
        words = self.random.choice(forms)()
        rows = [[row for row, (_, of) in enumerate(words) if of == step] for step in range(len(self.steps))]
        return " ".join(word for word, _ in words) + "?", self.steps, rows

    def add(self, operation, words, *after, attribute=""):
        self.steps.append(StepName(operation, words, attribute, after=after))
        return len(self.steps) - 1

    def group(self, *after, plural=False):
        kinds = [kind for kind in VALUES if self.random.random() < 0.5] or ["color"]
        words = []
        for kind in kinds:
            value = self.random.choice(list(VALUES[kind]))
            after = (self.add("filter", value, *after, attribute=kind),)
            words.append((self.random.choice(VALUES[kind][value]), after[0]))
        if "shape" not in kinds:
            words += plain(self.random.choice(["thing", "object"]))
        return [*words[:-1], (words[-1][0] + "s" * plural, words[-1][1])]

    def relation(self):
        name = self.random.choice(list(RELATIONS))
        step = self.add("relate", name, self.last)
        return [
            (word, step if word == name else None) for word in self.random.choice(RELATIONS[name]).split()
        ]

    def thing(self, most_hops, plural=False):
        if not (hops := self.random.randint(0, most_hops)):
            return self.group(plural=plural)
        landmark, relation = self.thing(hops - 1), self.relation()
        link = self.random.choice(["", "that are" if plural else "that is"])
        return self.group(self.last, plural=plural) + plain(link) + relation + plain("the") + landmark

    def asked(self, kind):
        return [(kind, self.add("query", f"query {kind}", self.last, attribute=kind))]

    @property
    def last(self):
        return len(self.steps) - 1

    def query(self):
        thing = self.thing(3)
        if self.random.random() < 0.3:
            ((_, step),) = self.asked("size")
            return [("How", step), ("big", step), *plain("is the"), *thing]
        return plain("What") + self.asked(self.random.choice(list(VALUES))) + plain("is the") + thing

    def count(self):
        things, step = self.thing(3, plural=True), self.add("count", "count", self.last)
        return [*plain("What is the"), ("number", step), *plain("of"), *things]

    def more(self):
        first, one = self.thing(1, plural=True), self.add("count", "count", self.last)
        second, other = self.thing(1, plural=True), self.add("count", "count", self.last)
        more = ("more", self.add("compare", "greater than", one, other))
        return [*plain("Are there"), more, *first, *plain("than"), *second]

    def equal(self):
        kind = self.random.choice(list(VALUES))
        first, one = self.thing(1), self.asked(kind)
        second, other = self.thing(1), self.asked(kind)
        same = ("same", self.add("compare", f"equal {kind}", one[0][1], other[0][1], attribute=kind))
        start = [*plain("Is the"), *one, *plain("of the"), *first, *plain("the"), same]
        return [*start, *plain("as the"), *other, *plain("of the"), *second]

    def either(self):
        first, one = self.thing(1, plural=True), self.last
        second = self.thing(1, plural=True)
        joint, step = (
            ("or", self.add("union", "union", one, self.last)),
            self.add("count", "count", self.last),
        )
        return [("How", step), ("many", step), *plain("things are either"), *first, joint, *second]

    def both(self):
        first, near, one = self.thing(0), self.relation(), self.last
        second, far = self.thing(0), self.relation()
        joint = ("and", self.add("intersect", "intersect", one, self.last))
        thing = self.group(self.last)
        start = [*plain("What"), *self.asked("color"), *plain("is the"), *thing, *plain("that is both")]
        return [*start, *near, *plain("the"), *first, joint, *far, *plain("the"), *second]

    def same(self):
        landmark, kind = self.thing(0), self.random.choice(list(VALUES))
        step = self.add("same", f"same {kind}", self.last, attribute=kind)
        things = self.group(step, plural=True)
        self.add("exist", "exist", self.last)
        same = [*plain("that have the"), ("same", step), (kind, step), *plain("as the")]
        return plain("Are there any other") + things + same + landmark

    def it(self):
        landmark, relation = self.thing(1), self.relation()
        things = self.group(self.last, plural=True)
        self.add("exist", "exist", self.last)
        landmark[-1] = (landmark[-1][0] + ";", landmark[-1][1])
        return plain("There is a") + landmark + plain("are there any") + things + relation + plain("it")
