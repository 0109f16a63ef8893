"""Time a study with each kind of model, attack and threat, beside a plain one. Linux only.

    python benchmarks/features.py MODEL IMAGES [FEATURE]...

MODEL is a folder from `spillover train`, best of a small network, so that overheads show. IMAGES is
anything that `--data` takes, with its classes and at least 500 images. Needs the `dev` extra.
"""

import argparse
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import torch
from commands import command
from PIL import Image
from timing import header, row

import spillover as sp
from spillover.data.loading import load_images
from spillover.models.classifier import to_images

FEW, MANY = 10, 500
OWN_CODE = """
import spillover as sp

model = sp.load_model({model!r})
encoder = sp.load_model({model!r})

def measure(clean, attacked):
    return (clean - attacked).abs().flatten(1).mean(1)
"""


class Constant(BaseHTTPRequestHandler):
    """A service that does no work."""

    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply := json.dumps({"label": 0}).encode())))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


def studies(model, source, folder):
    """What each feature changes in the plain study."""
    data = load_images(source).head(MANY)
    pixels = data.read()
    for name, label, image in zip(data.ids, data.labels, pixels, strict=True):
        (class_folder := folder / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(class_folder / f"{Path(name).name}.png")
    np.savez(folder / "other.npz", x=pixels[:, :, ::-1], y=data.labels)
    network, example = sp.load_model(model), (to_images(pixels[:8]).contiguous(),)
    free = ({0: torch.export.Dim.AUTO},)
    torch.onnx.export(network, example, folder / "model.onnx", dynamic_shapes=free, verbose=False)
    torch.export.save(torch.export.export(network, example), folder / "model.pt2")
    (own := folder / "own.py").write_text(OWN_CODE.format(model=model))
    server = ThreadingHTTPServer(("127.0.0.1", 0), Constant)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/predict:rate=100000"
    return {
        "plain": {},
        "onnx": {"surrogates": [str(folder / "model.onnx")]},
        "pt2": {"surrogates": [str(folder / "model.pt2")], "trust_pickle": True},
        "outside": {"attacks": ["torchattacks:MIFGSM:steps=5"]},
        "measure": {"measures": [f"{own}:measure"]},
        "patch": {"patch": [0.05]},
        "universal": {"universal": True, "train": str(folder / "other.npz")},
        "embed": {"targets": [f"embed:{own}:encoder"]},
        "service": {"targets": [url], "allow_chance": True},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=lambda path: str(Path(path).absolute()))
    parser.add_argument("images")
    parser.add_argument("features", nargs="*")
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        folder, model = Path(name), arguments.model
        features = studies(model, arguments.images, folder)
        plain = {"data": str(folder / "images"), "surrogates": [model]}
        plain |= {"attacks": ["mi-fgsm:steps=5"], "targets": [f"{folder / 'own.py'}:model"]}
        # The first study of a process pays for imports and for loading the kernels.
        sp.run(sp.Study(**plain, limit=FEW), folder / "first", quiet=True)
        columns = f"`sp.run`, {FEW} images", f"{MANY} images", f"`run`, {MANY} images"
        header("Processor seconds, each timed once", "Study", *columns)
        for feature in arguments.features or features:
            settings, times = plain | features[feature], []
            for count in FEW, MANY:
                start = process_time()
                sp.run(sp.Study(**settings, limit=count), folder / f"{feature}-{count}", quiet=True)
                times.append(process_time() - start)
            trust = ["--trust-pickle"] * settings.pop("trust_pickle", False)
            lines = (f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
            (file := folder / "study.toml").write_text("".join(lines))
            times.append(command("run", file, *trust, "--out", folder / feature).processor_seconds)
            row(feature, *(f"{time:.1f}" for time in times))


if __name__ == "__main__":
    main()
