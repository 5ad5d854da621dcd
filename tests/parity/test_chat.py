"""Chat models against `transformers`: a real one, and each other kind with random weights."""

import jax
import numpy as np
import pytest
import torch
import transformers

from capera_jax.decoding.chat import Chat
from capera_jax.models.llama.model import Llama
from capera_jax.models.llama.weights import import_llama, read_sizes
from capera_jax.weights.tensors import Tensors, read_config
from tests.parity.backbone_peers import assert_close, randomise
from tests.support.smolvlm_files import TEXT

HUB = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {name: size for name, size in TEXT.items() if name not in ("model_type", "rope_theta")}
STRETCHED = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0}
STRETCHED |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
KINDS = {
    "llama3": transformers.LlamaConfig(
        **SIZES, rope_parameters=STRETCHED, tie_word_embeddings=True
    ),
    "qwen2": transformers.Qwen2Config(**SIZES),
    "mistral": transformers.MistralConfig(**SIZES, head_dim=16),
}


def test_a_batch_of_conversations_gets_the_replies_of_generate():
    tokenizer = transformers.AutoTokenizer.from_pretrained(HUB)
    peer = transformers.AutoModelForCausalLM.from_pretrained(HUB, dtype=torch.float32)
    asked = [["Hi", "Hello.", "Name a colour."], ["Hi", "Hello.", "What is 12 times 2, in words?"]]
    chat, expected = Chat(HUB, np.float32), []
    for turns in asked:
        roles = zip(["user", "assistant", "user"], turns, strict=True)
        messages = [{"role": role, "content": text} for role, text in roles]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
        assert chat.template.encode([turns]) == [prompt]
        reply = peer.generate(torch.tensor([prompt]), max_new_tokens=16)[0, len(prompt) :]
        expected.append(tokenizer.decode(reply, skip_special_tokens=True).split("\n")[0].strip())
    assert chat.reply(asked, 16) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_llama_has_the_same_logits(kind, tmp_path):
    peer = randomise(transformers.AutoModelForCausalLM.from_config(KINDS[kind]))
    peer.save_pretrained(tmp_path)
    sizes = read_sizes(read_config(str(tmp_path)), kind)
    tokens = np.random.default_rng(0).integers(0, sizes.vocabulary, (2, 40))

    def logits(llama):
        x, _ = llama(llama.embed(tokens), np.arange(40)[None], np.tri(40, dtype=bool)[None])
        return llama.logits(x)

    variables = {"params": import_llama(Tensors.open(str(tmp_path)), sizes, frozen=False)}
    ours = jax.jit(lambda v: Llama(sizes, frozen=False).apply(v, method=logits))(variables)
    assert_close(np.asarray(ours), peer(torch.tensor(tokens)).logits)
