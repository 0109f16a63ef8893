"""The global random generators, for a caller with one thread and with several."""

import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import spillover as sp
import tiny
from driving import as_floats, predictions
from spillover.support import randomness
from spillover.support.process import sharing as process
from spillover.support.randomness import private_global_state

PIXELS, LABELS = tiny.make_images(6)
IMAGES = as_floats(PIXELS)


def draw():
    return torch.rand(1).item(), np.random.rand(), random.random()


def seed_all(seed):
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


@contextmanager
def drawing_elsewhere():
    """Another thread draws meanwhile, and must get just what its seed gives."""
    drawn, stop = [], threading.Event()

    def keep_drawing():
        while not stop.wait(0.001):
            drawn.append(draw())

    seed_all(7)
    thread = threading.Thread(target=keep_drawing)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    drawn.append(draw())
    seed_all(7)
    assert drawn == [draw() for _ in drawn]


@pytest.fixture
def alone(monkeypatch):
    """Earlier tests may have left threads behind."""

    @contextmanager
    def pretending():
        with monkeypatch.context() as patch:
            patch.setattr(randomness, "is_alone", lambda: True)
            yield

    return pretending


class Noisy(tiny.Matcher):
    def forward(self, images):
        return super().forward(F.dropout(images, 0.1) + 0.02 * torch.randn_like(images))


class NoisyThroughNumpy(tiny.Matcher):
    def forward(self, images):
        gains = np.random.normal(random.random(), 1, images.shape)
        return super().forward(images * torch.tensor(gains).float())


def reseeding():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(11)
        inside = torch.rand(3)
    return torch.cat([inside, torch.rand(3)])


@pytest.mark.parametrize(
    "work",
    [
        lambda: torch.rand(40),
        lambda: torch.randn(40, dtype=torch.float64),
        lambda: torch.rand(40, out=torch.empty(40)),
        lambda: torch.randperm(40),
        lambda: torch.randint(3, 90, (40,)),
        lambda: torch.randint_like(IMAGES, 9),
        lambda: torch.rand_like(IMAGES),
        lambda: torch.bernoulli(IMAGES),
        lambda: torch.poisson(IMAGES),
        lambda: torch.normal(IMAGES, 2.0),
        lambda: torch.multinomial(torch.ones(40), 9),
        lambda: torch.distributions.Beta(2.0, 3.0).sample([40]),
        lambda: F.dropout(IMAGES, 0.3),
        lambda: torch.native_dropout(IMAGES, 0.3, True)[0],
        lambda: F.rrelu(-IMAGES, training=True),
        lambda: F.scaled_dot_product_attention(IMAGES, IMAGES, IMAGES, dropout_p=0.5),
        lambda: nn.init.trunc_normal_(nn.Linear(9, 9).weight),
        lambda: nn.Linear(9, 9, device="meta").weight.new_ones(1, device="cpu") * torch.rand(9),
        lambda: torch.rand(9, generator=torch.Generator().manual_seed(1)),
        lambda: torch.poisson(IMAGES, torch.Generator().manual_seed(1)),
        reseeding,
    ],
)
def test_beside_other_threads_torch_gives_what_its_global_generator_would(work):
    torch.manual_seed(5)
    expected = work(), work()
    with drawing_elsewhere(), private_global_state(5):
        first = work()
        with private_global_state(6):
            work()
        found = first, work()
    assert all(map(torch.equal, found, expected))
    assert torch.random.default_generator is torch.default_generator


@pytest.mark.parametrize("model", [tiny.first, Noisy(1)])
@pytest.mark.parametrize("attack", ["pgd+dim:steps=3", "square:queries=5"])
def test_overlapping_crafts_spare_other_threads_and_give_what_they_give_alone(model, attack, alone):
    def craft(seed):
        return sp.craft(model, IMAGES, LABELS, attack, seed=seed)

    with drawing_elsewhere(), ThreadPoolExecutor(3) as pool:
        found = list(pool.map(craft, range(3)))
    with alone():
        assert all(map(torch.equal, found, map(craft, range(3))))


def test_studies_spare_other_threads_and_give_what_they_give_alone(run, tmp_path, alone):
    noisy = Noisy(1)
    settings = {"surrogates": {"noisy": noisy}, "targets": {"other": Noisy(2)}}
    with drawing_elsewhere():
        run("beside", **settings)
        sp.verify((PIXELS, LABELS), PIXELS, "1/255", targets=noisy, quiet=True)
    with alone():
        run("alone", **settings)
    assert predictions(tmp_path / "beside").equals(predictions(tmp_path / "alone"))


@pytest.mark.parametrize("seeding", ["", "torch.manual_seed(3)"])
def test_a_plugin_gets_the_same_weights_beside_other_threads(seeding, tmp_path, alone):
    (tmp_path / "own.py").write_text(f"import torch\n{seeding}\nmodel = torch.nn.Linear(9, 9)")
    with drawing_elsewhere():
        found = sp.load_model(f"{tmp_path}/own.py:model")
    with alone():
        assert torch.equal(found.weight, sp.load_model(f"{tmp_path}/own.py:model").weight)


def test_alone_every_generator_is_seeded_and_restored(alone):
    model, threads = NoisyThroughNumpy(1), torch.get_num_threads()
    seed_all(7)
    torch.set_num_threads(2)
    try:
        with alone():
            first, second, other = (sp.craft(model, IMAGES, LABELS, seed=s) for s in (0, 0, 1))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(first, second)
    assert not torch.equal(first, other)
    found = draw()
    seed_all(7)
    assert found == draw()


@pytest.mark.parametrize(("module", "counts"), [("tqdm._monitor", False), ("__main__", True)])
def test_only_threads_that_may_run_the_callers_code_count(module, counts, monkeypatch):
    started, stop = threading.Event(), threading.Event()
    names = {"__name__": module, "started": started, "stop": stop}
    thread = threading.Thread(target=eval("lambda: (started.set(), stop.wait())", names))
    thread.start()
    started.wait()
    stacks = process.sys._current_frames()
    both = {ident: stacks[ident] for ident in (thread.ident, threading.get_ident())}
    with monkeypatch.context() as patch:
        patch.setattr(process.sys, "_current_frames", both.copy)
        found = process.is_alone()
    stop.set()
    thread.join()
    assert found != counts


def test_the_first_calls_in_a_process_spare_the_generators(tmp_path):
    script = """if True:
        import pickle, random, numpy, torch, tiny, spillover as sp
        def states():
            own = torch.get_rng_state().numpy()
            return pickle.dumps((random.getstate(), numpy.random.get_state(), own))
        before = states()
        study = sp.Study(data=tiny.make_images(6), surrogates=[tiny.first], attacks=["fgsm"])
        sp.run(study, "run", quiet=True)
        assert states() == before
    """
    paths = os.pathsep.join(sys.path)
    command, environment = [sys.executable, "-c", script], os.environ | {"PYTHONPATH": paths}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
