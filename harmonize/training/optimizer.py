"""Optimizers, the learning rate schedule and the moving average of the weights."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from harmonize.models.base import HarmonizationModel
from harmonize.training.config import Hyperparameters
from harmonize.training.cuda_graph import CudaGraphFunction

WARMUP_STEP_COUNT = 30
DECAY_FRACTION = 0.6
"""The learning rate decays linearly over this last fraction of the budget."""
MIN_LEARNING_RATE_FACTOR = 0.03
DISCRIMINATOR_LEARNING_RATE_FACTOR = 0.5
AVERAGE_WINDOW_FRACTION = 0.05
"""The moving average spans about this fraction of the completed steps."""

MUON_MOMENTUM = 0.9
MUON_WEIGHT_DECAY = 0.05
MUON_UPDATE_RMS = 0.2
"""The RMS of a typical Adam update. Scaling Muon's to it lets both share one learning rate."""
NEWTON_SCHULZ_ITERATION_COUNT = 5


def compute_learning_rate(hyperparameters: Hyperparameters, step: int, progress: float) -> float:
    """Linear warm-up by `step`, a plateau, then linear decay by `progress` in 0..1."""
    if not hyperparameters.scheduled:
        return hyperparameters.learning_rate
    warmup_factor = (step + 1) / WARMUP_STEP_COUNT
    decay_factor = max((1 - progress) / DECAY_FRACTION, MIN_LEARNING_RATE_FACTOR)
    return hyperparameters.learning_rate * min(warmup_factor, decay_factor, 1)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalized updates (Jordan et al. 2024).

    torch.optim.Muon rejects convolution weights, and computes in bfloat16 even where that is
    emulated.
    """

    def __init__(
        self, parameters: list[nn.Parameter], learning_rate: float, dtype: torch.dtype
    ) -> None:
        super().__init__(parameters, {"lr": learning_rate})
        self._orthogonalize = CudaGraphFunction(functools.partial(_orthogonalize_updates, dtype))

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if not weights:
            return
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        momenta = [self.state[weight]["momentum"] for weight in weights]
        gradients = [weight.grad for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
        updates = self._orthogonalize(list(torch._foreach_lerp(gradients, momenta, MUON_MOMENTUM)))
        torch._foreach_mul_(weights, 1 - group["lr"] * MUON_WEIGHT_DECAY)
        torch._foreach_sub_(weights, updates, alpha=group["lr"])


def _orthogonalize_updates(dtype: torch.dtype, updates: list[Tensor]) -> list[Tensor]:
    """Orthogonalize each update as a matrix, in one batch per matrix shape."""
    matrices = [update.movedim(1, -1).flatten(1) for update in updates]
    results_by_shape = {}
    for shape in {matrix.shape for matrix in matrices}:
        batch = torch.stack([matrix for matrix in matrices if matrix.shape == shape])
        scale = MUON_UPDATE_RMS * max(shape) ** 0.5
        results = scale * _iterate_newton_schulz(batch.to(dtype)).float()
        results_by_shape[shape] = iter(results.contiguous())
    return [
        next(results_by_shape[matrix.shape]).view_as(update.movedim(1, -1)).movedim(-1, 1)
        for matrix, update in zip(matrices, updates, strict=True)
    ]


def _iterate_newton_schulz(matrices: Tensor) -> Tensor:
    """Move the singular values of each matrix in a batch close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _iterate_newton_schulz(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(NEWTON_SCHULZ_ITERATION_COUNT):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


class _ScheduledOptimizer(NamedTuple):
    optimizer: torch.optim.Optimizer
    stage_index: int = 0
    """The stage, from 0, with which its learning rate schedule starts."""
    rate_factor: float = 1.0


class CombinedOptimizer:
    """The optimizers of a model and its optional discriminator."""

    def __init__(
        self,
        model: HarmonizationModel,
        discriminator: nn.Module | None,
        hyperparameters: Hyperparameters,
        use_bfloat16: bool,
    ) -> None:
        model_optimizers = _create_model_optimizers(model, hyperparameters, use_bfloat16)
        self._optimizers = [_ScheduledOptimizer(optimizer) for optimizer in model_optimizers]
        second_stage_parameters = model.get_second_stage_parameters()
        if second_stage_parameters:
            adam = _create_adam(second_stage_parameters)
            self._optimizers.append(_ScheduledOptimizer(adam, stage_index=1))
        if discriminator is not None:
            # Low momentum, because the distribution of the model's outputs keeps changing.
            adam = torch.optim.Adam(
                discriminator.parameters(), betas=(0.5, 0.99), eps=1e-6, fused=True
            )
            factor = DISCRIMINATOR_LEARNING_RATE_FACTOR
            self._optimizers.append(_ScheduledOptimizer(adam, rate_factor=factor))
        self._estimator_decay = hyperparameters.estimator_decay
        self._estimator_stage_index = 1 if second_stage_parameters else 0
        self._estimator_weights = [
            weight for weight in model.get_light_estimator_parameters() if weight.ndim > 1
        ]

    @torch.no_grad()
    def step(self, learning_rates: Sequence[float]) -> None:
        """`learning_rates` are those of the schedules that start with stage 1 and with stage 2."""
        # Decoupled weight decay, applied here because it spans both Muon's and Adam's parameters.
        decayed: list[Tensor] = [
            weight for weight in self._estimator_weights if weight.grad is not None
        ]
        if decayed and self._estimator_decay:
            estimator_rate = learning_rates[self._estimator_stage_index]
            torch._foreach_mul_(decayed, 1 - estimator_rate * self._estimator_decay)
        for optimizer, stage_index, rate_factor in self._optimizers:
            (group,) = optimizer.param_groups
            group["lr"] = learning_rates[stage_index] * rate_factor
            optimizer.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer, *_ in self._optimizers]

    def load_state_dict(self, states: Sequence[dict[str, Any]]) -> None:
        for (optimizer, *_), state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(state)


def _create_model_optimizers(
    model: HarmonizationModel, hyperparameters: Hyperparameters, use_bfloat16: bool
) -> list[torch.optim.Optimizer]:
    learning_rate = hyperparameters.learning_rate
    excluded = set(model.get_second_stage_parameters())
    parameters = [weight for weight in model.parameters() if weight not in excluded]
    if hyperparameters.optimizer == "adam":
        return [torch.optim.Adam(parameters, learning_rate, fused=True)]
    hidden_weights = set(model.get_hidden_weights())
    if not hyperparameters.panorama_views:
        # With Muon, the light estimator overfits to the few locations of a dataset.
        hidden_weights -= set(model.get_light_estimator_parameters())
    muon_parameters = [weight for weight in parameters if weight in hidden_weights]
    adam = _create_adam([weight for weight in parameters if weight not in hidden_weights])
    dtype = torch.bfloat16 if use_bfloat16 else torch.float32
    return [Muon(muon_parameters, learning_rate, dtype), adam] if muon_parameters else [adam]


def _create_adam(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.Adam(parameters, betas=(0.9, 0.99), eps=1e-6, fused=True)


class MovingAverage:
    """A copy of a model that averages its weights over the last `window_fraction` of all steps."""

    def __init__(self, source_model: HarmonizationModel, window_fraction: float) -> None:
        self.model = copy.deepcopy(source_model).eval().requires_grad_(False)
        self._window_fraction = window_fraction
        self._averages: list[Tensor] = list(self.model.parameters())
        self._sources: list[Tensor] = list(source_model.parameters())
        self._source_model = source_model

    @torch.no_grad()
    def update_weights(self, step: int) -> None:
        torch._foreach_lerp_(self._averages, self._sources, 1 / (1 + self._window_fraction * step))
        # Buffers, such as the running statistics of batch normalization, are averages already.
        if buffers := list(self.model.buffers()):
            torch._foreach_copy_(buffers, list(self._source_model.buffers()))
