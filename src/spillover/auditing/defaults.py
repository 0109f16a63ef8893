"""What an audit tries unless it is told otherwise."""

BUDGETS = ("4/255", "8/255", "16/255")
MITIGATIONS = ("jpeg", "median", "blur", "bit-depth", "randp:passes=3")
SURROGATE = "resnet18.a1_in1k"
TRANSFER_ATTACK, HAND_CRAFTED_ATTACK = "strong-10", "ripple"
