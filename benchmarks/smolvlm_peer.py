"""Runs SmolVLM2 in `transformers`, as the reference for our prompts, replies and LoRA training."""

from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.smolvlm import processing_smolvlm as processing
from transformers.video_utils import VideoMetadata

from benchmarks.peer import device, on_device
from benchmarks.timing import Work
from capera_jax.inference.model import LoadedModel
from capera_jax.media.video import clip_times
from capera_jax.models.language_model import NOMINAL_SECONDS
from capera_jax.models.llama.weights import HOMES
from capera_jax.nn.linear import LORA_SCALE
from capera_jax.weights.tensors import locate


class Processor(processing.SmolVLMProcessor):
    """The text half of the processor. Its resizing needs torchvision, which is not installed."""

    def __init__(self, source: str) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        self.image_token, self.image_seq_len = self.tokenizer.image_token, 64
        self.fake_image_token = self.tokenizer.fake_image_token
        self.global_image_token = self.tokenizer.global_image_token

    def prompt(
        self, frames: int, instruction: str, opening: str = "", seconds: int = NOMINAL_SECONDS
    ) -> list[int]:
        """Returns the tokens of an instruction about so many frames, and of the reply's opening."""
        if frames == 1:
            kind, shown = "image", self.replace_image_token({"rows": [[0]], "cols": [[0]]}, 0)
        else:
            numbers = [int(1000 * time) for time in clip_times(0, seconds, frames)]
            video = VideoMetadata(1000 * seconds, 1000, duration=seconds)
            video.frames_indices = numbers
            kind, shown = "video", self.replace_video_token({"video_metadata": [video]}, 0)
        text = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": [{"type": kind}, {"type": "text", "text": instruction}]}],
            chat_template=processing.DEFAULT_CHAT_TEMPLATE,
            add_generation_prompt=True,
            tokenize=False,
        )
        return self.tokenizer.encode(f"{text.replace(f'<{kind}>', shown)} {opening}".rstrip())


def load(source: str, dtype: torch.dtype = torch.float32) -> Any:
    model = transformers.SmolVLMForConditionalGeneration.from_pretrained(
        source, dtype=dtype, attn_implementation="sdpa"
    )
    return model.eval().requires_grad_(False)


def load_matching(loaded: LoadedModel, dtype: torch.dtype) -> Any:
    """Returns the model that reads the same files as ours, on our device."""
    return load(str(locate(loaded.family.components.spec.weights).parent), dtype).to(device())


def pixels(clips: np.ndarray, device: str = "cpu") -> torch.Tensor:
    return (torch.tensor(clips, device=device) / 127.5 - 1).movedim(-1, 2).contiguous()


def embed(model: Any, tokens: torch.Tensor, image: int, features: torch.Tensor) -> torch.Tensor:
    """Returns the tokens' embeddings, with the frames' features in the places of `image`."""
    embedded = model.get_input_embeddings()(tokens)
    embedded[tokens == image] = features.flatten(0, -2)
    return embedded


def lora_training(loaded: LoadedModel, length: int, steps: int) -> Work:
    """Trains PEFT's adapters on cached features, with a row for each caption of this length.

    The batch, the rank and the adapted layers are those of our config. Nothing is recomputed.
    """
    import peft

    model = load_matching(loaded, torch.bfloat16)
    vocabulary, train = loaded.vocabulary, loaded.settings.train
    rank, language = loaded.family.options.lora_rank, model.model.text_model
    adapters = peft.LoraConfig(r=rank, lora_alpha=LORA_SCALE * rank, target_modules=list(HOMES))
    peft.inject_adapter_in_model(adapters, language)
    trained = [parameter for parameter in language.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.data = parameter.data.float()
    optimizer = torch.optim.Adam(trained, train.learning_rate, fused=True)

    rows = train.batch_size * train.captions
    targets = torch.randint(vocabulary.image + 1, len(vocabulary), (rows, length), device=device())
    prompts = torch.tensor([[*vocabulary.prompt, vocabulary.start]] * rows, device=device())
    tokens = torch.cat([prompts, targets[:, :-1]], dim=1)
    cached = torch.randn(train.batch_size, *loaded.family.components.inputs.blank_clip.shape)

    def work() -> None:
        for _ in range(steps):
            features = cached.to(device(), model.dtype).repeat_interleave(train.captions, dim=0)
            embedded = embed(model, tokens, vocabulary.image, features)
            hidden = language(inputs_embeds=embedded, use_cache=False).last_hidden_state
            logits = model.lm_head(hidden[:, -length:]).float()
            torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten()).backward()
            optimizer.step()
            optimizer.zero_grad()

    return on_device(work)
