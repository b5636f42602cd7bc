"""Running every method on every example of a source, and scoring the images."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harmonize.evaluation.config import EvaluationConfig
from harmonize.evaluation.methods import Method, create_method, create_methods
from harmonize.evaluation.results import (
    DIFFERENCE_METRIC,
    EvaluationResult,
    ProtocolInfo,
    ScoredExample,
)
from harmonize.evaluation.sources import EvaluationExample, ExampleSource, open_source
from harmonize.inference import Harmonizer
from harmonize.photos.photo import convert_bit_depth
from shadeforge_core.errors import InvalidArgumentError
from shadeforge_core.imaging.color import PixelArray
from shadeforge_core.progress import track_progress


class Evaluator:
    """Scores `methods` on `source`. The unchanged composite is always the first row.

    With `reference`, each method also gets its paired difference from that one.
    """

    def __init__(
        self,
        source: ExampleSource,
        methods: Mapping[str, Method],
        config: EvaluationConfig,
        reference: str | None = None,
    ) -> None:
        self.source, self.config, self.reference = source, config, reference
        self.methods = {"composite": create_method(lambda example: example.composite), **methods}

    def score_methods(self) -> EvaluationResult:
        source, protocol = self.source, self.source.protocol
        if not source.has_targets:
            raise InvalidArgumentError(
                "Captured references are not aligned with the composites, so they cannot be "
                "scored. Request only a gallery, with `html`."
            )
        protocol_info = ProtocolInfo(
            name=protocol.name,
            rule=protocol.rule,
            split=source.split,
            layout=source.layout,
            lpips=protocol.lpips_backbone,
            restraint=self.config.uses_restraint,
            digest=source.digest,
            missing_tuples=source.missing_count,
            overlap=source.overlap,
            reference=self.reference,
        )
        scored_examples: list[ScoredExample] = []
        with track_progress("Scoring", len(source)) as advance:
            for scored_batch in source.map_batches(self._score_batch):
                scored_examples += scored_batch
                advance(len(scored_batch))
        return EvaluationResult(protocol_info, scored_examples, source.subset_order)

    def generate_images(
        self, batch: Sequence[EvaluationExample]
    ) -> Iterator[tuple[EvaluationExample, Iterator[PixelArray]]]:
        """Yield each example with its images, in the order of `methods`.

        Photos may be large, so images are produced lazily. Consume them before the next example.
        """
        outputs = [iter(method(batch)) for method in self.methods.values()]
        for example in batch:
            dtype = example.composite.dtype
            yield example, (convert_bit_depth(next(output), dtype) for output in outputs)

    def _score_batch(self, batch: Sequence[EvaluationExample]) -> list[ScoredExample]:
        scored_examples = []
        for example, images in self.generate_images(batch):
            scores = self.source.protocol.score_images(images, example.target, example.mask)
            scores_by_method = dict(zip(self.methods, scores, strict=True))
            if self.reference is not None:
                metric = self.source.protocol.ranking_metric
                for row in scores:
                    row[DIFFERENCE_METRIC] = row[metric] - scores_by_method[self.reference][metric]
            scored_examples.append(ScoredExample(example.info, scores_by_method))
        return scored_examples


def create_evaluator(
    directory: Path, harmonizer: Harmonizer, config: EvaluationConfig
) -> Evaluator:
    """Create an evaluator of `harmonizer` and the baselines, on a dataset or image directory."""
    source = open_source(directory, config)
    source.exclude_training_assets({"model": harmonizer.model.training_assets})
    return Evaluator(source, create_methods(source, harmonizer, config), config)


def evaluate_model(
    directory: Path, harmonizer: Harmonizer, config: EvaluationConfig
) -> EvaluationResult:
    return create_evaluator(directory, harmonizer, config).score_methods()
