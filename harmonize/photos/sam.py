"""Inference with SAM 2.1 Hiera-T (Ravi et al., 2024) on an image, from its Hugging Face file.

Feature maps have the shape (1, row, column, channel).
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from shadeforge_core.pretrained.frozen_layers import FrozenLayers, compute_attention

STAGE_BLOCK_COUNTS = (1, 2, 7, 2)
WINDOW_SIZES = (8, 8, 4, 4, 14, None, 14, None, 14, None, 14, 7)
"""Of each block's attention. None is global attention."""
ENCODER_HEAD_SIZE = 96
LAYER_NORM_EPSILON = 1e-6
DECODER_LAYER_COUNT, DECODER_HEAD_COUNT = 2, 8
POINT_LABEL, FIRST_CORNER_LABEL = 1, 2
"""Rows of the prompt encoder's `point_embed`."""
HEAD_LAYER_NAMES = ("proj_in", "layers.0", "proj_out")
STABILITY_MARGIN, MIN_STABILITY = 0.05, 0.98
"""A mask is stable if its areas at the logit thresholds +margin and -margin have this ratio."""


class ImageFeatures(NamedTuple):
    stride_4: Tensor
    stride_8: Tensor
    stride_16: Tensor


def encode_image(layers: FrozenLayers, image: Float[Tensor, "1 3 side side"]) -> ImageFeatures:
    """Encode a standardized image whose side is a multiple of 32."""
    backbone = layers.select("vision_encoder.backbone")
    kernel, bias = backbone.get_parameters("patch_embed.projection")
    features = functional.conv2d(image, kernel, bias, stride=4, padding=3)
    features += functional.interpolate(backbone["pos_embed"], features.shape[2:], mode="bicubic")
    window_positions = backbone["pos_embed_window"]
    features += window_positions.tile([features.shape[2] // window_positions.shape[2]] * 2)
    features = features.permute(0, 2, 3, 1).contiguous()

    neck, levels = layers.select("vision_encoder.neck.convs"), []
    for stage_index, block_count in enumerate(STAGE_BLOCK_COUNTS):
        first_index = sum(STAGE_BLOCK_COUNTS[:stage_index])
        for index in range(first_index, first_index + block_count):
            block, downsample = backbone.select(f"blocks.{index}"), 0 < first_index == index
            features = _apply_block(block, features, WINDOW_SIZES[index], downsample=downsample)
        levels.append(neck.apply_linear(str(len(STAGE_BLOCK_COUNTS) - 1 - stage_index), features))
    coarse = levels[2] + levels[3].repeat_interleave(2, dim=1).repeat_interleave(2, dim=2)
    return ImageFeatures(
        layers.apply_linear("mask_decoder.conv_s0", levels[0]),
        layers.apply_linear("mask_decoder.conv_s1", levels[1]),
        coarse + layers["no_memory_embedding"] + layers["prompt_encoder.no_mask_embed.weight"],
    )


def decode_masks(
    layers: FrozenLayers,
    features: ImageFeatures,
    points: Float[Tensor, "point 2"],
    corners: Float[Tensor, "corner 2"],
) -> tuple[Float[Tensor, "mask h w"], Float[Tensor, " mask"]]:
    """Return logits at stride 4 and predicted IoUs: of one mask with a box, and else of three.

    `corners` holds the top left and the bottom right of a box, or is empty. Coordinates are x and
    y, in pixels of the encoded image.
    """
    decoder, grid_size = layers.select("mask_decoder"), features.stride_16.shape[1]
    output_names = ("obj_score_token", "iou_token", "mask_tokens")
    tokens = torch.cat(
        [decoder[f"{name}.weight"] for name in output_names]
        + _encode_prompts(layers.select("prompt_encoder"), points, corners, 16 * grid_size)
    )
    centers = (torch.arange(grid_size, device=tokens.device) + 0.5) / grid_size
    positions = _encode_positions(
        layers.select("shared_image_embedding"), torch.cartesian_prod(centers, centers).flip(1)
    )
    tokens, cells = _apply_two_way_transformer(
        decoder.select("transformer"), tokens[None], features.stride_16.flatten(1, 2), positions
    )
    pixels = _upscale_features(decoder, "upscale_conv1", cells.view_as(features.stride_16))
    pixels = decoder.apply_norm(
        "upscale_layer_norm", pixels + features.stride_8, LAYER_NORM_EPSILON
    )
    pixels = _upscale_features(decoder, "upscale_conv2", functional.gelu(pixels))
    pixels = functional.gelu(pixels + features.stride_4)[0]

    ious = decoder.select("iou_prediction_head").apply_mlp(tokens[0, 1], *HEAD_LAYER_NAMES)
    filters = [
        decoder.select(f"output_hypernetworks_mlps.{index}").apply_mlp(token, *HEAD_LAYER_NAMES)
        for index, token in enumerate(tokens[0, 2 : 2 + len(ious)])
    ]
    logits = torch.einsum("mc,hwc->mhw", torch.stack(filters), pixels)
    if not len(corners):
        return logits[1:], ious[1:].sigmoid()
    inner_area, outer_area = ((logits[0] > sign * STABILITY_MARGIN).sum() for sign in (1, -1))
    index = 0 if inner_area >= MIN_STABILITY * outer_area else 1 + int(ious[1:].argmax())
    return logits[index, None], ious[index, None].sigmoid()


def _apply_block(
    block: FrozenLayers, features: Tensor, window_size: int | None, *, downsample: bool
) -> Tensor:
    normalized = block.apply_norm("layer_norm1", features, LAYER_NORM_EPSILON)
    if downsample:
        features = _pool_features(block.apply_linear("proj", normalized))
    attended = _attend_in_windows(
        block, normalized, window_size or normalized.shape[1], downsample=downsample
    )
    side = features.shape[1]
    features = features + block.apply_linear("attn.proj", attended[:, :side, :side].contiguous())
    normalized = block.apply_norm("layer_norm2", features, LAYER_NORM_EPSILON)
    hidden = functional.gelu(block.apply_linear("mlp.proj_in", normalized))
    return block.apply_linear("mlp.proj_out", hidden).add_(features)


def _attend_in_windows(
    block: FrozenLayers, features: Tensor, window_size: int, *, downsample: bool
) -> Tensor:
    """Return self-attention within square windows, for which `features` is padded with zeros."""
    padding = -features.shape[1] % window_size
    features = functional.pad(features, (0, 0, 0, padding, 0, padding))
    count = features.shape[1] // window_size
    windows = features.view(count, window_size, count, window_size, -1).transpose(1, 2)
    query, key, value = block.apply_linear("attn.qkv", windows.flatten(0, 1)).chunk(3, dim=-1)
    if downsample:
        query = _pool_features(query)
    head_count, size = query.shape[-1] // ENCODER_HEAD_SIZE, query.shape[1]
    attended = compute_attention(
        query.flatten(1, 2), key.flatten(1, 2), value.flatten(1, 2), head_count
    )
    windows = attended.view(count, count, size, size, -1).transpose(1, 2)
    return windows.reshape(1, count * size, count * size, -1)


def _pool_features(features: Tensor) -> Tensor:
    return functional.max_pool2d(features.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)


def _encode_prompts(
    encoder: FrozenLayers, points: Tensor, corners: Tensor, side_px: int
) -> list[Tensor]:
    labels = encoder["point_embed.weight"]
    point_tokens, corner_tokens = (
        _encode_positions(encoder.select("shared_embedding"), (coordinates + 0.5) / side_px)
        for coordinates in (points, corners)
    )
    return [
        point_tokens + labels[POINT_LABEL],
        corner_tokens + labels[FIRST_CORNER_LABEL : FIRST_CORNER_LABEL + len(corners)],
        encoder["not_a_point_embed.weight"],
    ]


def _encode_positions(embedding: FrozenLayers, fractions: Float[Tensor, "point 2"]) -> Tensor:
    angles = 2 * math.pi * (2 * fractions - 1) @ embedding["positional_embedding"]
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def _apply_two_way_transformer(
    transformer: FrozenLayers, prompts: Tensor, cells: Tensor, positions: Tensor
) -> tuple[Tensor, Tensor]:
    """Let the prompt tokens and the image's cells attend to each other, and return both."""
    tokens = prompts
    for index in range(DECODER_LAYER_COUNT):
        layer = transformer.select(f"layers.{index}")
        query = tokens + prompts if index else tokens
        update = _apply_attention(layer.select("self_attn"), query, query, tokens)
        tokens = layer.apply_norm("layer_norm1", tokens + update if index else update)
        attention, keys = layer.select("cross_attn_token_to_image"), cells + positions
        update = _apply_attention(attention, tokens + prompts, keys, cells)
        tokens = layer.apply_norm("layer_norm2", tokens + update)
        update = layer.apply_mlp(tokens, "mlp.proj_in", "mlp.proj_out")
        tokens = layer.apply_norm("layer_norm3", tokens + update)
        attention = layer.select("cross_attn_image_to_token")
        update = _apply_attention(attention, keys, tokens + prompts, tokens)
        cells = layer.apply_norm("layer_norm4", cells + update)
    attention = transformer.select("final_attn_token_to_image")
    update = _apply_attention(attention, tokens + prompts, cells + positions, cells)
    return transformer.apply_norm("layer_norm_final_attn", tokens + update), cells


def _apply_attention(attention: FrozenLayers, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    attended = compute_attention(
        attention.apply_linear("q_proj", query),
        attention.apply_linear("k_proj", key),
        attention.apply_linear("v_proj", value),
        DECODER_HEAD_COUNT,
    )
    return attention.apply_linear("o_proj", attended)


def _upscale_features(decoder: FrozenLayers, name: str, features: Tensor) -> Tensor:
    kernel, bias = decoder.get_parameters(name)
    upscaled = functional.conv_transpose2d(features.permute(0, 3, 1, 2), kernel, bias, stride=2)
    return upscaled.permute(0, 2, 3, 1)
