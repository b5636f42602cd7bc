"""CPU time that one more method adds to scoring: `python -m benchmarks.scoring_cost DATASET`.

The methods return their input, so the time is that of the evaluator alone. LPIPS is off.
"""

import sys
import time

import cv2
import torch

import shadeforge

TUPLE_COUNT = 24
EXTRA_METHOD_COUNT = 8


def measure_ms_per_tuple(dataset: str, method_count: int) -> float:
    methods = {f"method_{index}": lambda image, mask: image for index in range(method_count)}
    start_time = time.process_time()
    table = shadeforge.evaluate(dataset, methods, limit=TUPLE_COUNT, lpips="off", device="cpu")
    return 1000 * (time.process_time() - start_time) / table["composite"]["all"]["tuples"]


def main(dataset: str) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    measure_ms_per_tuple(dataset, 1)  # imports and caches
    one, more = (measure_ms_per_tuple(dataset, 1 + count) for count in (0, EXTRA_METHOD_COUNT))
    print(f"{shadeforge.open_dataset(dataset).settings.size}, per tuple:")
    print(f"  reading it, and scoring the three baselines and one method: {one:.1f} ms")
    print(f"  each further method: {(more - one) / EXTRA_METHOD_COUNT:.1f} ms")


if __name__ == "__main__":
    main(sys.argv[1])
