"""Time `spillover.craft` against the fastest other library, on the same model and images.

    python benchmarks/craft.py IMAGES [headline|attacks|networks|sizes|share]...

IMAGES is anything that `--data` takes. Real images and trained weights matter, since they decide
how many activations are zero. Each table varies one thing. See peers.py for the other libraries.
"""

import copy
from functools import cache, partial

import torch
from peers import CASES, EPS, MI_FGSM, installed, peer_attack
from timing import header, print_tables, row, seconds

import spillover as sp
from spillover.attacks.catalogue import parse_attack
from spillover.attacks.names import ATTACKS
from spillover.data.loading import load_images
from spillover.models.classifier import to_images
from spillover.models.devices import choose_device, fast_at_bfloat16

DEVICE = choose_device()
# Counts and batches are for a CPU. A GPU gets this many times as much.
SCALE = 1 if DEVICE.type == "cpu" else 16
SMALL = "resnet18.a1_in1k"
NETWORKS = [
    SMALL,
    "vgg16.tv_in1k",
    "inception_v3.tv_in1k",
    "inception_resnet_v2.tf_in1k",
    "densenet121.tv_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "convnext_tiny.fb_in1k",
    "vit_small_patch16_224.augreg_in21k_ft_in1k",
    "swin_tiny_patch4_window7_224.ms_in1k",
]


def with_steps(spec, steps):
    return f"{spec}{',' if ':' in spec else ':'}steps={steps}"


class Race:
    """One model and one set of images."""

    def __init__(self, source, name, count):
        self.model = sp.load_model(name).to(DEVICE)
        data = load_images(source).head(count).resized(self.model.input_size)
        rows = torch.arange(count) % len(data)
        self.images = to_images(data.read()).contiguous()[rows]
        self.labels = torch.tensor(data.labels)[rows]
        self.best_batch = cache(self._best_batch)

    def ours(self, spec, **options):
        craft = partial(sp.craft, self.model, self.images, self.labels, spec, eps=EPS, **options)
        return seconds(craft)

    def peer(self, library, case, batch, steps, count=None):
        # Some attacks leave hooks in the model, and some would compute its weights' gradients.
        model = copy.deepcopy(self.model).requires_grad_(False)
        attack = peer_attack(library, case, model, self.images, steps)
        pairs = zip(self.images[:count].split(batch), self.labels[:count].split(batch), strict=True)
        return seconds(lambda: [attack(*pair).cpu() for pair in pairs])

    def _best_batch(self):
        """From a second step at each size. The libraries all call the model in the same way."""
        batches = [b for b in (len(self.images) // 2**halvings for halvings in range(4)) if b]
        step = partial(self.peer, installed(MI_FGSM)[0], MI_FGSM, steps=1)
        return min(batches, key=lambda b: [step(batch=b, count=b) for _ in range(2)][1] / b)

    def peers(self, case, steps, most=None):
        batch = max(self.best_batch() // case.stacked, 1)
        return {name: self.peer(name, case, batch, steps) for name in installed(case)[:most]}

    def print_row(self, label, case, steps, most=None):
        spec, peers = with_steps(case.spec, steps), self.peers(case, steps, most)
        first, ours = self.ours(with_steps(case.spec, 1)), self.ours(spec)
        fastest, passes = min(peers, key=peers.get), parse_attack(spec).cost * len(self.images)
        times = (f"{1e3 * time / passes:.3g}" for time in (peers[fastest], ours))
        row(
            label,
            fastest,
            self.best_batch(),
            *times,
            f"{peers[fastest] / ours:.2f}",
            f"{first:.1f}",
        )


COLUMNS = "Fastest peer", "Its batch", "Its ms a pass", "Ours", "Ratio", "A step to warm up, s"


def headline(source):
    race, steps = Race(source, "resnet50.a1_in1k", 16 * SCALE), 10
    header(f"ResNet-50, {len(race.images)} images, {steps} steps", "", "Seconds", "Ratio")
    times = race.peers(MI_FGSM, steps)
    peer = min(times.values())
    times["mi-fgsm, first call"] = race.ours("mi-fgsm")
    times |= {spec: race.ours(spec) for spec in ("mi-fgsm", "ft-mi-fgsm", "ft-mi-fgsm:m=9")}
    if fast_at_bfloat16(DEVICE):
        race.ours("fgsm", precision="float32")
        times["mi-fgsm, float32"] = race.ours("mi-fgsm", precision="float32")
    for name, time in times.items():
        row(name, f"{time:.1f}", f"{peer / time:.2f}")
    print(f"\nThe peers' batch was {race.best_batch()}.")


def attacks(source):
    race = Race(source, SMALL, 8 * SCALE)
    header(f"{SMALL}, {len(race.images)} images, 2 steps", "Attack", *COLUMNS)
    for case in filter(installed, CASES):
        race.print_row(case.spec, case, steps=2)


def networks(source):
    header(f"MI-FGSM, {8 * SCALE} images, 2 steps", "Network", *COLUMNS)
    for name in NETWORKS:
        Race(source, name, 8 * SCALE).print_row(name, MI_FGSM, steps=2, most=2)


def sizes(source):
    header(f"MI-FGSM on {SMALL}", "Pixels, images, steps", *COLUMNS)
    cases = (32, 1, 10), (224, 1, 10), (299, 1, 10), (32, 100, 10), (299, 16, 2), (32, 1000, 2)
    for side, count, steps in cases:
        race = Race(source, f"{SMALL}:size={side}", count)
        race.print_row(f"{side}, {count}, {steps}", MI_FGSM, steps, most=2)


def share(source):
    """The time outside the network is that of the same attack on a network that does no work."""
    race = Race(source, SMALL, 8 * SCALE)
    idle = copy.copy(race)
    layers = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 1000)
    idle.model = copy.deepcopy(race.model)
    idle.model.backbone = torch.nn.Sequential(*layers).to(DEVICE)
    header(f"The share of the time that is inside {SMALL}", "Attack", "Share")
    for name in ATTACKS:
        recipe = parse_attack(name)
        if recipe.query or recipe.through or (recipe.taps and "strong" not in name):
            continue
        few = [f"{p.sample_setting}=2" for p in recipe.parts if p.sample_setting]
        spec = ",".join([f"{name}:steps=2", *few])
        for each in idle, race:
            each.ours(spec.replace("steps=2", "steps=1"))
        row(name, f"{1 - idle.ours(spec) / race.ours(spec):.0%}")


if __name__ == "__main__":
    print(f"{DEVICE}, {torch.get_num_threads()} threads, bfloat16: {fast_at_bfloat16(DEVICE)}")
    print_tables(__doc__, headline, attacks, networks, sizes, share)
