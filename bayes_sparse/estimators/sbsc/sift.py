"""SIFT descriptors of small images, at fixed keypoints."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import validate_data

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import DataWarning, warn
from bayes_sparse._runtime.settings import current_settings
from bayes_sparse._runtime.threads import thread_map

_SIDE = 32  # Pixels across each cell of the grid, after resizing.
_FRAME = 4  # Pixels of background around the image.
_KEYPOINT_SIZE = _SIDE / 5.6  # A descriptor spans six times this.
_BLUR = 1.0  # OpenCV's 1.6 wipes out detail that so small an image needs.
_DESCRIPTOR_LENGTH = 128
_MAX_GRID = 32
# Pillow's modes whose channels are not grey or RGB, and the mode that shows each.
_OTHER_COLOUR_MODES = dict.fromkeys(("P", "PA", "RGBa"), "RGBA") | dict.fromkeys(
    ("CMYK", "YCbCr", "HSV", "LAB", "RGBX"), "RGB"
)
_LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601


class SIFTFeatures(TransformerMixin, BaseEstimator):
    """Describe each image by SIFT descriptors at fixed places; each row has unit length.

    Images may be an array (n, height, width) or (n, height, width, channels), a list of images of
    any sizes, or flat rows. The smallest is 1×1. Colour (RGB or RGBA) becomes grey. Each image is
    stretched from its own darkest to its own brightest value, so the pixel range does not matter,
    and a blank image gives zeros and a warning.

    Parameters
    ----------
    image_shape : (height, width) or (height, width, channels), optional
        How to fold flat rows, read row by row. Without it, a row is the squarest grey image that
        has that many pixels and is at least as tall as wide: 256 is 16×16, and 128 is 16×8.
    grid : int
        Descriptors along each side, for 128·grid² features. 1 suits characters and 3 suits faces.
    power : float
        Each entry is raised to it. 1 is plain SIFT, and 0.5 is RootSIFT.
    n_jobs : int, optional
        Threads; -1 is every core.
    """

    def __init__(
        self,
        image_shape: Sequence[int] | None = None,
        grid: int = 1,
        *,
        power: float = 0.35,
        n_jobs: int | None = None,
    ) -> None:
        self.image_shape = image_shape
        self.grid = grid
        self.power = power
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> "SIFTFeatures":
        """Check the options and the images. Nothing is learned."""
        self._images(X, reset=True)
        return self

    def transform(self, X: Any) -> Array:
        """Features of shape (n_images, 128·grid²)."""
        images = self._images(X, reset=False)
        features = np.empty((len(images), _DESCRIPTOR_LENGTH * self.grid**2))

        def describe_block(start: int) -> None:
            rows = slice(start, start + 64)
            features[rows] = _describe(images[rows], self.grid, self.power)

        n_jobs = current_settings().n_jobs if self.n_jobs is None else self.n_jobs
        thread_map(describe_block, range(0, len(images), 64), n_jobs)
        if len(blank := np.flatnonzero(~features.any(axis=1))):
            warn(
                f"{len(blank):,} of {len(images):,} images are blank, so their features are all "
                f"zero. The first is image {blank[0]}, counting from 0.",
                DataWarning,
            )
        return features

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names sift0, sift1 and so on."""
        return np.array([f"sift{j}" for j in range(_DESCRIPTOR_LENGTH * self.grid**2)], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.three_d_array = True
        return tags

    def _images(self, X: Any, reset: bool) -> Any:
        if not isinstance(self.grid, Integral) or not 1 <= self.grid <= _MAX_GRID:
            raise ValueError(f"grid must be an integer from 1 to {_MAX_GRID}, not {self.grid!r}.")
        if not isinstance(self.power, Real) or not 0 < self.power <= 2:
            raise ValueError(f"power must be above 0 and at most 2, not {self.power!r}.")
        if _holds_images(X):
            if len(X) == 0:
                raise ValueError("X holds no images.")
            if reset:
                vars(self).pop("n_features_in_", None)
                vars(self).pop("feature_names_in_", None)
            return [_checked_image(image, number) for number, image in enumerate(X)]
        rows = validate_data(self, X, reset=reset)
        return rows.reshape(len(rows), *self._shape_of_rows(rows.shape[1]))

    def _shape_of_rows(self, n_pixels: int) -> tuple[int, ...]:
        if self.image_shape is None:
            width = max(w for w in range(1, int(n_pixels**0.5) + 1) if n_pixels % w == 0)
            return n_pixels // width, width
        shape = tuple(np.atleast_1d(self.image_shape).tolist())
        if not all(isinstance(side, int) and side > 0 for side in shape) or not _is_image(shape):
            raise ValueError(
                "image_shape must be (height, width) or (height, width, channels) with 1 to 4 "
                f"channels, in positive integers, not {self.image_shape!r}."
            )
        if np.prod(shape) != n_pixels:
            raise ValueError(
                f"image_shape={shape} needs {np.prod(shape)} values in each row, but X has "
                f"{n_pixels}. Pass a single image as [image]."
            )
        return shape


def _holds_images(X: Any) -> bool:
    """Whether X is a sequence of images, rather than flat rows."""
    is_ragged = getattr(X, "ndim", 0) == 1 and getattr(X, "dtype", None) == np.dtype(object)
    if is_ragged or isinstance(X, list | tuple):
        return len(X) == 0 or np.ndim(next(iter(X))) >= 2
    return getattr(X, "ndim", 0) > 2


def _is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)


def _checked_image(image: Any, number: int) -> Array:
    if getattr(image, "mode", "") in _OTHER_COLOUR_MODES:
        image = image.convert(_OTHER_COLOUR_MODES[image.mode])
    pixels = np.asarray(image)
    if not _is_image(pixels.shape) or pixels.size == 0:
        raise ValueError(
            f"Image {number} has shape {pixels.shape}. An image is (height, width) or (height, "
            "width, channels) with 1 to 4 channels, and the minimum size is 1×1."
        )
    if pixels.dtype.kind not in "buif":
        raise ValueError(f"Image {number} has dtype {pixels.dtype}; pixels must be real numbers.")
    if not np.isfinite(pixels).all():
        cause = "NaN" if np.isnan(pixels).any() else "infinity"
        raise ValueError(f"Image {number} contains {cause}.")
    return pixels


def _grey(image: Array) -> Array:
    """Grey levels stretched to [0, 1]; all zero if the image is blank."""
    image = image.astype(np.float64) / 4  # So that no difference of two pixels overflows.
    if image.ndim == 3:
        channels = image
        image = channels[..., :3] @ _LUMA if channels.shape[2] >= 3 else channels[..., 0]
        if channels.shape[2] in (2, 4) and np.ptp(channels[..., -1]) > 0:
            # Transparent pixels take the shade that contrasts with the visible ones.
            opacity, image = _stretched(channels[..., -1]), _stretched(image)
            background = float(np.average(image, weights=opacity) < 0.5)
            image = opacity * image + (1 - opacity) * background
    return _stretched(image)


def _stretched(image: Array) -> Array:
    low, high = image.min(), image.max()
    is_blank = high - low <= 1e-14 * abs(high)
    return np.zeros_like(image) if is_blank else (image - low) / (high - low)


def _framed(grey: Array, side: int) -> Array:
    """8-bit pixels, resized to a square and framed, so that a stroke at the border has an edge."""
    import cv2

    if max(grey.shape) > side:  # Averaging first stops fine detail from aliasing.
        smaller = (min(grey.shape[1], side), min(grey.shape[0], side))
        grey = _stretched(cv2.resize(grey, smaller, interpolation=cv2.INTER_AREA))
    border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    shades = np.concatenate([grey.ravel(), *[border] * (grey.size // len(border))])
    background = np.sort(shades)[len(shades) // 2]
    zoom = side / np.array(grey.shape[::-1])
    placement = np.column_stack([np.diag(zoom), _FRAME + (zoom - 1) / 2])
    size = (side + 2 * _FRAME,) * 2
    # OpenCV warps in single precision. Rounding first gives it the same input in any pixel range.
    levels = np.floor((grey - background) * 4080 + 0.50123).astype(np.float32)
    framed = cv2.warpAffine(levels, placement, size, flags=cv2.INTER_CUBIC) / 16
    return np.clip(framed + np.floor(255 * background + 0.50123) + 0.5, 0, 255).astype(np.uint8)


def _describe(images: Any, grid: int, power: float) -> Array:
    import cv2

    centres = _FRAME + _SIDE * (np.arange(grid) + 0.5)
    keypoints = [cv2.KeyPoint(x, y, _KEYPOINT_SIZE, 0) for y in centres for x in centres]
    sift = cv2.SIFT.create(sigma=_BLUR)
    descriptors = np.array(
        [sift.compute(_framed(_grey(image), _SIDE * grid), keypoints)[1] for image in images], float
    )
    return _unit(_unit(descriptors**power).reshape(len(images), -1))


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)
