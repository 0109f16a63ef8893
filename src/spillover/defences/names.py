"""The defences by name."""

from spillover.support.registry import Registry

DEFENCES = Registry()
DEFENCES.add("none", "defences.base:NoDefence", "The target as it is; always scored.")
DEFENCES.add("randp", "defences.randp:RandP", "Random resizing and padding.")
DEFENCES.add("jpeg", "defences.jpeg:Jpeg", "A JPEG encode and decode.")
DEFENCES.add(
    "feature-distillation",
    "defences.feature_distillation:FeatureDistillation",
    "Quantised 8×8 DCT blocks.",
)
DEFENCES.add(
    "smoothing", "defences.smoothing:Smoothing", "A vote over noisy copies, which may abstain."
)
DEFENCES.add("nips-r3", "defences.nips_r3:NipsR3", "Four weighted views of the image.")
DEFENCES.add("median", "defences.filters:Median", "A median filter.")
DEFENCES.add("blur", "defences.filters:Blur", "A Gaussian blur.")
DEFENCES.add("bit-depth", "defences.filters:BitDepth", "Fewer bits for each channel.")
