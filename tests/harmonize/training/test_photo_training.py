import pytest
import torch

from harmonize.data.dataset import CPU
from harmonize.data.ordinary_photos import OrdinaryPhotoDataset
from harmonize.data.photo_masks import list_masked_photos
from harmonize.models.backbone import QuantizedDINOv2
from harmonize.models.base import ModelOutput
from harmonize.models.config import MODEL_CONFIGS
from harmonize.models.registry import build_model
from harmonize.training.config import Hyperparameters
from harmonize.training.history import load_history
from harmonize.training.losses import GatedObjective, compute_confidence_loss
from harmonize.weights import load_model
from tests.support.image_layouts import write_masked_photos
from tests.support.known_models import make_model_input
from tests.support.training import encode_random_panorama, train_small_model


@pytest.fixture(scope="module")
def photo_directory(tmp_path_factory):
    return write_masked_photos(tmp_path_factory.mktemp("photos"), 8)


@pytest.fixture(scope="module")
def gated_run(photo_directory, tmp_path_factory):
    def fill_weights(backbone):
        backbone.embed.bias.fill_(0.25)

    directory, panoramas = tmp_path_factory.mktemp("run"), tmp_path_factory.mktemp("panoramas")
    (panoramas / "extra.exr").write_bytes(encode_random_panorama(0))
    options = {"photos": photo_directory, "panoramas": panoramas, "panorama_views": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(QuantizedDINOv2, "download_weights", fill_weights)
        train_small_model(directory, model="sidnet-photo", steps=50, **options)
    return directory


def test_tone_model_fits_a_batch_of_photos(photo_directory):
    torch.manual_seed(0)
    model, hyperparameters = build_model(MODEL_CONFIGS["sidnet-photo"]), Hyperparameters()
    photos = list_masked_photos(photo_directory)
    dataset = OrdinaryPhotoDataset(photos, [], model.config.preprocessing, seed=0)
    batch, objective = (
        dataset.read_batch(range(8)).compose(CPU),
        GatedObjective(model, hyperparameters),
    )
    optimizer, losses = torch.optim.Adam(model.parameters(), 3e-3), []
    for _ in range(40):
        optimizer.zero_grad()
        losses.append(objective.compute_photo_losses(batch, stage=1)["photos"])
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.7 * losses[0]


def test_albedo_loss_decreases(gated_run):
    values = [entry.losses["albedo"] for entry in load_history(gated_run).points]
    assert sum(values[-10:]) < 0.9 * sum(values[:10])


def test_pretrained_features_stay_frozen(gated_run):
    assert load_model(gated_run).background_encoder.backbone.embed.bias.eq(0.25).all()


@pytest.mark.parametrize("model", ["sidnet-small", "parametric"])
def test_other_models_train_on_photos_in_both_stages(model, photo_directory, tmp_path):
    options = {"steps": 2, "first_stage_share": 0.5, "photos": photo_directory}
    history = train_small_model(tmp_path, model=model, **options).history
    assert [entry.stage for entry in history.points if entry.losses["photos"] > 0] == [1, 2]


@pytest.mark.parametrize(("is_mismatched", "expected_sign"), [(True, -1), (False, 1)])
def test_confidence_is_raised_only_for_a_change_that_helps(is_mismatched, expected_sign):
    model_input, confidence = make_model_input(), torch.full([2], 0.5, requires_grad=True)
    image = model_input.foreground / 2
    output = ModelOutput.from_image(model_input, image)._replace(confidence=confidence)
    target = image if is_mismatched else model_input.foreground
    compute_confidence_loss(output, model_input, target).backward()
    assert confidence.grad.sign().tolist() == [expected_sign] * 2
