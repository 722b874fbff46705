"""What the tables, the figure and the command call the measures of replies, and say about them."""

from air_eval.analysis.bootstrap import MIN_IMAGES

MEASURES = {
    "evidence": "AiR-E on the evidence",
    "shuffled": "Shuffled",
    "above_shuffled": "Evidence above shuffled",
    "on_image": "Share on the image",
    "mentioned": "Share of steps mentioned",
    "words": "Words",
}
RATES = {"chair_s": "CHAIRs", "chair_i": "CHAIRi", "distinct": "Distinct objects"}
PREDICTORS = {
    "on_image": "Share on the image",
    "concentration": "Concentration",
    "strength": "Strength",
    "word": "Earliness (control)",
}
PAIRS = {"all": "All pairs", "nearby": "Nearby pairs"}

EVIDENCE = (
    "A word's AiR-E on the evidence is that of the best of its question's steps. The best of several is "
    "above 0 by chance, as shuffled shows: it has the maps of a reply about another image."
)
MENTIONED = "n counts steps. A step with no name of its own is left out."
POSITIONS = {
    "fifth": "Fifths are of the replies that ended and have five words or more. Each reply counts once.",
    "word": "Only long replies reach the late words, so the change since words 1–5 is of the same replies.",
}
OUTCOMES = (
    "Each reply that ended counts once. p is clustered by image, and there is none unless each kind of "
    f"answer is on {MIN_IMAGES} images. Shuffled, the score of another image's maps, is taken off, since "
    "more regions score more by chance. Wrong answers may be to harder questions, so this shows no cause."
)
HALLUCINATION = (
    "An object is hallucinated if the image has no annotation of it. CHAIRs is the share of replies with "
    "such an object, and CHAIRi the share of mentions. Distinct objects count once a reply."
)
DETECTION = (
    "AUROC is the chance that a present object has the higher value than a hallucinated one, each at its "
    "first mention. Chance is 0.5. Nearby pairs are of objects at like places in their texts. "
    f"There is no interval unless each kind is on {MIN_IMAGES} images."
)
