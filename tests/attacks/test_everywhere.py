import pytest
import torch

import spillover as sp
from attacks.tiny import assert_same, batch, cnn, derivative, watch
from spillover.attacks.methods.everywhere import CellCFM

MODEL = cnn()
IMAGES, LABELS = batch(2)
MEAN = torch.tensor([0.485, 0.456, 0.406], dtype=torch.float64).view(3, 1, 1)
PLAIN = "everywhere:steps=1,dim.p=0,kernel=1"


def cell_masks(seen):
    masks = (seen.views[0] != MEAN).any(1, keepdim=True)
    return masks.view(5, len(IMAGES), 1, 12, 12)


def test_the_logits_of_the_image_and_of_four_different_cells():
    seen = watch(MODEL, IMAGES, LABELS, f"{PLAIN},cfm.p=0", targeted=True)
    masks = cell_masks(seen)
    assert masks[0].all()
    counts = masks[1:].sum(0).view(2, 3, 4, 3, 4).sum((2, 4)).flatten(1).sort().values
    assert counts.tolist() == [[0] * 5 + [16] * 4] * 2

    def loss(x):
        return sum(MODEL(x.where(mask, MEAN))[range(2), LABELS] for mask in masks) / 5

    assert_same(seen.directions[0], derivative(loss, IMAGES))
    assert seen.state.passes == 5


def test_a_cell_is_mixed_with_the_same_cell_of_the_partner(monkeypatch):
    mixed = []

    def note(self, features, rows):
        mixed.append(rows.state.memory["cfm"][rows.site][self.partner_of(rows)])
        return features

    monkeypatch.setattr(CellCFM, "__call__", note)
    masks = cell_masks(watch(MODEL, IMAGES, LABELS, PLAIN))
    assert_same(mixed[-1], torch.cat([MODEL(IMAGES.flip(0).where(mask, MEAN)) for mask in masks]))


def test_more_cells_than_the_grid_has():
    with pytest.raises(sp.InputError, match="has 9 cells"):
        sp.craft(MODEL, IMAGES, LABELS, "everywhere:cells=10")
