"""The encoders of the transformers library, for images and for prompts."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from spillover.data.classes import Classes
from spillover.models.hubs.architectures import processed
from spillover.models.hubs.hugging_face import Checkpoint
from spillover.models.network import Network
from spillover.support.errors import InputError

_PROMPTS_AT_ONCE = 16
# SigLIP reads its last token, so it needs the padding that it was trained with.
_SIGLIP_TOKENS = 64
_TEXT_PARTS = ("text_model", "text_projection")


class EncoderCheckpoint(Checkpoint):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        saved_as = "".join(self._config.architectures or [])
        models = self._library.AutoModel
        self._classifies = saved_as.endswith("ForImageClassification") and not self._wraps_timm
        if self._classifies:
            models = self._library.AutoModelForImageClassification
        elif saved_as == "CLIPVisionModelWithProjection":
            models = self._library.CLIPVisionModelWithProjection
        self.model, missing = self._loaded(models)
        if any(key.startswith("pooler.") for key in missing):
            self.model.pooler = None
        if lacking := sorted(k for k in missing if not k.startswith("pooler.")):
            raise InputError(
                f"{name} lacks some of its weights, such as {lacking[0]}, so its embeddings would "
                "mean nothing. Name a whole checkpoint."
            )
        if self._config.model_type == "vit_mae":
            # It would hide three quarters of each image at random.
            self.model.config.mask_ratio = 0.0

    def image_encoder(self) -> Network:
        """It takes the model over, and frees the part that reads text."""
        for part in _TEXT_PARTS:
            if hasattr(self.model, part):
                delattr(self.model, part)
        features = _ImageFeatures(self.model, self._classifies)
        return processed(features, self.processor(), Classes(0)).eval()


class TextAndImageCheckpoint(EncoderCheckpoint):
    """CLIP, SigLIP and their like, whose logits are `scale` · cosine + `bias`."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        model = self.model
        if not all(hasattr(model, part) for part in ("logit_scale", "text_model", "vision_model")):
            raise InputError(
                f"{name} holds a {type(model).__name__}, which cannot compare images with text as "
                f"CLIP and SigLIP do. To search a gallery with it, name it as embed:{name}."
            )
        self.scale = float(model.logit_scale.detach().exp())
        self.bias = float(model.logit_bias.detach()) if hasattr(model, "logit_bias") else 0.0

    def tokens(self, prompts: Sequence[str]) -> dict[str, Tensor]:
        """As the library's pipeline makes them."""
        most = self._config.text_config.max_position_embeddings
        options: dict[str, Any] = {"padding": True, "max_length": most}
        if "siglip" in self._config.model_type:
            options = {"padding": "max_length", "max_length": min(most, _SIGLIP_TOKENS)}
        tokenizer = self.tokenizer()
        return dict(tokenizer(list(prompts), return_tensors="pt", truncation=True, **options))

    def text_vectors(self, tokens: dict[str, Tensor], device: torch.device) -> Iterator[Tensor]:
        """A few rows at a time."""
        self.model.to(device)
        for start in range(0, len(tokens["input_ids"]), _PROMPTS_AT_ONCE):
            part = {k: v[start : start + _PROMPTS_AT_ONCE].to(device) for k, v in tokens.items()}
            with torch.no_grad():
                vectors = self.model.get_text_features(**part).pooler_output
            yield vectors.cpu()
        self.model.cpu()


class _ImageFeatures(nn.Module):
    """A classifier keeps its unused last layer, by which it is known as the same network."""

    def __init__(self, model: nn.Module, classifies: bool) -> None:
        super().__init__()
        self.model, self._classifies = model, classifies
        self._has_class_token = any("cls_token" in name for name, _ in model.named_parameters())

    def forward(self, pixels: Tensor) -> Tensor:
        model: Any = self.model.base_model if self._classifies else self.model
        output = getattr(model, "get_image_features", model)(pixel_values=pixels)
        for name in ("image_embeds", "pooler_output"):
            if isinstance(pooled := output.get(name), Tensor):
                return pooled.flatten(1)
        last: Tensor = output.last_hidden_state
        if last.ndim == 4:
            return last.mean((2, 3))
        return last[:, 0] if self._has_class_token else last.mean(1)
