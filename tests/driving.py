"""Running Spillover as a user does, and reading what it leaves."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import torch
from PIL import Image

import tiny

PLUGIN = tiny.__file__
KEY = ["surrogate", "attack", "eps", "seed", "defence", "target", "id"]


def start(*arguments, env=None, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "spillover", *map(str, arguments)],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process):
    output, errors = process.communicate(timeout=600)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def predictions(folder):
    table = pd.read_parquet(folder / "predictions.parquet")
    return table.astype(dict.fromkeys(KEY, str)).set_index(KEY).sort_index()


def saved_images(folder):
    files = sorted((folder / "images").rglob("*.png"))
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def write_times(folder):
    return {file: file.stat().st_mtime_ns for file in (folder / "images").rglob("*.png")}


def pixels_of(file):
    return np.asarray(Image.open(file))


def as_floats(pixels):
    return torch.tensor(np.asarray(pixels)).permute(0, 3, 1, 2) / 255


def cell(results, **where):
    table = results.table
    for column, value in where.items():
        table = table[table[column] == value]
    assert len(table) == 1
    return table.iloc[0]
