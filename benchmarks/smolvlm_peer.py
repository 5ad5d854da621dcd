"""SmolVLM2 in `transformers`: its own tokens for a question about some frames, and its replies."""

from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.smolvlm import processing_smolvlm as processing
from transformers.video_utils import VideoMetadata

from capera_jax.media.video import clip_times
from capera_jax.text.prompts import CLIP_SECONDS


class Processor(processing.SmolVLMProcessor):
    """The processor's text alone. Its resizing needs torchvision, which the peers' set lacks."""

    def __init__(self, source: str) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        self.image_token, self.image_seq_len = self.tokenizer.image_token, 64
        self.fake_image_token = self.tokenizer.fake_image_token
        self.global_image_token = self.tokenizer.global_image_token

    def prompt(self, frames: int, instruction: str, opening: str = "") -> list[int]:
        if frames == 1:
            kind, shown = "image", self.replace_image_token({"rows": [[0]], "cols": [[0]]}, 0)
        else:
            numbers = [int(1000 * time) for time in clip_times(0, CLIP_SECONDS, frames)]
            video = VideoMetadata(1000 * CLIP_SECONDS, 1000, duration=CLIP_SECONDS)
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


def pixels(clips: np.ndarray) -> torch.Tensor:
    return (torch.tensor(clips) / 127.5 - 1).movedim(-1, 2).contiguous()
