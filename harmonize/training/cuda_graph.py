"""CUDA graph capture. A step has thousands of small kernels, so launch overhead dominates it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# Libraries allocate workspaces, and torch.compile compiles, during the first calls.
WARMUP_CALL_COUNT = 2


class CudaGraphFunction[Result]:
    """A function that is captured once per input shape and then replayed. A CPU calls it directly.

    Arguments are tensors, None, or nested lists and named tuples of them. `function` must stay on
    the GPU, be idempotent, and not branch on tensor values. Each call overwrites the last result.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self.function = function
        self._static_inputs: list[Tensor] = []

    def __call__(self, *arguments: Any) -> Result:
        inputs = _list_tensors(arguments)
        if not inputs[0].is_cuda:
            return self.function(*arguments)
        if [tensor.shape for tensor in inputs] != [tensor.shape for tensor in self._static_inputs]:
            self._capture_graph(_clone_tensors(list(arguments)))
        torch._foreach_copy_(self._static_inputs, inputs)
        self._graph.replay()
        return self._static_result

    def _capture_graph(self, arguments: list[Any]) -> None:
        self._static_inputs, self._graph = _list_tensors(arguments), torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARMUP_CALL_COUNT):
                self.function(*arguments)
        # thread_local: the data loader's thread keeps pinning memory during the capture.
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._static_result = self.function(*arguments)


def _list_tensors(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    return [tensor for item in value or () for tensor in _list_tensors(item)]


def _clone_tensors(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, Tensor):
        return value.clone()
    items = [_clone_tensors(item) for item in value]
    return items if isinstance(value, list) else value._make(items)
