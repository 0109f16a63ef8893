"""Tiny Hugging Face checkpoints, saved in folders."""

import tokenizers
import torch
import transformers


def save_resnet(folder, processor=None, kind="ResNetForImageClassification", **config):
    """The spec of a new checkpoint, and its model."""
    torch.manual_seed(0)
    config = config if "id2label" in config else {"num_labels": 3} | config
    sizes = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "layer_type": "basic"}
    model = getattr(transformers, kind)(transformers.ResNetConfig(**sizes, **config)).eval()
    model.save_pretrained(folder)
    (processor or transformers.ViTImageProcessor(size=16)).save_pretrained(folder)
    return f"hf:{folder}", model


_WORDS = "this is a photo of . , ant bee cat dog small red type pet"
_TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
VISION = _TOWER | {"image_size": 16, "patch_size": 4}


def save_text_and_image(folder, kind="CLIP", seed=0):
    """A random CLIP or Siglip model, with a tokenizer of whole words. Gives the folder's name."""
    torch.manual_seed(seed)
    vocabulary = {
        word: index for index, word in enumerate(["<pad>", "<unk>", *_WORDS.split(), "<end>"])
    }
    end = vocabulary["<end>"]
    text = _TOWER | {"vocab_size": end + 1, "max_position_embeddings": 64, "pad_token_id": 0}
    text |= {"eos_token_id": end, "bos_token_id": 0}
    config = getattr(transformers, f"{kind}Config")(text_config=text, vision_config=VISION)
    model = getattr(transformers, f"{kind}Model")(config).eval()
    model.logit_scale.data.fill_(2.0)
    if kind == "Siglip":
        model.logit_bias.data.fill_(-1.5)
    model.save_pretrained(folder)

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    words.normalizer = tokenizers.normalizers.Lowercase()
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    ending = tokenizers.processors.TemplateProcessing("$A <end>", special_tokens=[("<end>", end)])
    words.post_processor = ending
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    tokenizer.save_pretrained(folder)
    transformers.ViTImageProcessor(size=16, image_mean=0.4, image_std=0.3).save_pretrained(folder)
    return str(folder)
