import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayes_sparse as bs

DIGITS = load_digits()
IMAGES = DIGITS.images[:30]
describe = bs.SIFTFeatures().transform


@parametrize_with_checks([bs.SIFTFeatures()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_features_tell_digits_apart():
    X, y = describe(DIGITS.images[:600]), DIGITS.target[:600]
    assert KNeighborsClassifier(1).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95


@pytest.mark.parametrize(
    "form",
    [
        IMAGES / 16,
        IMAGES / 8 - 1,
        (IMAGES / 48).astype("f4"),
        (IMAGES * 15).astype(np.uint8),
        (IMAGES * 15 - 128).astype(np.int8),
        IMAGES * 1e300,
        IMAGES * 1e-300,
        list(IMAGES),
        IMAGES.tolist(),
        IMAGES.reshape(30, 64),
        IMAGES[..., None],
        np.stack([IMAGES] * 3, axis=-1),
        np.stack([IMAGES] * 3 + [np.full_like(IMAGES, 255)], axis=-1),
        [Image.fromarray(image.astype(np.uint8)) for image in IMAGES],
    ],
    ids=range(14),
)
def test_pixel_range_and_container_do_not_matter(form):
    np.testing.assert_array_equal(bs.SIFTFeatures().fit_transform(form), describe(IMAGES))


def test_a_drawing_held_only_in_the_alpha_channel_is_seen():
    black_ink = np.stack([0 * IMAGES] * 3 + [IMAGES], axis=-1)
    np.testing.assert_allclose(describe(black_ink), describe(-IMAGES), atol=1e-12)


@pytest.mark.parametrize("grid", [1, 3])
def test_any_sizes_give_unit_rows_of_one_width_and_blanks_give_zeros(grid):
    rng = np.random.default_rng(0)
    shapes = [(8, 8), (1, 9), (9, 1), (16, 8), (300, 200, 3), (2, 500)]
    blanks = [np.zeros((8, 8), np.uint8), np.full((40, 5, 3), 0.3), np.ones((1, 1))]
    with pytest.warns(bs.io.DataWarning, match="3 of 9 images are blank"):
        features = bs.SIFTFeatures(grid=grid).transform([*map(rng.random, shapes), *blanks])
    assert features.shape == (9, 128 * grid**2)
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), [1] * 6 + [0] * 3)


def test_each_cell_of_a_grid_describes_its_own_region():
    image = np.zeros((96, 96))
    image[4:12, 80:90] = 1
    cells = bs.SIFTFeatures(grid=3).transform([image]).reshape(3, 3, 128)
    assert np.argwhere(cells.any(axis=2)).tolist() == [[0, 2]]


def test_flat_rows_follow_image_shape_and_threads_change_nothing():
    images = np.random.default_rng(0).random((200, 4, 9, 3))
    flat = bs.SIFTFeatures((4, 9, 3), n_jobs=2).transform(images.reshape(200, -1))
    np.testing.assert_array_equal(flat, describe(images))


@pytest.mark.parametrize(
    ("options", "X", "cause"),
    [
        ({}, [np.ones((3, 3)), np.full((3, 3), np.nan)], "Image 1 contains NaN"),
        ({}, np.full((1, 3, 3), np.inf), "infinity"),
        ({}, np.ones((1, 0, 4)), "minimum size is 1×1"),
        ({}, np.ones((1, 3, 8, 8)), "channels"),
        ({}, np.full((1, 2, 2), "a"), "real numbers"),
        ({}, [], "no images"),
        ({"image_shape": (4, 4)}, np.ones((2, 15)), "needs 16 values"),
        ({"image_shape": 16}, np.ones((2, 16)), "image_shape must"),
        ({"grid": 0}, IMAGES, "grid"),
        ({"power": 0}, IMAGES, "power"),
    ],
)
def test_bad_input_is_named(options, X, cause):
    with pytest.raises(ValueError, match=cause):
        bs.SIFTFeatures(**options).fit(X)


@pytest.mark.filterwarnings("ignore:1 of 1 images are blank")
@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=3, max_side=4),
        elements=st.floats(allow_nan=False, allow_infinity=False),
    )
)
def test_any_finite_image_gives_a_unit_or_zero_row(image):
    assert round(np.linalg.norm(describe([image])), 9) in (0, 1)
