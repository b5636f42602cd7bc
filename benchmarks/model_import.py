"""Peak memory and CPU time of importing a scan, by its triangle count.

    python -m benchmarks.model_import [--triangle-counts 1000000 2000000]

The scan is a vertex-colored torus in a binary PLY file.
"""

import tempfile
from pathlib import Path

import numpy as np
import tyro
from plyfile import PlyData, PlyElement

from benchmarks.harness import measure_command


def write_torus(path: Path, triangle_count: int) -> None:
    side_count = round((triangle_count / 2) ** 0.5)
    major, minor = np.indices((side_count, side_count)).reshape(2, -1) * 2 * np.pi / side_count
    radii = 0.6 + 0.2 * np.cos(minor)
    positions = np.float32([radii * np.cos(major), 0.2 * np.sin(minor), radii * np.sin(major)])
    colors = np.uint8(128 + 100 * np.sin([major, minor, major + minor]))
    vertices = np.rec.fromarrays([*positions, *colors], names="x,y,z,red,green,blue")
    grid = np.arange(side_count**2, dtype="<i4").reshape(side_count, side_count)
    quads = np.dstack([np.roll(grid, shift, (0, 1)) for shift in ((0, 0), (1, 0), (1, 1), (0, 1))])
    faces = np.zeros(2 * side_count**2, [("count", "u1"), ("indices", "<i4", 3)])
    faces["count"], faces["indices"] = 3, quads[..., (0, 1, 2, 0, 2, 3)].reshape(-1, 3)
    header = PlyData([PlyElement.describe(vertices, "vertex")], byte_order="<").header
    face_header = f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    header = header.replace("end_header", face_header)
    path.write_bytes(header.encode() + vertices.tobytes() + faces.tobytes())


def main(triangle_counts: tuple[int, ...] = (1_000_000, 2_000_000)) -> None:
    for triangle_count in triangle_counts:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "scan.ply")
            write_torus(path, triangle_count)
            cost = measure_command("assets", "add", Path(directory, "library"), path)
            print(f"{triangle_count:,} triangles: {cost.cpu_s:.0f} CPU s, {cost.peak_mb:,.0f} MB")


if __name__ == "__main__":
    tyro.cli(main)
