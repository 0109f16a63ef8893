"""M-Attack, for encoders: random crops of the image imitate random crops of another.

Li et al., "A Frustratingly Simple Yet Highly Effective Attack Baseline: Over 90% Success Rate
Against the Strong Black-box Models of GPT-4.5/4o/o1".
"""

from spillover.attacks.recipe import Recipe, Schedule
from spillover.attacks.taps.embeddings import Imitate
from spillover.attacks.views.windows import Crop

m_attack = Recipe((Crop(), Imitate(cropped=True)), Schedule(steps=300, relative_step=1 / 16))
