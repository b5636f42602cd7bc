"""The part of Cycles' Principled BSDF that the engine renders: Lambert under one GGX lobe."""

from __future__ import annotations

import math
from dataclasses import dataclass

import drjit as dr
import mitsuba as mi

from datagen.transport.backend import GOLDEN_STEP, average_channels, to_unit_interval

# A narrower lobe would fall between the tiles. Only small parts, such as eyes, are clamped.
MIN_ROUGHNESS = 0.15
ALBEDO_SAMPLE_COUNT = 48
# At this view cosine the directional albedo is close to its hemispherical mean.
MEAN_COSINE = 0.62


@dataclass
class GlossyLobe:
    """GGX with height-correlated masking. Reflectances include multiple scattering."""

    normal_reflectance: mi.Vector3f
    grazing_reflectance: mi.Float
    ior: mi.Float
    """Determines the Fresnel curve between the two reflectances."""
    alpha_squared: mi.Float


@dataclass
class Reflectance:
    """A material, as seen from one direction."""

    diffuse_albedo: mi.Vector3f
    glossy_albedo: mi.Vector3f
    lobe: GlossyLobe


def compute_fresnel_weight(cosine: mi.Float, ior: mi.Float) -> mi.Float:
    """Return the dielectric Fresnel term, rescaled to 0 at normal and 1 at grazing incidence."""
    g = dr.sqrt(dr.square(ior) - 1 + dr.square(cosine))
    a = (g - cosine) / (g + cosine)
    b = (cosine * (g + cosine) - 1) / (cosine * (g - cosine) + 1)
    at_normal = dr.square((ior - 1) / (ior + 1))
    return dr.clip((0.5 * dr.square(a) * (1 + dr.square(b)) - at_normal) / (1 - at_normal), 0, 1)


def evaluate_ggx(
    alpha_squared: mi.Float, view_cosine: mi.Float, light_cosine: mi.Float, half_cosine: mi.Float
) -> mi.Float:
    """Return the BSDF times `light_cosine`, without the Fresnel term."""
    distribution = alpha_squared / (
        math.pi * dr.square(dr.square(half_cosine) * (alpha_squared - 1) + 1)
    )
    masking = light_cosine * _compute_smith_root(alpha_squared, view_cosine)
    masking += view_cosine * _compute_smith_root(alpha_squared, light_cosine)
    is_valid = (view_cosine > 0) & (light_cosine > 0)
    return dr.select(is_valid, 0.5 * distribution * light_cosine / masking, 0)


def compute_reflectance(
    base_color: mi.Vector3f, gloss: mi.Vector4f, view_cosine: mi.Float
) -> Reflectance:
    """Layer the closures as Cycles does. `gloss` is a row of `MaterialSamples.gloss`."""
    roughness, metallic, ior, tint = gloss
    ior = dr.maximum(ior, 1.0001)
    alpha = dr.square(dr.maximum(roughness, MIN_ROUGHNESS))
    albedo, fresnel_albedo = _integrate_ggx(alpha, ior, dr.clip(view_cosine, 0.01, 1))
    mean_albedo, _ = _integrate_ggx(alpha, ior, mi.Float(MEAN_COSINE))

    def compute_multiscatter_gain(mean_fresnel: mi.Float) -> mi.Float:
        """Kulla and Conty's compensation for the energy that single scattering loses."""
        retained = mean_fresnel * mean_albedo / (1 - mean_fresnel * (1 - mean_albedo))
        return 1 + retained * (1 - albedo) / albedo

    dielectric = dr.minimum(dr.square((ior - 1) / (ior + 1)) * tint, 1)
    dielectric_gain = compute_multiscatter_gain(dr.lerp(dielectric, 1, 1 / 18))
    coating_albedo = dielectric_gain * (dielectric * albedo + (1 - dielectric) * fresnel_albedo)
    metal_gain = compute_multiscatter_gain(dr.lerp(base_color, 1, 1 / 21))
    is_front = view_cosine > 0  # a normal map can turn the normal away from the camera
    at_normal = dr.lerp(dielectric * dielectric_gain, base_color * metal_gain, metallic) & is_front
    at_grazing = dr.lerp(dielectric_gain, average_channels(metal_gain), metallic) & is_front
    return Reflectance(
        diffuse_albedo=base_color * ((1 - metallic) * dr.maximum(1 - coating_albedo, 0)),
        glossy_albedo=at_normal * albedo + (at_grazing - at_normal) * fresnel_albedo,
        lobe=GlossyLobe(at_normal, at_grazing, dr.lerp(ior, 1.5, metallic), dr.square(alpha)),
    )


def _compute_smith_root(alpha_squared: mi.Float, cosine: mi.Float) -> mi.Float:
    return dr.sqrt(dr.lerp(alpha_squared, 1, dr.square(cosine)))


@dr.syntax
def _integrate_ggx(
    alpha: mi.Float, ior: mi.Float, view_cosine: mi.Float
) -> tuple[mi.Float, mi.Float]:
    """Return the directional albedo with a Fresnel term of 1 and of `compute_fresnel_weight`.

    Visible normals are sampled by spherical caps (Dupuy and Benyoub, 2023).
    """
    view = mi.Vector3f(dr.safe_sqrt(1 - dr.square(view_cosine)), 0, view_cosine)
    stretched_view = dr.normalize(mi.Vector3f(alpha * view.x, 0, view.z))
    view_root = _compute_smith_root(dr.square(alpha), view_cosine)
    albedo, fresnel_albedo = dr.zeros(mi.Float, dr.width(alpha)), mi.Float(0)
    index = dr.zeros(mi.UInt32, dr.width(alpha))
    while index < ALBEDO_SAMPLE_COUNT:
        z = dr.lerp(1, -stretched_view.z, (mi.Float(index) + 0.5) / ALBEDO_SAMPLE_COUNT)
        sine, cosine = dr.sincos(math.pi * to_unit_interval(index * GOLDEN_STEP + 2**31))
        radius = dr.safe_sqrt(1 - dr.square(z))
        half = mi.Vector3f(radius * cosine, radius * sine, z) + stretched_view
        half = dr.normalize(half * mi.Vector3f(alpha, alpha, 1))
        half_cosine = dr.dot(half, view)
        light_cosine = dr.maximum(2 * half_cosine * half.z - view.z, 0)
        light_root = _compute_smith_root(dr.square(alpha), light_cosine)
        weight = light_cosine * (view.z + view_root) / ALBEDO_SAMPLE_COUNT
        weight /= light_cosine * view_root + view.z * light_root
        albedo += weight
        fresnel_albedo += weight * compute_fresnel_weight(half_cosine, ior)
        index += 1
    return albedo, fresnel_albedo
