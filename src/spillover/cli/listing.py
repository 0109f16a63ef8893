"""What `spillover list` prints. The summaries stand here so that listing imports no torch."""

from collections.abc import Iterable

from spillover.study.presets import preset_summaries

ATTACKS = {
    "fgsm": "One step of ε along the gradient's sign.",
    "bim": "Ten small steps.",
    "pgd": "Ten steps of ε/4 from a random start.",
    "mi-fgsm": "BIM with momentum.",
    "ni-fgsm": "MI-FGSM with Nesterov's look-ahead.",
    "dim": "Random resizing and padding of the input.",
    "tim": "A Gaussian blur of the gradient.",
    "sim": "Five copies of falling contrast.",
    "admix": "SIM with three images of other classes mixed in.",
    "apgd": "Auto-PGD, for white-box attacks: 100 steps of a falling size.",
    "square": "Random search on a model's scores, with no gradients.",
    "through": "Joins an attack to make it go through each defence: apgd+through.",
    "ft": "Feature transformation; as a prefix, it joins any of these: ft-dim.",
}
DEFENCES = {
    "none": "The target as it is; always scored.",
    "randp": "Random resizing and padding.",
    "jpeg": "A JPEG encode and decode.",
    "feature-distillation": "Quantised 8×8 DCT blocks.",
    "smoothing": "A vote over noisy copies, which may abstain.",
    "nips-r3": "Four weighted views of the image.",
    "median": "A median filter.",
    "blur": "A Gaussian blur.",
    "bit-depth": "Fewer bits for each channel.",
}


def print_listing(kinds: Iterable[str]) -> None:
    listings = {"attacks": ATTACKS, "defences": DEFENCES, "presets": preset_summaries()}
    sections = []
    for kind in kinds:
        width = max(map(len, listings[kind]), default=0)
        lines = [f"  {name:{width}}  {summary}" for name, summary in listings[kind].items()]
        sections.append("\n".join([kind.capitalize(), *lines]))
    print("\n\n".join(sections))
