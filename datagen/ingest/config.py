"""Supported file types and size limits."""

PANORAMA_SUFFIXES = (".hdr", ".exr")
USD_SUFFIXES = (".usd", ".usda", ".usdc", ".usdz")
MODEL_SUFFIXES = (".glb", ".gltf", ".obj", ".fbx", ".ply", ".stl", ".blend", *USD_SUFFIXES)
FIGURE_SUFFIX = ".figure"

MAX_MODEL_FILE_GB = 4
MAX_TRIANGLES = 20_000_000
IMPORT_BYTES_PER_TRIANGLE = 1_200  # peak, from benchmarks/model_import.py
MAX_TEXTURE_PX = 16_384
MAX_TRAINING_PANORAMAS = 5_000  # training holds its extra panoramas in memory
