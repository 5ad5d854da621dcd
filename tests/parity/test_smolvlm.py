"""SmolVLM2 against `transformers` with the real weights, and its adapters against PEFT."""

import jax
import numpy as np
import peft
import pytest
import torch
import transformers
from PIL import Image, ImageDraw

import capera_jax
from benchmarks import smolvlm_peer, vlm
from capera_jax.data.packing import pack_captions
from capera_jax.inference.captioner import Captioner
from capera_jax.inference.opening import open_model
from capera_jax.models.language_model import Timing
from capera_jax.models.replies import Replies
from capera_jax.models.smolvlm.architecture import SmolVlmLanguage
from capera_jax.text.vocabulary import read_tokenizer
from capera_jax.weights.tensors import CONFIG, TOKENIZER, WEIGHTS, locate
from tests.parity.backbone_peers import random_clips, randomise
from tests.support.siglip_files import write_photos
from tests.support.smolvlm_files import TEXT, VISION, byte_tokenizer

SMALL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
QUESTION = "What is drawn in these 2 scenes?"


def drawn(frames):
    """Draws a ball that rolls over grass."""
    images = [Image.new("RGB", (512, 512), "skyblue") for _ in range(frames)]
    for number, image in enumerate(images):
        ImageDraw.Draw(image).rectangle((0, 330, 512, 512), "green")
        ImageDraw.Draw(image).circle((120 + 130 * number, 300), 60, "red")
    return np.stack(images)


def our_logits(loaded, variables, clip, reply):
    """Returns the logits of a reply, computed step by step through the cache."""
    model, [context] = loaded.model, loaded.family.components.frozen([clip])
    state = jax.jit(lambda v: model.apply(v, context[None], 1, len(reply), method="start"))(
        variables
    )
    step, found = jax.jit(lambda *x: model.apply(*x, method="step")), []
    for position, token in enumerate([loaded.vocabulary.start, *reply[:-1]]):
        logits, state = step(variables, state, np.array([[token]]), position)
        found.append(logits[0, 0])
    return np.stack(found)


@pytest.mark.parametrize(
    ("config", "frames"), [("smolvlm", 1), ("smolvlm", 3), ("smolvlm_500m", 2)]
)
def test_the_same_tokens_give_the_same_logits_and_text(config, frames):
    fields = {"data.frames": frames, "dtype": "float32", "decode.max_length": 16}
    loaded = open_model(config, fields | {"vlm.prompt": QUESTION})
    source, clip = loaded.settings.encoder.weights, drawn(frames)
    processor = smolvlm_peer.Processor(source)
    prompt = processor.prompt(frames, QUESTION)
    assert prompt == [*loaded.vocabulary.prompt, loaded.vocabulary.start]

    theirs = smolvlm_peer.load(source).generate(
        input_ids=torch.tensor([prompt]),
        pixel_values=smolvlm_peer.pixels(clip[None]),
        max_new_tokens=16,
        use_cache=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    reply, logits = theirs.sequences[0, len(prompt) :].tolist(), torch.cat(theirs.logits).numpy()
    ours = our_logits(loaded, loaded.restore()[1], clip, reply)
    print(f"largest difference {np.abs(ours - logits).max():.1e} over {len(reply)} tokens")
    np.testing.assert_allclose(ours, logits, rtol=0, atol=1e-3)
    [said] = Captioner(loaded, "best").caption(clip, window=0)
    assert said.caption == processor.tokenizer.decode(reply, skip_special_tokens=True).strip()


def test_both_sides_of_the_benchmark_give_the_same_captions_from_the_files_that_we_fetch(tmp_path):
    for path in (locate(SMALL, kind) for kind in (CONFIG, WEIGHTS, TOKENIZER)):
        (tmp_path / path.name).symlink_to(path)
    loaded = open_model(
        "smolvlm", {"encoder.weights": tmp_path, "data.frames": 1, "dtype": "float32"}
    )
    clips = np.stack([drawn(1), np.zeros_like(drawn(1)), random_clips(1, 1, 512)[0]])
    (ours, _), (theirs, _) = vlm.ours(loaded)(clips), vlm.peer(loaded, "float32")(clips)
    assert ours == theirs
    assert np.ptp([len(caption.split()) for caption in ours]) > 1, ours  # So the peer pads a reply.


def test_every_number_of_frames_has_the_processors_prompt():
    processor, tokenizer = smolvlm_peer.Processor(SMALL), read_tokenizer(locate(SMALL, TOKENIZER))
    for frames in range(1, SmolVlmLanguage.most_frames + 1):
        ours = Replies(
            tokenizer, SmolVlmLanguage(), frames, 64, "Is there smoke?", "This is a view of"
        )
        assert [*ours.prompt, ours.start] == processor.prompt(
            frames, "Is there smoke?", "This is a view of"
        )


@pytest.mark.parametrize("seconds", [1, 13, 200, 4000])
def test_an_events_true_length_is_told_as_the_processor_tells_it(seconds):
    processor, tokenizer = smolvlm_peer.Processor(SMALL), read_tokenizer(locate(SMALL, TOKENIZER))
    replies = Replies(tokenizer, SmolVlmLanguage(), 2, 64, "Why?")
    ours = replies.prompt_for(Timing.even(2, seconds), "Why?")
    assert [*ours.head, *ours.rest, ours.start] == processor.prompt(2, "Why?", seconds=seconds)
    assert ours.head == replies.prompt_for(Timing.even(2), "Why?").head


def test_peft_loads_the_adapter_of_a_checkpoint_in_shards_and_agrees(tmp_path):
    tokenizer = byte_tokenizer()
    config = transformers.SmolVLMConfig(
        text_config=TEXT | {"pad_token_id": 0},
        vision_config=VISION
        | {"image_size": 26},  # As in the 2.2B model, some pixels are left over.
        scale_factor=3,
        image_token_id=tokenizer.token_to_id("<image>"),
        pad_token_id=0,
    )
    base = randomise(transformers.SmolVLMForConditionalGeneration(config)).bfloat16()
    base.save_pretrained(weights := tmp_path / "weights", max_shard_size="30KB")
    assert len(list(weights.glob("*.safetensors"))) > 2
    tokenizer.save(str(weights / "tokenizer.json"))
    fields = {"encoder.weights": weights, "data.source": write_photos(tmp_path / "photos")}
    fields |= {"cache_dir": tmp_path / "cache", "dtype": "float32", "train.shapes": 1}
    fields |= {"train.steps": 12, "train.learning_rate": 1e-2, "train.score_test": False}
    capera_jax.train("uavic", tmp_path / "run", overrides=fields)
    capera_jax.export(tmp_path / "run", tmp_path / "model")

    ours, clips = open_model(tmp_path / "model"), random_clips(1, 1, 26)
    [caption] = ours.vocabulary.stream(["a red field"])
    contexts, packed = (
        np.stack([*ours.family.components.frozen(clips)]),
        pack_captions([[caption]], [0], (1, 1, len(caption) - 1)),
    )
    found = jax.jit(ours.model.apply)(ours.restore()[1], contexts, packed)[0]

    def theirs(model):
        tokens = torch.tensor([[*ours.vocabulary.prompt, *caption[:-1]]])
        logits = model(input_ids=tokens, pixel_values=smolvlm_peer.pixels(clips)).logits
        return logits[0, -len(found) :].log_softmax(-1)[range(len(found)), caption[1:]].numpy()

    base = smolvlm_peer.load(weights)
    assert np.abs(theirs(base) - found).max() > 0.5
    adapted = peft.PeftModel.from_pretrained(base, tmp_path / "model")
    np.testing.assert_allclose(found, theirs(adapted), rtol=0, atol=1e-4)
