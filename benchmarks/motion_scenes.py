"""Makes synthetic clips whose motion is known: a view travels over a picture, and patches on it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

FPS, SECONDS, SIDES = 15, 4, np.array([640, 360])
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
CAMERAS = ("still", *DIRECTIONS, "forward", "backward", "clockwise", "anticlockwise")
LEAST_CONTRAST = 25  # A patch differs from the ground on its way by so many grey levels.


class Subject(NamedTuple):
    pixels: np.ndarray
    middle: np.ndarray  # Where it is on the ground, halfway through the clip.
    velocity: np.ndarray  # In the ground's pixels a second.
    direction: str


class Scene(NamedTuple):
    """The ground's origin is the picture's middle, which the view shows halfway through."""

    picture: np.ndarray
    camera: str
    speed: float  # From 0 for the slowest to 1 for the fastest.
    shaking: np.ndarray  # In pixels, for each frame.
    subjects: list[Subject]

    def view(self, time: float) -> np.ndarray:
        """Returns the matrix from the ground to the frame's pixels."""
        amount = (time - SECONDS / 2) * 10 ** (self.speed - 1)
        zoom = np.exp(0.15 * amount * {"forward": 1, "backward": -1}.get(self.camera, 0))
        turn = 12 * amount * {"clockwise": 1, "anticlockwise": -1}.get(self.camera, 0)
        matrix = cv2.getRotationMatrix2D((0, 0), turn, zoom)  # It turns content anticlockwise.
        shift = 70 * amount * np.array(DIRECTIONS.get(self.camera, (0, 0)))
        matrix[:, 2] = SIDES / 2 - shift + self.shaking[int(time * FPS + 1e-6)]
        return np.vstack([matrix, [0, 0, 1]])

    def placed(self, pixels: np.ndarray, middle: np.ndarray, time: float) -> np.ndarray:
        """Returns the matrix from a picture with its middle there to the frame's pixels."""
        x, y = middle - np.array(pixels.shape[1::-1]) / 2
        return (self.view(time) @ [[1, 0, x], [0, 1, y], [0, 0, 1]])[:2]

    def subject_at(self, subject: Subject, time: float) -> np.ndarray:
        middle = subject.middle + subject.velocity * (time - SECONDS / 2)
        return self.placed(subject.pixels, middle, time)

    def box(self, subject: Subject, time: float) -> np.ndarray:
        """Returns the subject's true box, from 0 to 1."""
        height, width, _ = subject.pixels.shape
        corners = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]])
        shown = corners @ self.subject_at(subject, time).T / SIDES
        return np.concatenate([shown.min(axis=0), shown.max(axis=0)]).clip(0, 1)

    def frames(self) -> Iterator[np.ndarray]:
        size = SIDES.tolist()
        for time in np.arange(SECONDS * FPS) / FPS:
            matrix = self.placed(self.picture, np.zeros(2), time)
            frame = cv2.warpAffine(self.picture, matrix, size, borderMode=cv2.BORDER_REFLECT)
            for subject in self.subjects:
                matrix = self.subject_at(subject, time)
                cv2.warpAffine(
                    subject.pixels, matrix, size, frame, borderMode=cv2.BORDER_TRANSPARENT
                )
            yield frame


def random_scene(
    rng: np.random.Generator, pictures: Sequence[np.ndarray], camera: str, subjects: int
) -> Scene:
    """Pans are of 7 to 70 pixels a second, zooms of 1.5 to 15%, and turns of 1.2 to 12 degrees."""
    picture = pictures[rng.integers(len(pictures))]
    scale = max(1.25 * SIDES / picture.shape[1::-1])
    picture = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    shaking = rng.choice([0, 1.0]) * rng.standard_normal((SECONDS * FPS, 2))
    scene = Scene(picture, camera, rng.random(), shaking, [])
    while len(scene.subjects) < subjects:
        if _is_plain_to_see(subject := _random_subject(rng, pictures), scene):
            scene.subjects.append(subject)
    return scene


def _random_subject(rng: np.random.Generator, pictures: Sequence[np.ndarray]) -> Subject:
    """Returns a patch of 12 to 120 pixels, at 12 to 120 pixels a second, within 25 degrees."""
    length = 12 * 10 ** rng.random()
    width, height = rng.permutation([round(length), round(max(length * rng.uniform(0.4, 1), 10))])
    source = pictures[rng.integers(len(pictures))]
    y, x = rng.integers(np.subtract(source.shape[:2], (height, width)))
    direction = rng.choice(list(DIRECTIONS))
    speed = max(12 * 10 ** rng.random(), length / 3)
    way = complex(*DIRECTIONS[direction]) * speed * np.exp(1j * np.radians(rng.uniform(-25, 25)))
    middle, pixels = SIDES * rng.uniform(-0.35, 0.35, 2), source[y : y + height, x : x + width]
    return Subject(pixels.copy(), middle, np.array([way.real, way.imag]), direction)


def _is_plain_to_see(subject: Subject, scene: Scene) -> bool:
    """Returns whether it is in view and alone for two seconds, and unlike the ground there."""
    grey = cv2.cvtColor(subject.pixels, cv2.COLOR_RGB2GRAY).astype(float)
    contrasts = []
    for time in np.linspace(1, SECONDS - 1, 9):
        box = scene.box(subject, time)
        others = (scene.box(other, time) for other in scene.subjects)
        if any(max(*(box[:2] - one[2:]), *(one[:2] - box[2:])) < 0.08 for one in others):
            return False
        if box.min() <= 0 or box.max() >= 1:
            return False
        middle = subject.middle + subject.velocity * (time - SECONDS / 2)
        centre = middle + np.array(scene.picture.shape[1::-1]) / 2
        ground = cv2.getRectSubPix(scene.picture, grey.shape[::-1], centre.tolist())
        contrasts.append(abs(grey - cv2.cvtColor(ground, cv2.COLOR_RGB2GRAY)).mean())
    return np.median(contrasts) >= LEAST_CONTRAST
