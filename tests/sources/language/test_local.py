"""A tiny vision-language model with random weights, against the library's own pipeline."""

import pytest
import torch
from PIL import Image

import spillover as sp
import tiny
from driving import as_floats
from spillover.data.classes import Classes
from spillover.models.subjects import Subject
from spillover.sources.catalogue import parse_source
from spillover.sources.language.checkpoint import LanguageCheckpoint
from spillover.support.progress import Progress

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

PIXELS, LABELS = tiny.make_images(3)
WORDS = ["<unk>", "<pad>", *"ABC", *tiny.NAMES, *(f"word{number}" for number in range(20))]
TEMPLATE = (
    "{% for part in messages[0].content %}{{ '<image>' if part.type == 'image' else part.text }}"
    "{% endfor %}{{ ' word0' if add_generation_prompt }}"
)
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def save_checkpoint(folder, seed=0):
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unk>")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}}
    processor = transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessor(**sizes), tokenizer, 4, chat_template=TEMPLATE
    )
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    small |= {"num_attention_heads": 2, "initializer_range": 0.5}
    config = transformers.Idefics3Config(
        vision_config=small | {"image_size": 16, "patch_size": 4},
        text_config=small | {"vocab_size": len(tokenizer), "pad_token_id": 1},
        image_token_id=processor.image_token_id,
        pad_token_id=1,
        initializer_range=0.5,
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        transformers.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("seer"))


def exchanges(source, device="cpu"):
    sample = as_floats(PIXELS[:1]).to(device)
    classifier = source.load().classifier(Classes.named(tiny.NAMES), sample)
    subjects = [Subject(str(row), label, None) for row, label in enumerate(LABELS)]
    for rows, turn in classifier.turns(subjects):
        turn.predict(PIXELS[rows])
        yield turn.exchange()


@pytest.mark.parametrize("device", DEVICES)
def test_its_replies_are_those_of_the_librarys_pipeline(folder, device):
    pipeline = transformers.pipeline("image-text-to-text", str(folder), device=device)
    pipeline.processor.image_processor.do_image_splitting = False
    said = list(exchanges(parse_source(f"vlm:{folder}:max_tokens=6"), device))
    for pixels, (question, reply) in zip(PIXELS, said, strict=True):
        image = {"type": "image", "image": Image.fromarray(pixels)}
        chat = [{"role": "user", "content": [image, {"type": "text", "text": question}]}]
        options = {"max_new_tokens": 6, "do_sample": False}
        (found,) = pipeline(text=chat, generate_kwargs=options, return_full_text=False)
        assert reply.strip() == found["generated_text"].strip()
    assert len({reply for _, reply in said}) > 1
    assert list(exchanges(parse_source(f"vlm:{folder}:max_tokens=6,split=true"), device)) != said


def test_stored_replies_spare_the_weights_until_those_change(tmp_path, monkeypatch):
    loads, speaker = [], LanguageCheckpoint.speaker

    def counted(*given, **named):
        loads.append(1)
        return speaker(*given, **named)

    def replies(seed):
        source = parse_source(f"vlm:{save_checkpoint(tmp_path / 'seer', seed)}:max_tokens=4")
        return list(exchanges(source.begin(tmp_path, Progress(quiet=True))))

    monkeypatch.setattr(LanguageCheckpoint, "speaker", counted)
    assert replies(0) == replies(0) != replies(1)
    assert len(loads) == 2


def test_it_names_its_encoders_family(folder):
    assert parse_source(f"vlm:{folder}").load().families == {"SigLIP"}


def test_a_model_that_cannot_see_and_speak_is_refused(tmp_path):
    transformers.ViTConfig().save_pretrained(tmp_path)
    with pytest.raises(sp.InputError, match="cannot answer a question"):
        parse_source(f"vlm:{tmp_path}").load()
