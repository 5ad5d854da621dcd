"""Converts the models of `transformers` to OpenVINO's graphs, which read frames as bytes."""

from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import torch
import transformers
from openvino.passes import MakeStateful, Manager
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb, repeat_kv

from benchmarks import smolvlm_peer
from benchmarks.random_weights import randomise


class Tower(torch.nn.Module):
    """Gives a frame's visual tokens. The frame is whole, so no patch needs a mask."""

    def __init__(self, model: transformers.SmolVLMModel) -> None:
        super().__init__()
        self.vision, self.connector = model.vision_model, model.connector

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        embeddings = self.vision.embeddings
        patches = embeddings.patch_embedding((frames.float() / 127.5 - 1).permute(0, 3, 1, 2))
        x = patches.flatten(2).transpose(1, 2) + embeddings.position_embedding.weight
        x = self.vision.encoder(x).last_hidden_state
        return self.connector(self.vision.post_layernorm(x))


class LanguageStep(torch.nn.Module):
    """Gives the next token's logits, then each layer's keys and values with the new ones added.

    Its attention has the form that OpenVINO fuses with the KV cache into one operation.
    """

    def __init__(self, model: transformers.SmolVLMForConditionalGeneration) -> None:
        super().__init__()
        self.text, self.head = model.model.text_model, model.lm_head

    def forward(
        self, x: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        rotation, present = self.text.rotary_emb(x, positions), []
        for layer, keys, values in zip(self.text.layers, past[::2], past[1::2], strict=True):
            attention, normed = layer.self_attn, layer.input_layernorm(x)
            query, key, value = (
                linear(normed).view(*x.shape[:2], -1, attention.head_dim).transpose(1, 2)
                for linear in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            query, key = apply_rotary_pos_emb(query, key, *rotation)
            present += [torch.cat([keys, key], dim=2), torch.cat([values, value], dim=2)]
            key, value = (repeat_kv(y, attention.num_key_value_groups) for y in present[-2:])
            heads = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask)
            x = x + attention.o_proj(heads.transpose(1, 2).reshape(*x.shape[:2], -1))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return self.head(self.text.norm(x[:, -1:])), *present


class PooledTimesformer(torch.nn.Module):
    """Gives the class token and a pooled token for each frame, as our TimeSformer does."""

    def __init__(self, model: transformers.TimesformerModel) -> None:
        super().__init__()
        self.model = model
        # Our importer also merges these two linear layers, which follow each other.
        for layer in model.encoder.layer:
            first, second = layer.temporal_attention.output.dense, layer.temporal_dense
            first.weight.data, first.bias.data = second.weight @ first.weight, second(first.bias)
            layer.temporal_dense = torch.nn.Identity()

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        pixels = ((clips.float() / 255 - 0.45) / 0.225).permute(0, 1, 4, 2, 3)
        x = self.model(pixels).last_hidden_state
        patches = x[:, 1:].reshape(1, -1, clips.shape[1], x.shape[2])
        return torch.cat([x[:, :1], patches.mean(1)], dim=1)


@torch.no_grad()
def _of_one_input(module: torch.nn.Module, shape: tuple[int, ...]) -> ov.Model:
    example = torch.zeros(1, *shape, dtype=torch.uint8)
    return ov.convert_model(module.eval(), example_input=example, input=[example.shape])


def tower(source: Path) -> ov.Model:
    model = smolvlm_peer.load(str(source))
    size = model.config.vision_config.image_size
    return _of_one_input(Tower(model.model), (size, size, 3))


def timesformer(source: Path) -> ov.Model:
    model = transformers.TimesformerForVideoClassification.from_pretrained(source)
    module = PooledTimesformer(model.timesformer.requires_grad_(False))
    size = model.config.image_size
    return _of_one_input(module, (model.config.num_frames, size, size, 3))


def save_random_timesformer(folder: Path, **config: int) -> None:
    model = transformers.TimesformerForVideoClassification(transformers.TimesformerConfig(**config))
    randomise(model).save_pretrained(folder)


@torch.no_grad()
def language(source: Path) -> ov.Model:
    """Returns a graph that keeps its KV cache between calls.

    It takes embeddings, positions, an additive mask, and the rows of the cache to continue.
    """
    model = smolvlm_peer.load(str(source))
    config = model.config.text_config
    width, heads, depth = config.hidden_size, config.num_key_value_heads, config.head_dim
    past = [torch.zeros(2, heads, 4, depth) for _ in range(2 * config.num_hidden_layers)]
    example = torch.zeros(2, 3, width), torch.ones(2, 3).long(), torch.zeros(2, 1, 3, 7), *past
    shapes = [[-1, -1, width], [-1, -1], [-1, 1, -1, -1], *[[-1, heads, -1, depth]] * len(past)]
    traced = torch.jit.trace(LanguageStep(model).eval(), example, check_trace=False)
    return _stateful(ov.convert_model(traced, example_input=example, input=shapes), heads, depth)


def _stateful(graph: ov.Model, heads: int, depth: int) -> ov.Model:
    """Turns the inputs and outputs that hold keys and values into state, which starts empty."""
    rows = ops.parameter([-1], np.int32, name="beam_idx")
    pairs = list(zip(graph.get_parameters()[3:], graph.get_results()[1:], strict=True))
    for past, _ in pairs:
        readers = past.output(0).get_target_inputs()
        continued = ops.gather(past, rows, 0)
        for reader in readers:
            reader.replace_source_output(continued.output(0))
    graph.add_parameters([rows])
    manager = Manager()
    manager.register_pass(MakeStateful(pairs))
    manager.run_passes(graph)
    shape = ops.concat([ops.shape_of(rows), ops.constant(np.int64([heads, 0, depth]))], 0)
    for node in graph.get_ops():
        if node.get_type_name() == "ReadValue":
            node.set_arguments([ops.broadcast(ops.constant(np.float32(0)), shape)])
    graph.validate_nodes_and_infer_types()
    return graph
