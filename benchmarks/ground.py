"""Score the ground proposals on the held-out panoramas, beside fixed bands below the horizon.

python -m benchmarks.ground PANORAMAS
"""

import time
from pathlib import Path

import numpy as np
import tyro

from annotate.features import WORKING_WIDTH_PX
from annotate.proposals import GroundProposer
from assets_manifest.schema import GroundPolygon
from benchmarks.ground_labels import read_labels, score_proposals
from datagen.geometry.ground import compute_ground_elevation_deg
from shadeforge_core.imaging.hdr_io import read_panorama


def main(panoramas: Path, /, each: bool = False) -> None:
    """Score on the labelled panoramas in a directory; --each lists them one by one."""
    labels = read_labels(held_out=True)
    references = list(labels.values())
    print(f"{len(labels)} held-out panoramas; placements 3 to 15 m away")
    for max_distance_m in (15, 9, 5):
        top_deg = float(compute_ground_elevation_deg(max_distance_m, 1.4))
        title = f"band to {max_distance_m} m"
        band = (GroundPolygon(outline=((-180, top_deg), (180, top_deg), (180, -40), (-180, -40))),)
        print(f"{title:<14}{score_proposals([band] * len(references), references)}")
    for method in ("colour", "model"):
        start = time.perf_counter()
        proposer = GroundProposer(method)
        loading_s = time.perf_counter() - start
        proposals, times = [], []
        for name in labels:
            wall, cpu = time.perf_counter(), time.process_time()
            proposals.append(
                proposer.propose_polygons(read_panorama(panoramas / name, WORKING_WIDTH_PX))
            )
            times.append((time.perf_counter() - wall, time.process_time() - cpu))
        (wall, cpu), (max_wall_s, max_cpu_s) = np.median(times, axis=0), np.max(times, axis=0)
        print(f"{method:<14}{score_proposals(proposals, references)}")
        print(
            f"{'':<14}{wall:.2f} s each ({cpu:.2f} s of CPU), at most {max_wall_s:.2f} s "
            f"({max_cpu_s:.2f} s), after {loading_s:.1f} s of loading"
        )
        for name, proposal in zip(labels, proposals, strict=True) if each else ():
            print(f"  {name:<40}{score_proposals([proposal], [labels[name]])}")


if __name__ == "__main__":
    tyro.cli(main)
