"""A slice of a split's tuples."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, overload

from datagen.dataset.sampler import TupleSpec

if TYPE_CHECKING:
    from datagen.dataset.reader import Sample, Tuples


class TupleSlice(Sequence["Sample"]):
    """The result of `tuples[start:stop:step]`. A sample is composed only when it is accessed."""

    def __init__(self, tuples: "Tuples", indices: range) -> None:
        self._tuples, self._indices, self.seed = tuples, indices, tuples.seed

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> "Sample": ...
    @overload
    def __getitem__(self, index: slice) -> "TupleSlice": ...
    def __getitem__(self, index: int | slice) -> "Sample | TupleSlice":
        if isinstance(index, slice):
            return TupleSlice(self._tuples, self._indices[index])
        return self._tuples[self._indices[index]]

    def __iter__(self) -> Iterator["Sample"]:
        return map(self._tuples.__getitem__, self._indices)

    def get_spec(self, index: int, epoch: int = 0) -> TupleSpec:
        return self._tuples.get_spec(self._indices[index], epoch)

    def compose_sample(self, spec: TupleSpec) -> "Sample":
        return self._tuples.compose_sample(spec)
