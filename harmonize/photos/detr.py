"""Inference with DETR-ResNet-50 (Carion et al., 2020), from its Hugging Face safetensors file."""

import math

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from shadeforge_core.pretrained.frozen_layers import FrozenLayers, compute_attention

STAGE_BLOCK_COUNTS = (3, 4, 6, 3)
BATCH_NORM_EPSILON = 1e-5
LAYER_COUNT, HEAD_COUNT, EMBEDDING_SIZE = 6, 8, 256
POSITION_TEMPERATURE = 10000


def detect_objects(
    layers: FrozenLayers, image: Float[Tensor, "1 3 h w"]
) -> tuple[Float[Tensor, "query class"], Float[Tensor, "query 4"]]:
    """Return class logits, and boxes as center and size in fractions of the standardized image."""
    model = layers.select("model")
    features = _apply_resnet(model.select("backbone.conv_encoder.model"), image)
    positions = _encode_positions(features.shape[2], features.shape[3]).to(image.device)
    memory = model.apply_linear("input_projection", features.flatten(2).mT)
    for index in range(LAYER_COUNT):
        layer = model.select(f"encoder.layers.{index}")
        memory = _apply_attention(layer, "self_attn", memory, positions, memory, positions)
        memory = _apply_feed_forward(layer, memory)

    queries = model["query_position_embeddings.weight"][None]
    objects = torch.zeros_like(queries)
    for index in range(LAYER_COUNT):
        layer = model.select(f"decoder.layers.{index}")
        objects = _apply_attention(layer, "self_attn", objects, queries, objects, queries)
        objects = _apply_attention(layer, "encoder_attn", objects, queries, memory, positions)
        objects = _apply_feed_forward(layer, objects)
    objects = model.apply_norm("decoder.layernorm", objects[0])
    boxes = layers.select("bbox_predictor.layers").apply_mlp(objects, "0", "1", "2").sigmoid()
    return layers.apply_linear("class_labels_classifier", objects), boxes


def _apply_resnet(layers: FrozenLayers, image: Tensor) -> Tensor:
    features = image.contiguous(memory_format=torch.channels_last)
    features = _apply_convolution(layers, "conv1", "bn1", features, stride=2).relu_()
    features = functional.max_pool2d(features, 3, stride=2, padding=1)
    for stage_index, block_count in enumerate(STAGE_BLOCK_COUNTS):
        for block_index in range(block_count):
            block = layers.select(f"layer{stage_index + 1}.{block_index}")
            stride = 2 if stage_index and not block_index else 1
            hidden = _apply_convolution(block, "conv1", "bn1", features).relu_()
            hidden = _apply_convolution(block, "conv2", "bn2", hidden, stride).relu_()
            hidden = _apply_convolution(block, "conv3", "bn3", hidden)
            if not block_index:
                names = "downsample.0", "downsample.1"
                features = _apply_convolution(block, *names, features, stride)
            features = hidden.add_(features).relu_()
    return features


def _apply_convolution(
    layers: FrozenLayers, name: str, norm_name: str, features: Tensor, stride: int = 1
) -> Tensor:
    """Apply a convolution, with the batch normalization `norm_name` folded into it."""
    norm = layers.select(norm_name)
    scale = norm["weight"] * (norm["running_var"] + BATCH_NORM_EPSILON).rsqrt()
    kernel = layers[f"{name}.weight"] * scale[:, None, None, None]
    bias = norm["bias"] - norm["running_mean"] * scale
    return functional.conv2d(features, kernel, bias, stride, padding=kernel.shape[-1] // 2)


def _encode_positions(row_count: int, column_count: int) -> Float[Tensor, "token feature"]:
    """Return the sinusoidal encoding of each cell's row, and then of its column."""
    frequency_count = EMBEDDING_SIZE // 4
    frequencies = POSITION_TEMPERATURE ** -(torch.arange(frequency_count) / frequency_count)
    axes = (torch.arange(1, count + 1) / count for count in (row_count, column_count))
    angles = 2 * math.pi * torch.cartesian_prod(*axes)[..., None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


def _apply_attention(
    layer: FrozenLayers,
    name: str,
    tokens: Tensor,
    positions: Tensor,
    context: Tensor,
    context_positions: Tensor,
) -> Tensor:
    attention = layer.select(name)
    attended = compute_attention(
        attention.apply_linear("q_proj", tokens + positions),
        attention.apply_linear("k_proj", context + context_positions),
        attention.apply_linear("v_proj", context),
        HEAD_COUNT,
    )
    update = attention.apply_linear("out_proj", attended)
    return layer.apply_norm(f"{name}_layer_norm", tokens + update)


def _apply_feed_forward(layer: FrozenLayers, tokens: Tensor) -> Tensor:
    return layer.apply_norm("final_layer_norm", tokens + layer.apply_mlp(tokens, "fc1", "fc2"))
