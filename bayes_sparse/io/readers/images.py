"""A folder of images with one subfolder per class, a plain folder of images, or one image."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.io import limits
from bayes_sparse.io.dataset import Dataset, Request, quoted, some
from bayes_sparse.io.labels import typed_labels
from bayes_sparse.io.text import clean

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "PPM", "WEBP")  # None calls another program.
_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pgm", ".ppm", ".pbm", ".pnm"),
}
_NEARLY_WHITE = 0.9
_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx"}


def is_image(path: Path) -> bool:
    return path.suffix.casefold() in _SUFFIXES


def read_images(path: Path, request: Request) -> Dataset:
    root = path if path.is_dir() else path.parent
    files = list(_files(path, set())) if path.is_dir() else [path]
    names = [file.relative_to(root) for file in files if is_image(file)]
    if not names:
        raise ValueError(f"the folder has no images ({', '.join(sorted(_SUFFIXES))}).")
    if others := [file.relative_to(root).as_posix() for file in files if not is_image(file)]:
        request.warn(f"Left out the files that are not images: {some(others)}.")
    labels = _labels(names) if request.wants_labels else None

    # Headers first, so that nothing is decoded unless everything fits.
    sizes = []
    for name in names:
        with _opened(root, name) as image:
            sizes.append(image.width * image.height)
    limits.require_reading_memory(sum(sizes) * 16)
    images = []
    for name in names:
        with _opened(root, name) as image:
            images.append(_deep_pixels(root / name) if _is_deep_colour(image) else _pixels(image))
    alike = len({(image.shape, image.dtype) for image in images}) == 1
    ids = np.array([clean(name.as_posix()) for name in names])
    return Dataset(np.stack(images) if alike else images, y=labels, ids=ids)


def _files(folder: Path, visited: set[str]) -> Iterator[Path]:
    if (real := os.path.realpath(folder)) in visited:  # A link back up the tree.
        return
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name.casefold() in _CLUTTER:
            continue
        yield from _files(entry, visited | {real}) if entry.is_dir() else [entry]


def _labels(names: list[Path]) -> Array:
    if loose := [name for name in names if len(name.parts) == 1]:
        raise ValueError(
            f"{some(loose, 3)} must be in a subfolder named after the class, to have a label."
        )
    texts = [clean(name.parts[0]) for name in names]
    whole = [text.isascii() and text.isdecimal() for text in texts]
    return typed_labels(texts, np.array(texts, float) if all(whole) else np.array([np.nan]))


@contextmanager
def _opened(root: Path, name: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # Our own limit on size is lower.
            if not (root / name).is_file():
                raise ValueError("it is not a regular file")
            with Image.open(root / name, formats=_FORMATS) as image:
                if image.width * image.height > limits.MAX_IMAGE_PIXELS:
                    raise Image.DecompressionBombError(f"{image.width:,} x {image.height:,}")
                # A camera's JPEG may carry previews as further frames.
                if (pages := getattr(image, "n_frames", 1)) > 1 and image.format != "MPO":
                    raise ValueError(f"it has {pages} pages or frames, and a file is one sample")
                yield image
    except Image.DecompressionBombError as error:
        size = str(error).partition(" exceeds")[0]
        raise ValueError(
            f"the image {quoted(name)} declares too large a size: {size}. The limit is "
            f"{limits.MAX_IMAGE_PIXELS:,} pixels."
        ) from error
    except Exception as error:  # Decoders raise nearly anything on a damaged file.
        raise ValueError(
            f"the image {quoted(name)} cannot be read ({error}). Replace or remove it."
        ) from error


def _pixels(image: Image.Image) -> Array:
    """Grey or RGB pixels, as a viewer shows them: upright, and on a plain background."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        return np.array(image)
    is_grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        image = image.convert("RGBA")
        shade = 255 * _background(np.array(image) / 255)
        image = Image.alpha_composite(Image.new("RGBA", image.size, (shade,) * 3), image)
    return np.array(image.convert("L" if is_grey else "RGB"))


def _background(rgba: Array) -> int:
    """1 for white, unless white would hide what is drawn; then 0 for black."""
    opacity = rgba[..., 3]
    return int(
        not opacity.any() or np.average(rgba[..., :3].mean(2), weights=opacity) < _NEARLY_WHITE
    )


def _is_deep_colour(image: Image.Image) -> bool:
    """Whether it has 16 bits to a channel, of which Pillow would keep 8."""
    decoder, _, _, arguments = (getattr(image, "tile", None) or [("", 0, 0, "")])[0]
    is_deep = ";16" in str(arguments) or (decoder == "ppm" and arguments[-1] > 255)
    return is_deep and image.mode in ("RGB", "RGBA") and image.format != "BMP"


def _deep_pixels(path: Path) -> Array:
    import cv2

    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("its 16-bit colours are damaged or of an unknown kind")
    rgb = pixels[..., 2::-1]
    if pixels.shape[2] == 3:
        return rgb
    opacity = pixels[..., 3:] / 65535
    shade = 65535 * _background(pixels / 65535)
    return np.round(opacity * rgb + (1 - opacity) * shade).astype(np.uint16)
