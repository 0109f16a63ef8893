"""Which attacks that know only a CNN beat noise on the HOG paper's 35 pipelines?

    python examples/hog_recipes.py cifar10 OUT [SURROGATE]

`ripple` was chosen on the first 300 test images, so this scores the next 700.
"""

import sys

import torch

import spillover as sp
from spillover.data.loading import load_images
from spillover.study.settings.files import load_study

VIEWS = (
    "damp+affine+jitter+ce+sgm+tim:flip=true,noise=0,gain=0.5,fade=0.7,temperature=4,gamma=0.35,"
    "optional=true,kernel=5,relative_step=1"
)
ATTACKS = ["fgsm", VIEWS, "fgsm+tim:kernel=7", "ft-mi-fgsm:strategy=IV,site=layer1,r=2"]

data, out, *named = sys.argv[1:]
torch.manual_seed(0)
# Its gradient is noise, so it shows what the shape of a step does by itself.
untrained = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 64 * 64, 10))
study = load_study(
    "hog-heldout",
    data=load_images(data).take(range(300, 1000)),
    train=data,
    surrogates={"cnn": named[0] if named else "resnet18.a1_in1k:size=64,epochs=1"},
    attacks=[*ATTACKS, "ripple"],
    eps="4/255",
    drop=["alexnet"],
)
extra = {"surrogates": {"untrained": untrained}, "attacks": ["ripple"], "allow_chance": True}
sp.run(study, out)
results = sp.run(study.model_copy(update=extra), out)

print(results.transfer_means[["surrogate", "attack", "success_rate", "n_correct"]].to_string())
leads = results.comparisons.query("against == 'noise' or against.str.startswith('shuffled')")
print(leads[["surrogate", "attack", "against", "difference", "low", "high"]].to_string())
