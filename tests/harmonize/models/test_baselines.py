import pytest
import torch

from harmonize.models.baselines import (
    DomainDiscriminator,
    RegionAwareNorm,
    create_dovenet,
    create_rainnet,
)


@pytest.fixture
def mask():
    torch.manual_seed(0)
    mask = torch.zeros(2, 1, 80, 32)
    mask[..., 16:48, 8:24] = 1
    return mask


def test_rain_gives_the_foreground_the_statistics_of_the_background(mask):
    features = torch.randn(2, 1, 80, 32) * (1 + 4 * mask) + 3 * mask
    result, is_figure = RegionAwareNorm(1)(features, mask)[0], mask[0] > 0
    expected = torch.std_mean(features[0][~is_figure], correction=0)
    actual = torch.std_mean(result[is_figure], correction=0)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_domain_encoder_ignores_pixels_outside_its_region(mask):
    discriminator, image = DomainDiscriminator().eval(), torch.rand(2, 3, 80, 32)
    actual = discriminator._encode_regions(image * mask, mask)
    torch.testing.assert_close(actual, discriminator._encode_regions(image, mask))


@pytest.mark.parametrize("create_network", [create_dovenet, create_rainnet])
def test_baseline_learns_to_remove_a_color_cast(mask, create_network):
    network, target = create_network(4), torch.full((2, 3, 80, 32), 0.5)
    composite = target + torch.tensor([0.2, -0.2])[:, None, None, None] * mask
    optimizer, losses = torch.optim.Adam(network.parameters(), 1e-2), []
    for _ in range(40):
        losses.append((network(composite, mask) - target).square().mean())
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.2 * losses[0]
