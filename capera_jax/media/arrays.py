"""Lets an array of frames be read as a video is."""

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image

from capera_jax.errors import MediaError
from capera_jax.media.pictures import Frame, Picture, Render, Scaler, T, as_square


class ArrayVideo:
    """Holds RGB bytes of shape (frames, height, width, 3), or (height, width, 3) for a photo."""

    def __init__(self, array: np.ndarray, fps: float, name: str) -> None:
        fits = array.ndim in (3, 4) and array.shape[-1] == 3 and array.size
        if not fits or array.dtype != np.uint8:
            raise MediaError(
                f"{name} is {array.dtype} of shape {array.shape}. Give RGB frames as uint8 of "
                "shape (frames, height, width, 3), or (height, width, 3) for a photo."
            )
        self._frames, self._fps = array.reshape(-1, *array.shape[-3:]), fps
        self.duration = len(array) / fps if array.ndim == 4 else 0.0
        self.sides = array.shape[-2], array.shape[-3]

    def frames(self, times: Iterable[float], size: int, resample: str) -> Iterator[Frame]:
        """Yields the frame on screen at each time, in seconds, resized without a crop."""
        return (self.read(time, as_square(size, resample)) for time in times)

    def read(self, time: float, render: Render[T]) -> T:
        """Returns what `render` makes of the frame that is on screen at a time."""
        # The margin keeps a time such as 29 / 100, at 100 a second, from rounding down.
        shown = min(int(time * self._fps + 1e-6), len(self._frames) - 1)
        return render(Picture(shown / self._fps, Image.fromarray(self._frames[shown]), Scaler()))
