"""Time `spillover.craft` against the fastest other library, on the same model and images.

    python benchmarks/craft.py IMAGES [headline|attacks|networks|families|sizes|share|outside]...

IMAGES is anything that `--data` takes. On a CPU, real images and trained weights matter, since they
decide how many activations are zero. A GPU gets random weights, and so needs no download. Each
table varies one thing. See peers.py for the other libraries.
"""

import copy
from functools import cache, partial

import torch
from peers import CASES, MI_FGSM, SMALL, VIT, installed, peer_attack
from timing import header, print_tables, row, seconds
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import spillover as sp
from spillover.attacks.catalogue import parse_attack
from spillover.attacks.names import ATTACKS
from spillover.data.loading import load_images
from spillover.models.classifier import to_images
from spillover.models.hubs.architectures import Architecture
from spillover.models.runtime.devices import choose_device, fast_at_bfloat16

DEVICE = choose_device()
ON_CPU = DEVICE.type == "cpu"
# Counts and batches are for a CPU. A GPU gets SCALE times as much.
SCALE, STEPS = (1, 2) if ON_CPU else (16, 10)
ROUNDS = 3
LARGE = "resnet50.a1_in1k"
NETWORKS = [
    SMALL,
    "vgg16.tv_in1k",
    "inception_v3.tv_in1k",
    "inception_resnet_v2.tf_in1k",
    "densenet121.tv_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "convnext_tiny.fb_in1k",
    VIT,
    "swin_tiny_patch4_window7_224.ms_in1k",
]
FAMILIES = [
    "resnext50_32x4d",
    "seresnet50",
    "regnety_016",
    "efficientnet_b0",
    "rexnet_100",
    "ghostnet_100",
    "xception41",
    "dla34",
    "repvgg_a1",
    "mobilevit_xs",
    "poolformer_s12",
    "mixer_s16_224",
    "pit_ti_224",
    "deit_tiny_patch16_224",
]


def with_steps(spec, steps):
    setting = "queries" if spec == "square" else "steps"
    return f"{spec}{',' if ':' in spec else ':'}{setting}={steps}"


def timed(work):
    """Up to the moment when the device has finished."""
    wait = torch.cpu.synchronize if ON_CPU else torch.accelerator.synchronize
    return seconds(lambda: (work(), wait()))


def in_turns(timers):
    """Each one's best time. They take turns, since a shared machine has slow minutes."""
    times = [[timer() for timer in timers.values()] for _ in range(ROUNDS)]
    return dict(zip(timers, map(min, zip(*times, strict=True)), strict=True))


def untrained(name):
    """With random weights, and features of the sizes that training would give them."""
    name, _, side = name.partition(":size=")
    torch.manual_seed(0)
    model = Architecture(name, False, size=(int(side),) * 2 if side else None).build()
    for path, weight in model.named_parameters():
        # Residual branches start at zero, and zeros run faster than real values.
        if path.endswith("weight") and not weight.any():
            torch.nn.init.normal_(weight, std=0.1)
    noise = torch.rand(4, 3, *model.input_size, device=DEVICE)
    torch.optim.swa_utils.update_bn([noise], model.to(DEVICE))
    return model.requires_grad_(False)


class Race:
    """One model and one set of images, on the device, with the model's own answers as labels."""

    def __init__(self, source, name, count, load=sp.load_model if ON_CPU else untrained):
        self.model = load(name)
        data = load_images(source).head(count).resized(self.model.input_size)
        images = to_images(data.read()).contiguous().to(DEVICE)
        with torch.no_grad():
            labels = self.model(images).argmax(1)
        rows = torch.arange(count) % len(data)
        self.images, self.labels = images[rows], labels[rows]
        self.best_batch = cache(self._best_batch)

    def ours(self, spec, **options):
        return partial(
            timed, partial(sp.craft, self.model, self.images, self.labels, spec, **options)
        )

    def peer(self, library, case, batch, steps, count=None):
        # Some attacks leave hooks in the model, and some would compute its weights' gradients.
        model = copy.deepcopy(self.model).requires_grad_(False)
        attack = peer_attack(library, case, model, self.images, steps)
        batches = self.images[:count].split(batch), self.labels[:count].split(batch)
        return timed(lambda: list(map(attack, *batches)))

    def _best_batch(self):
        """From one step at each size. The libraries all call the model in the same way."""
        largest = min(len(self.images), 512) if ON_CPU else len(self.images)
        batches = [b for b in (largest // 2**halvings for halvings in range(4)) if b]
        step = partial(self.peer, installed(MI_FGSM)[0], MI_FGSM, steps=1)
        times = in_turns({batch: partial(step, batch=batch, count=batch) for batch in batches})
        return min(batches, key=lambda batch: times[batch] / batch)

    def peers(self, case, steps, most=None):
        batch = max(self.best_batch() // case.stacked, 1)
        return {
            name: partial(self.peer, name, case, batch, steps) for name in installed(case)[:most]
        }

    def print_row(self, label, case, steps, most=None):
        spec, peers = with_steps(case.spec, steps), self.peers(case, steps, most)
        first = self.ours(with_steps(case.spec, 1))()
        best = in_turns(peers | {"ours": self.ours(spec, eps=case.eps)})
        fastest = min(peers, key=best.get)
        peer, ours = best[fastest], best["ours"]
        passes = (parse_attack(spec).cost or steps) * len(self.images)
        times = (f"{1e3 * time / passes:.3g}" for time in (peer, ours))
        ratio = f"{peer / ours:.2f}"
        row(label, fastest, self.best_batch(), *times, ratio, f"{first:.1f}")


COLUMNS = "Fastest peer", "Its batch", "Its ms a pass", "Ours", "Ratio", "A step to warm up, s"


def headline(source):
    race, steps = Race(source, LARGE, 16 * SCALE), 10
    header(f"ResNet-50, {len(race.images)} images, {steps} steps", "", "Seconds", "Ratio")
    peers, first = race.peers(MI_FGSM, steps), race.ours("mi-fgsm")()
    ours = {spec: race.ours(spec) for spec in ("mi-fgsm", "ft-mi-fgsm", "ft-mi-fgsm:m=9")}
    if fast_at_bfloat16(DEVICE):
        ours["mi-fgsm, float32"] = race.ours("mi-fgsm", precision="float32")
    times = in_turns(peers | ours) | {"mi-fgsm, first call, timed once": first}
    peer = min(map(times.get, peers))
    for name, time in times.items():
        row(name, f"{time:.3g}", f"{peer / time:.2f}")
    print(f"\nThe peers' batch was {race.best_batch()}.")


def attacks(source):
    race = cache(partial(Race, source, count=8 * SCALE))
    header(f"ResNet-18 or ViT-S, {8 * SCALE} images, {STEPS} steps", "Attack", *COLUMNS)
    for case in filter(installed, CASES):
        race(case.network).print_row(case.spec, case, 20 if case.spec == "square" else STEPS)


def networks(source):
    header(f"MI-FGSM, {8 * SCALE} images, {STEPS} steps", "Network", *COLUMNS)
    for name in NETWORKS:
        Race(source, name, 8 * SCALE).print_row(name, MI_FGSM, STEPS)


def product_rate():
    """The operations a second of a large matrix product, in the type that we craft in."""
    dtype = torch.bfloat16 if fast_at_bfloat16(DEVICE) else torch.float32
    matrix = torch.randn(2048, 2048, device=DEVICE, dtype=dtype)
    return 2 * len(matrix) ** 3 / min(timed(lambda: matrix @ matrix) for _ in range(5))


def families(source):
    """The limit is the time that a pass's products would take at the run's best rate."""
    columns = "The fastest peer's ms a pass", "Ours", "The limit", "Ratio", "Share of the limit"
    header(f"MI-FGSM, random weights, {4 * SCALE} images, 5 steps", "Network", *columns)
    found, rate = {}, 0
    for name in FAMILIES:
        race = Race(source, name, 4 * SCALE, untrained)
        with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
            race.model(race.images[:1])
        rate = max(rate, product_rate())
        ours = race.ours("mi-fgsm:steps=5")
        ours()
        best = in_turns(race.peers(MI_FGSM, 5, most=1) | {"ours": ours})
        own = best.pop("ours") / 5 / len(race.images)
        peer = min(best.values()) / 5 / len(race.images)
        # The input's gradient takes as many products again.
        found[name] = peer, own, 2 * counter.get_total_flops()
    for name, (peer, own, operations) in found.items():
        limit = operations / rate
        times = (f"{1e3 * time:.3g}" for time in (peer, own, limit))
        row(name, *times, f"{peer / own:.2f}", f"{limit / own:.0%}")


def sizes(source):
    header(f"MI-FGSM on {SMALL}", "Pixels, images, steps", *COLUMNS)
    cases = (32, 1, 10), (224, 1, 10), (299, 1, 10), (32, 100, 10), (299, 16, STEPS)
    cases += ((32, 10_000, 2),) if ON_CPU else ((32, 10_000, 10), (224, 1000, 10))
    for side, count, steps in cases:
        race = Race(source, f"{SMALL}:size={side}", count)
        race.print_row(f"{side}, {count}, {steps}", MI_FGSM, steps, most=2)


def outside(source):
    """Other libraries' own code, on their model and on the module that Spillover hands them."""
    header(f"ResNet-50, {8 * SCALE} images, 5 steps", "Attack", "Its model, s", "Ours", "Ratio")
    race = Race(source, LARGE, 8 * SCALE)
    for case in (case for case in CASES if case.spec in ("mi-fgsm", "dim", "tim")):
        for library in (name for name in installed(case) if name.startswith("torchattack")):
            spec = f"{library}:{case.classes[library]}:steps=5"
            race.ours(spec)()
            times = in_turns({"own": race.peers(case, 5)[library], "ours": race.ours(spec)})
            row(
                spec,
                *(f"{time:.3g}" for time in times.values()),
                f"{times['own'] / times['ours']:.2f}",
            )


def share(source):
    """The time outside a network is that of the same attack on a network that does no work."""
    races = {name: Race(source, name, 8 * SCALE) for name in (SMALL, LARGE)}
    idle = copy.copy(races[SMALL])
    layers = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 1000)
    idle.model = copy.deepcopy(idle.model)
    idle.model.backbone = torch.nn.Sequential(*layers).to(DEVICE)
    header("The share of the time that is inside the network", "Attack", *races)
    for name in ATTACKS:
        recipe = parse_attack(name)
        if recipe.query or recipe.through or (recipe.taps and "strong" not in name):
            continue
        few = [f"{p.sample_setting}=2" for p in recipe.parts if p.sample_setting]
        spec = ",".join([f"{name}:steps={STEPS}", *few])
        times = in_turns({key: race.ours(spec) for key, race in {"idle": idle, **races}.items()})
        row(name, *(f"{1 - times['idle'] / times[network]:.0%}" for network in races))


if __name__ == "__main__":
    print(f"{DEVICE}, {torch.get_num_threads()} threads, bfloat16: {fast_at_bfloat16(DEVICE)}")
    print_tables(__doc__, headline, attacks, networks, families, sizes, share, outside)
