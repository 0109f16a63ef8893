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
    "vmi": "Variance tuning: 21 gradients a step.",
    "vni": "VMI around Nesterov's point.",
    "emi": "Eleven gradients a step, along the last direction.",
    "pgn": "Flat maxima: 20 pairs of gradients a step.",
    "mef": "Flat maxima: 20 steps of 20 guided samples.",
    "pi": "Long steps, whose excess goes to neighbouring pixels.",
    "dem": "The mean logits of five strengths of DIM, with TIM.",
    "ssm": "Twenty copies with a random spectrum.",
    "sia": "Twenty copies, with a random operation on each of 3×3 blocks.",
    "bsr": "Twenty copies in shuffled, rotated strips.",
    "ops": "Two hundred noisy copies through chains of operators.",
    "affine": "Random shrinking, shifting and turning.",
    "jitter": "Random noise, channel gains and fading.",
    "damp": "Shows the surrogate only half of the perturbation.",
    "sgm": "Less gradient through residual branches (ResNets, DenseNets).",
    "linbp": "A linear backward pass in late blocks (ResNets).",
    "bpa": "Smooth derivatives of ReLU and max-pool (ResNets).",
    "pna": "No gradient through attention, on random patches (transformers).",
    "tgr": "Drops the tokens with extreme gradients (transformers).",
    "ila": "Pushes middle features further the way that BIM moved them.",
    "fia": "Suppresses the features that matter under random masks.",
    "naa": "Suppresses the features with the most attribution.",
    "bfa": "Suppresses the features that matter around the image.",
    "ilpd": "Shrinks the change to middle features: 100 steps.",
    "ce": "The cross-entropy, named to set its temperature.",
    "logit-loss": "The raw logit as the loss.",
    "logit": "For targeted attacks: 300 steps of the logit loss with DIM and TIM.",
    "cfm": "For targeted attacks: the logit loss, with another image's features mixed in.",
    "strong-10": "The strongest combination that we found for 10 passes; any surrogate.",
    "strong-50": "Likewise for 50 passes.",
    "strong-200": "strong-50 with four copies a step.",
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
