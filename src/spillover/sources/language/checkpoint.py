"""A checkpoint of the transformers library that replies to an image and some text."""

from collections.abc import Callable
from copy import deepcopy
from hashlib import file_digest
from pathlib import Path
from typing import Any, NamedTuple

import torch
import xxhash
from PIL import Image

from spillover.models.encoders.families import families_in
from spillover.models.hubs.hugging_face import SAFELY, Checkpoint, quietly
from spillover.sources.endpoints.protocols import Pixels
from spillover.support.errors import InputError
from spillover.support.storage import key_of

Speak = Callable[[Pixels, str], str]

_PARTS = {".safetensors", ".bin", ".json", ".jinja", ".txt", ".model"}


class Card(NamedTuple):
    """What can be known without loading the weights."""

    version: str
    families: frozenset[str]


class LanguageCheckpoint(Checkpoint):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        if type(self._config) not in self._library.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise InputError(
                f"{name} holds a {self._config.model_type} model, which cannot answer a question "
                "about an image. Name a vision-language model, such as "
                "vlm:HuggingFaceTB/SmolVLM-256M-Instruct."
            )
        with quietly(self._library.logging):
            self._processor = self._library.AutoProcessor.from_pretrained(name, **SAFELY)
        if not getattr(self._processor, "chat_template", None):
            raise InputError(
                f"{name} has no chat template, so it cannot be asked a question. Name a checkpoint "
                "that was tuned to follow instructions, and saved with its processor."
            )

    def card(self) -> Card:
        models = self._library.AutoModelForImageTextToText
        with torch.device("meta"), quietly(self._library.logging):
            outline = models.from_config(deepcopy(self._config), **SAFELY)
        return Card(key_of(self._version(), self._library.__version__), families_in(outline))

    def _version(self) -> Any:
        if not (folder := Path(self._name)).is_dir():
            # The Hub's cache names a folder after its commit.
            return Path(self._library.utils.cached_file(self._name, "config.json")).parent.name
        return {file.name: _hash_of(file) for file in folder.iterdir() if file.suffix in _PARTS}

    def speaker(self, device: torch.device, max_tokens: int, *, split: bool) -> Speak:
        """Greedy, and one image at a time, so that no reply depends on a draw or on its batch."""
        # Most CPUs are slow at half precision, and few GPUs could hold such a model in float32.
        dtype = torch.float32 if device.type == "cpu" else "auto"
        with quietly(self._library.logging):
            model, report = self._library.AutoModelForImageTextToText.from_pretrained(
                self._name, dtype=dtype, output_loading_info=True, **SAFELY
            )
        if missing := set(report["missing_keys"]) & dict(model.named_parameters()).keys():
            raise InputError(
                f"{self._name} lacks some of its weights, such as {min(missing)}, so its replies "
                "would mean nothing. Name a whole checkpoint."
            )
        model, processor = model.to(device).eval(), self._processor
        if hasattr(processor.image_processor, "do_image_splitting"):
            processor.image_processor.do_image_splitting = split

        @torch.no_grad()
        def speak(pixels: Pixels, question: str) -> str:
            image = {"type": "image", "image": Image.fromarray(pixels)}
            chat = [{"role": "user", "content": [image, {"type": "text", "text": question}]}]
            with quietly(self._library.logging):
                inputs = processor.apply_chat_template(
                    chat,
                    add_generation_prompt=True,
                    tokenize=True,
                    return_dict=True,
                    return_tensors="pt",
                ).to(device, model.dtype)
                (tokens,) = model.generate(**inputs, do_sample=False, max_new_tokens=max_tokens)
            start = 0 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
            return str(processor.decode(tokens[start:], skip_special_tokens=True))

        return speak


def _hash_of(file: Path) -> str:
    with file.open("rb") as content:
        return file_digest(content, xxhash.xxh3_128).hexdigest()
