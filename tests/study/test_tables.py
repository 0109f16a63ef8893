import pandas as pd
import pyarrow.parquet as pq
import pytest

import spillover as sp


def test_a_small_study_is_one_row_group(run):
    folder = run(attacks=["fgsm", "bim"]).folder
    for file in folder.predictions_file, folder.distances_file:
        assert pq.ParquetFile(file).num_row_groups == 1


@pytest.mark.parametrize("rows", [1, 30])
def test_results_do_not_depend_on_the_size_of_row_groups_or_batches(run, monkeypatch, rows):
    whole = run(attacks=["fgsm", "bim"])
    expected = whole.predictions, whole.image_distances, whole.table
    monkeypatch.setattr("spillover.study.store.tables._GROUP_ROWS", rows)
    monkeypatch.setattr("spillover.analysis.outcomes._BATCH_ROWS", 17)
    run(attacks=["fgsm", "bim"])
    parts = sp.Results.open(whole.folder.path)
    assert pq.ParquetFile(parts.folder.predictions_file).num_row_groups > 2
    found = parts.predictions, parts.image_distances, parts.table
    for pair in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(*pair)
