"""A new kind of model, a new section and a new threat each take one definition and one line."""

from dataclasses import dataclass

import numpy as np
import pytest

import spillover as sp
import tiny
from driving import cell, pixels_of
from spillover.models.black_box import BlackBox
from spillover.report.document import Section
from spillover.report.export import export
from spillover.sources import catalogue
from spillover.sources.box import BoxModel
from spillover.sources.interface import Source
from spillover.support.registry import SECTIONS
from spillover.threats.base import Threat
from spillover.threats.catalogue import THREATS


@dataclass(frozen=True)
class Biased(Source):
    """`biased:N` matches the tiny world's patterns, and leans toward class N."""

    favourite: int

    @classmethod
    def parse(cls, spec, *, trust_pickle):
        return cls(int(spec[7:])) if spec.startswith("biased:") else None

    def scores(self, pixels):
        return tiny.scores(pixels) + np.eye(3)[self.favourite] / 10

    def _open(self):
        return BoxModel(BlackBox(self.scores))


def test_a_new_kind_of_model_is_scored_queried_and_verified(run, monkeypatch):
    monkeypatch.setattr(catalogue, "KINDS", [Biased, *catalogue.KINDS])

    results = run(surrogates=["biased:1"], attacks=["square:queries=200"], eps=["16/255"])
    assert cell(results, attack="square:queries=200", target="biased:1").success_rate > 0.5
    pixels, labels = tiny.make_images(6)
    verified = sp.verify((pixels, labels), pixels, "1/255", targets="biased:2", quiet=True)
    assert list(verified.scores.accuracy) == [1, 1, 1]


def image_count(run):
    return Section("Counted", facts=[("Images", f"{run.images} in all")])


def test_a_new_section_is_in_the_report(run, request):
    SECTIONS.add("count", image_count)

    request.addfinalizer(lambda: SECTIONS.remove("count"))
    assert "## Counted\n\n- Images: 12 in all" in export(run(), "markdown").text


class L4(Threat):
    label = "L4"

    @staticmethod
    def size(change):
        return float(np.linalg.norm(change.ravel().astype(float), 4))

    def steepest(self, direction):
        step = direction.sign() * direction.abs() ** (1 / 3)
        return step / self._length(step)

    def per_pixel(self, length, images):
        return length / images[0].numel() ** (1 / 4)

    def random_change(self, images, draws):
        return self.steepest(draws.normal(*images.shape[1:])) * self.eps

    def _confine(self, change):
        return change * (self.eps / self._length(change)).clamp_max(1)

    def _round(self, levels):
        return levels.trunc()

    def _length(self, change):
        return change.norm(4, dim=(1, 2, 3), keepdim=True).clamp_min(1e-12)


def test_a_new_threat_is_crafted_reported_and_verified(run, photos, request):
    THREATS.add("l4", L4)

    request.addfinalizer(lambda: THREATS.remove("l4"))
    results = run(norm="l4", eps=[0.3], attacks=["bim"])
    assert cell(results, attack="bim", target="first").success_rate > 0.5
    assert "L4 distance up to ε = 0.3," in export(results, "markdown").text

    crafted = next((results.folder.path / "images").glob("*/*/eps-0.3/seed-0"))
    change = pixels_of(crafted / "ant/000.png").astype(float) - pixels_of(photos / "ant/000.png")
    assert np.linalg.norm(change.ravel() / 255, 4) == pytest.approx(0.29, abs=0.01)
    assert sp.verify(photos, crafted, 0.3, norm="l4", quiet=True).passed
    assert "L4 is 0.2" in str(sp.verify(photos, crafted, 0.25, norm="l4", quiet=True))
