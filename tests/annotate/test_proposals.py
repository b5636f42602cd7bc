import huggingface_hub.constants
import numpy as np
import pytest
import torch

from annotate.backbone import download_weights
from annotate.errors import BackboneUnavailableError
from annotate.previews import read_preview_source
from annotate.proposals import GroundProposer, propose_missing_ground
from annotate.tile_encoder import TileEncoder
from assets_manifest.library import Library
from assets_manifest.schema import Ground
from benchmarks.ground_labels import read_labels, score_proposals
from datagen.geometry.equirect import compute_pixel_angles
from datagen.geometry.ground import build_ground_shape, compute_ground_elevation_deg, is_on_ground
from datagen.ingest.builtin import add_builtin_panoramas
from shadeforge_core.imaging.hdr_io import read_panorama

ELEVATION_AT_5_M = compute_ground_elevation_deg(5, 1.4)
STANDING_ELEVATIONS = compute_ground_elevation_deg(np.geomspace(3.5, 8, 18)[:, None], 1.4)


@pytest.fixture(scope="module", params=["colour", "model"])
def proposer(request):
    try:
        return GroundProposer(request.param)
    except BackboneUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture
def offline_hub(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))


@pytest.fixture
def bundled_library(tmp_path, require_blender):
    library = Library(tmp_path / "bundled", create=True)
    add_builtin_panoramas(library)
    return library


def test_encoder_matches_transformers():
    from transformers import Dinov2Config, Dinov2Model

    try:
        weights_path = download_weights()
    except BackboneUnavailableError as error:
        pytest.skip(str(error))
    config = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    reference = Dinov2Model.from_pretrained(weights_path.parent, config=config).eval()
    images = np.random.default_rng(0).standard_normal((2, 3, 42, 70), np.float32)
    with torch.inference_mode():
        states = reference(torch.from_numpy(images), output_hidden_states=True).hidden_states
        expected = torch.cat([reference.layernorm(states[n][:, 1:]) for n in (8, 10)], -1).numpy()
    actual = TileEncoder(weights_path, (3, 5), (8, 10)).encode_tiles(images)
    relative_error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert relative_error < 0.05  # allows for bfloat16


def test_proposal_excludes_water_at_any_rotation_and_exposure(proposer, bundled_library):
    panorama = bundled_library.panoramas["venice_sunset"]
    radiance = read_panorama(bundled_library.get_source_path(panorama))
    for yaw_deg, gain in ((0, 1.0), (180, 1e-3)):
        rotated = np.roll(radiance, radiance.shape[1] * yaw_deg // 360, axis=1) * np.float32(gain)
        shape = build_ground_shape(proposer.propose_polygons(rotated))
        assert is_on_ground(shape, np.arange(150, 240) + yaw_deg, ELEVATION_AT_5_M).mean() > 0.5
        assert not is_on_ground(shape, np.arange(-50, 80) + yaw_deg, ELEVATION_AT_5_M).any()


@pytest.mark.parametrize("lower_gain", [0.0, 1.0])
def test_pure_sky_has_no_ground(proposer, lower_gain):
    elevation = np.broadcast_to(compute_pixel_angles(512)[1], (256, 512))[..., None]
    brightness = (1.5 - abs(elevation) / 90) * np.where(elevation < 0, lower_gain, 1)
    assert proposer.propose_polygons((brightness * [0.5, 0.7, 1.0]).astype(np.float32)) == ()


def test_accuracy_on_held_out_panoramas(proposer, reference_data_directory):
    labels = read_labels(held_out=True)
    names = sorted(labels)[::5]
    directory = reference_data_directory / "assets" / "panoramas"
    proposals = [proposer.propose_polygons(read_panorama(directory / name)) for name in names]
    score = score_proposals(proposals, [labels[name] for name in names])
    min_precision, min_recall = {"colour": (0.8, 0.3), "model": (0.95, 0.6)}[proposer.method]
    assert score.precision > min_precision
    assert score.recall > min_recall


@pytest.mark.usefixtures("offline_hub")
def test_auto_method_falls_back_to_color_offline(run_cli, bundled_library):
    result = run_cli("annotate", bundled_library.directory, "--auto")
    assert result.exit_code == 0
    assert "could not be downloaded" in result.stderr
    for panorama_id, panorama in bundled_library.panoramas.items():
        ground = bundled_library.load_ground(panorama_id)
        shape = build_ground_shape(ground.polygons)
        view_count = is_on_ground(shape, range(0, 360, 45), STANDING_ELEVATIONS).any(0).sum()
        # The two rooms have no floor 3.5 m from the camera.
        assert view_count in ([0] if panorama.lighting == "indoor" else range(3, 9)), panorama_id
        assert ground.state == "proposed"


@pytest.mark.usefixtures("offline_hub")
def test_model_method_fails_offline(run_cli, library):
    result = run_cli("annotate", library.directory, "--auto", "--method", "model")
    assert result.exit_code == 1
    assert "--method colour" in result.stderr
    assert library.load_ground("alley_1k") is None


def test_only_redo_replaces_proposals_and_nothing_replaces_edits(library):
    edited = Ground(state="edited")
    edited.save(library.get_ground_path("alley_1k"))
    Ground(state="proposed", camera_height_m=2).save(library.get_ground_path("beach_1k"))
    assert propose_missing_ground(library, method="colour").with_ground == ["court_1k"]
    assert not library.load_ground("beach_1k").polygons
    propose_missing_ground(library, method="colour", redo=True)
    assert library.load_ground("alley_1k") == edited
    replaced = library.load_ground("beach_1k")
    assert replaced.camera_height_m == 2
    shape = build_ground_shape(replaced.polygons)
    assert is_on_ground(shape, [-90, 180, 60], ELEVATION_AT_5_M).tolist() == [1, 1, 0]


def test_invalid_files_do_not_stop_other_proposals(run_cli, library):
    library.get_source_path(library.panoramas["alley_1k"]).unlink()
    corrupt_path = library.get_ground_path("beach_1k")
    corrupt_path.parent.mkdir()
    corrupt_path.write_text("<<<<<<< HEAD")
    result = run_cli("annotate", library.directory, "--auto", "--redo", "--method", "colour")
    assert result.exit_code == 1
    assert "alley_1k.exr" in result.stderr
    assert "beach_1k.json" in result.stderr
    assert library.load_ground("court_1k").polygons
    assert corrupt_path.read_text() == "<<<<<<< HEAD"


def test_threads_give_the_proposals_of_single_calls(proposer, bundled_library):
    thread_count = torch.get_num_threads()
    propose_missing_ground(bundled_library, method=proposer.method)
    assert torch.get_num_threads() == thread_count
    for panorama_id in list(bundled_library.panoramas)[:3]:
        radiance = read_preview_source(bundled_library, bundled_library.panoramas[panorama_id])
        expected = build_ground_shape(proposer.propose_polygons(radiance))
        actual = build_ground_shape(bundled_library.load_ground(panorama_id).polygons)
        assert actual.symmetric_difference(expected).area <= 0.02 * expected.area
