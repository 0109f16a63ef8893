"""The attacks by name. A recipe sets the loop; a part joins the recipe beside it, or MI-FGSM."""

from spillover.support.registry import Registry

ATTACKS = Registry()
ATTACKS.add("fgsm", "attacks.recipes:fgsm", "One step of ε along the gradient's sign.")
ATTACKS.add("bim", "attacks.recipes:bim", "Ten small steps.")
ATTACKS.add("pgd", "attacks.recipes:pgd", "Ten steps of ε/4 from a random start.")
ATTACKS.add("mi-fgsm", "attacks.recipes:mi_fgsm", "BIM with momentum.")
ATTACKS.add("ni-fgsm", "attacks.recipes:ni_fgsm", "MI-FGSM with Nesterov's look-ahead.")
ATTACKS.add("dim", "attacks.views.resizing:DIM", "Random resizing and padding of the input.")
ATTACKS.add("tim", "attacks.updates:TIM", "A Gaussian blur of the gradient.")
ATTACKS.add("level", "attacks.updates:Level", "Evens out the size of the gradient over the image.")
ATTACKS.add("sim", "attacks.views.scaling:SIM", "Five copies of falling contrast.")
ATTACKS.add(
    "admix", "attacks.views.scaling:Admix", "SIM with three images of other classes mixed in."
)
ATTACKS.add("vmi", "attacks.estimators:VMI", "Variance tuning: 21 gradients a step.")
ATTACKS.add("vni", "attacks.recipes:vni", "VMI around Nesterov's point.")
ATTACKS.add("emi", "attacks.estimators:EMI", "Eleven gradients a step, along the last direction.")
ATTACKS.add("pgn", "attacks.estimators:PGN", "Flat maxima: 20 pairs of gradients a step.")
ATTACKS.add("mef", "attacks.recipes:mef", "Flat maxima: 20 steps of 20 guided samples.")
ATTACKS.add("pi", "attacks.recipes:pi", "Long steps, whose excess goes to neighbouring pixels.")
ATTACKS.add("dem", "attacks.recipes:dem", "The mean logits of five strengths of DIM, with TIM.")
ATTACKS.add("ssm", "attacks.views.noise:SSM", "Twenty copies with a random spectrum.")
ATTACKS.add(
    "sia",
    "attacks.views.blocks:SIA",
    "Twenty copies, with a random operation on each of 3×3 blocks.",
)
ATTACKS.add("bsr", "attacks.views.blocks:BSR", "Twenty copies in shuffled, rotated strips.")
ATTACKS.add(
    "ops", "attacks.views.operators:OPS", "Two hundred noisy copies through chains of operators."
)
ATTACKS.add(
    "decowa", "attacks.views.warping:DeCoWA", "Twenty smooth warps, each tuned to keep the class."
)
ATTACKS.add("recolour", "attacks.views.colour:Recolour", "A random flip or change of colour.")
ATTACKS.add(
    "block-scale", "attacks.views.windows:BlockScale", "Six blocks, each scaled by its own factor."
)
ATTACKS.add("crop", "attacks.views.windows:Crop", "A random crop, enlarged to the image's size.")
ATTACKS.add("cells", "attacks.methods.everywhere:Cells", "The image, and four of its cells alone.")
ATTACKS.add("affine", "attacks.views.resizing:Affine", "Random shrinking, shifting and turning.")
ATTACKS.add("jitter", "attacks.views.noise:Jitter", "Random noise, channel gains and fading.")
ATTACKS.add(
    "damp", "attacks.views.noise:Damp", "Shows the surrogate only half of the perturbation."
)
ATTACKS.add(
    "sgm",
    "attacks.taps.residual:SGM",
    "Less gradient through residual branches (ResNets, DenseNets).",
)
ATTACKS.add(
    "soften", "attacks.taps.residual:Soften", "Weakens the late residual branches (ResNets)."
)
ATTACKS.add(
    "linbp", "attacks.taps.residual:LinBP", "A linear backward pass in late blocks (ResNets)."
)
ATTACKS.add(
    "bpa", "attacks.taps.residual:BPA", "Smooth derivatives of ReLU and max-pool (ResNets)."
)
ATTACKS.add(
    "pna", "attacks.recipes:pna", "No gradient through attention, on random patches (transformers)."
)
ATTACKS.add(
    "tgr", "attacks.taps.transformer:TGR", "Drops the tokens with extreme gradients (transformers)."
)
ATTACKS.add(
    "fpr", "attacks.taps.refinement:FPR", "Random attention, and momentum on tokens (transformers)."
)
ATTACKS.add("thin", "attacks.taps.thinning:Thin", "Weakens the MLPs of each block (transformers).")
ATTACKS.add(
    "ila", "attacks.recipes:ila", "Pushes middle features further the way that BIM moved them."
)
ATTACKS.add(
    "fia",
    "attacks.taps.intermediate:FIA",
    "Suppresses the features that matter under random masks.",
)
ATTACKS.add(
    "naa", "attacks.taps.intermediate:NAA", "Suppresses the features with the most attribution."
)
ATTACKS.add(
    "bfa", "attacks.taps.intermediate:BFA", "Suppresses the features that matter around the image."
)
ATTACKS.add("ilpd", "attacks.recipes:ilpd", "Shrinks the change to middle features: 100 steps.")
ATTACKS.add(
    "ce", "attacks.objectives:CrossEntropy", "The cross-entropy, named to set its temperature."
)
ATTACKS.add(
    "gap-ce", "attacks.methods.s4st:GapCrossEntropy", "The cross-entropy, scaled by the top gap."
)
ATTACKS.add("logit-loss", "attacks.objectives:LogitLoss", "The raw logit as the loss.")
ATTACKS.add(
    "logit",
    "attacks.recipes:logit",
    "For targeted attacks: 300 steps of the logit loss with DIM and TIM.",
)
ATTACKS.add(
    "cfm",
    "attacks.recipes:cfm",
    "For targeted attacks: the logit loss, with another image's features mixed in.",
)
ATTACKS.add("ftm", "attacks.recipes:ftm", "For targeted attacks: cfm, with learned features added.")
ATTACKS.add(
    "s4st", "attacks.methods.s4st:s4st", "For targeted attacks: 900 steps on rescaled blocks."
)
ATTACKS.add(
    "everywhere",
    "attacks.methods.everywhere:everywhere",
    "For targeted attacks: cfm on the image and on four of its cells.",
)
ATTACKS.add(
    "embedding",
    "attacks.taps.embeddings:Embedding",
    "Moves the embedding away from the clean one, or toward the class to reach.",
)
ATTACKS.add(
    "imitate", "attacks.taps.embeddings:Imitate", "Moves the embedding toward another image's."
)
ATTACKS.add(
    "m-attack", "attacks.methods.m_attack:m_attack", "For encoders: 300 steps of imitate on crops."
)
ATTACKS.add(
    "cwa", "attacks.methods.cwa:cwa", "For ensembles: an inner step on each member in turn."
)
ATTACKS.add(
    "strong-10",
    "attacks.strong:strong_10",
    "The strongest combination that we found for 10 passes; any surrogate.",
)
ATTACKS.add("strong-50", "attacks.strong:strong_50", "Likewise for 50 passes.")
ATTACKS.add("strong-200", "attacks.strong:strong_200", "Likewise for 200 passes.")
ATTACKS.add("ripple", "attacks.recipes:ripple", "For HOG targets: one step of fine grey ripples.")
ATTACKS.add(
    "apgd", "attacks.recipes:apgd", "Auto-PGD, for white-box attacks: 100 steps of a falling size."
)
ATTACKS.add("dlr", "attacks.rivals:DLR", "A loss that no scaling of the logits flattens: apgd+dlr.")
ATTACKS.add("margin", "attacks.rivals:Margin", "A wrong class's logit less the true one's.")
ATTACKS.add(
    "fab", "attacks.recipes:fab", "White-box: seeks the nearest point that fools the model."
)
ATTACKS.add("autoattack", "attacks.recipes:autoattack", "The standard white-box ensemble.")
ATTACKS.add("repeat", "attacks.views.noise:Repeat", "Averages the gradients of a random model.")
ATTACKS.add("ask", "attacks.cascades:Ask", "Tries again where the target's label stays right.")
ATTACKS.add(
    "square", "attacks.square:Square", "Random search on a model's scores, with no gradients."
)
ATTACKS.add(
    "through",
    "attacks.through:Through",
    "Joins an attack to make it go through each defence: apgd+through.",
)
ATTACKS.add(
    "ft",
    "attacks.feature_transformation:FeatureTransformation",
    "Feature transformation; as a prefix, it joins any of these: ft-dim.",
)

TARGETED = Registry()
"""What some of those names stand for in a targeted attack."""
TARGETED.add("strong-10", "attacks.strong:targeted_10")
TARGETED.add("strong-50", "attacks.strong:targeted_50")
TARGETED.add("strong-200", "attacks.strong:targeted_200")
