import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from datagen.transport.atlas import Atlas


@given(st.lists(st.floats(0, 300), min_size=1, max_size=40), st.integers(0, 2**32))
def test_triangles_never_share_a_texel(resolutions, seed):
    atlas, rng = Atlas.pack(np.array(resolutions)), np.random.default_rng(seed)
    triangles = np.repeat(np.arange(len(resolutions)), 200)
    barycentrics = 0.001 + 0.997 * rng.dirichlet([0.3] * 3, len(triangles))
    uvs = np.einsum("tv,tvc->tc", barycentrics, atlas.compute_uvs()[triangles])
    columns, rows = (uvs * atlas.size - 1 / 6).astype(int).T
    owners = np.full(atlas.size[::-1], -1)
    owners[rows, columns] = triangles
    assert (owners[rows, columns] == triangles).all()
