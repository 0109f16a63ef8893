"""The Open Inference Protocol, against a real MLServer on this machine."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack

import numpy as np
import pytest

import tiny
from driving import cell

RUNTIME = """
import numpy as np
from mlserver import MLModel
from mlserver.codecs import decode_args

class Matcher(MLModel):
    @decode_args
    async def predict(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels.reshape(len(pixels), -1) - 128) @ np.load("patterns.npy").T
"""


@pytest.fixture
def url(tmp_path):
    if not (program := os.environ.get("SPILLOVER_TEST_MLSERVER")):
        pytest.skip("SPILLOVER_TEST_MLSERVER is not set")
    with ExitStack() as held:
        free = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        ports = [each.getsockname()[1] for each in free]
    settings = dict(zip(("http_port", "grpc_port", "metrics_port"), ports, strict=True))
    settings |= {"host": "127.0.0.1", "parallel_workers": 0}
    inputs = [{"name": "pixels", "datatype": "FP32", "shape": [-1, 16, 16, 3]}]
    model = {"name": "matcher", "implementation": "runtime.Matcher", "inputs": inputs}
    (folder := tmp_path / "server").mkdir()
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "model-settings.json").write_text(json.dumps(model))
    (folder / "runtime.py").write_text(RUNTIME)
    np.save(folder / "patterns.npy", tiny.PATTERNS.reshape(3, -1))
    with (log := folder / "log").open("w") as output:
        server = subprocess.Popen([program, "start", "."], cwd=folder, stdout=output, stderr=output)
    try:
        while server.poll() is None and "Loaded model" not in log.read_text():
            time.sleep(0.1)
        yield f"http://127.0.0.1:{ports[0]}/v2/models/matcher"
    finally:
        server.kill()
        server.wait()


def test_a_served_model_scores_as_the_local_one_does(run, url):
    results = run(targets={"served": f"{url}:scale=255,rate=1000", "local": tiny.scores})
    served, local = (
        results.predictions.query(f"target == '{name}'").prediction for name in ("served", "local")
    )
    assert served.tolist() == local.tolist()
    assert cell(results, attack="clean", target="served").clean_accuracy == 1
