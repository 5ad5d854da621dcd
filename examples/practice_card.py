"""Draws two short flights into card/, with made-up flight logs, for those who have no footage."""

import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path

import av
from PIL import Image, ImageDraw, ImageFilter

WIDTH, HEIGHT = 640, 360
RATE, SECONDS = 10, 5  # Each scene has this many frames a second, and lasts this long.

Scene = Callable[[int], Image.Image]  # Draws the frame of a given number.


def ground(colour: tuple[int, int, int], patch: tuple[int, int], frame: int) -> Image.Image:
    """Returns ground that is dappled with patches of the given size, and slides to the left."""
    image = Image.new("RGB", (WIDTH, HEIGHT), colour)
    pen, rng = ImageDraw.Draw(image), random.Random(0)
    for _ in range(1500):
        x, y = rng.uniform(-50, WIDTH + 100) - 2 * frame, rng.uniform(-30, HEIGHT)
        light = rng.uniform(0.75, 1.25)
        shade = tuple(round(channel * light) for channel in colour)
        pen.ellipse((x, y, x + patch[0], y + patch[1]), shade)
    return image


def road(frame: int) -> Image.Image:
    """Draws a red truck on a road between fields."""
    image = ground((170, 170, 80), (40, 3), frame)
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, 130, WIDTH, 250), "dimgray")
    for x in range(-2 * frame, WIDTH, 70):
        pen.rectangle((x, 218, x + 35, 222), "white")
    pen.rectangle((230, 130, 350, 190), "firebrick")
    pen.rounded_rectangle((353, 145, 400, 190), 8, "red")
    pen.rectangle((372, 151, 395, 167), "lightblue")
    for x in (240, 270, 362):
        pen.ellipse((x, 180, x + 26, 206), "black")
    return image


def sea(frame: int) -> Image.Image:
    """Draws a sailing boat at sea."""
    image = ground((30, 100, 170), (30, 4), frame)
    pen = ImageDraw.Draw(image)
    pen.polygon([(250, 230), (400, 230), (370, 260), (270, 260)], "saddlebrown")
    pen.polygon([(325, 90), (325, 224), (255, 224)], "white")
    pen.polygon([(331, 110), (331, 224), (390, 224)], "white")
    return image


def forest(frame: int) -> Image.Image:
    """Draws smoke that rises from a fire in a forest."""
    image = ground((35, 90, 40), (26, 26), frame)
    smoke = Image.new("L", image.size)
    x, y = 260 - 2 * frame, 290
    for puff in range(30):
        radius = 10 + 2.5 * puff
        centre = (x + 8 * puff + 12 * math.sin(puff - frame / 4), y - 9 * puff)
        ImageDraw.Draw(smoke).circle(centre, radius, 225)
    image.paste("lightgray", mask=smoke.filter(ImageFilter.GaussianBlur(12)))
    for dx in (-20, 0, 20):
        flame = [(x + dx - 12, y + 25), (x + dx + 12, y + 25), (x + dx + 5, y - 20 + abs(dx))]
        ImageDraw.Draw(image).polygon(flame, "darkorange")
    return image


def write_flight(path: Path, scenes: Sequence[Scene], latitude: float, longitude: float) -> None:
    """Writes the scenes as one video, and beside it a log in DJI's format of a curving track."""
    with av.open(path, "w", format="mp4") as video:
        stream = video.add_stream("libx264", RATE, width=WIDTH, height=HEIGHT)
        for scene in scenes:
            for frame in range(RATE * SECONDS):
                video.mux(stream.encode(av.VideoFrame.from_image(scene(frame))))
        video.mux(stream.encode())
    with path.with_suffix(".SRT").open("w") as log:
        for second in range(SECONDS * len(scenes)):
            north, east = latitude + 1e-5 * second**2, longitude + 2e-4 * second
            log.write(f"{second + 1}\n00:00:{second:02},000 --> 00:00:{second + 1:02},000\n")
            log.write(f"[latitude: {north:.6f}] [longitude: {east:.6f}]\n\n")


card = Path("card")
card.mkdir(exist_ok=True)
if any(card.iterdir()):
    raise SystemExit("The folder card already holds files. Use those, or rename the folder first.")
write_flight(card / "DJI_0001.MP4", [road, sea], latitude=50.10, longitude=-5.55)
write_flight(card / "DJI_0002.MP4", [forest], latitude=50.12, longitude=-5.57)
print("Wrote two flights and their logs to card.")
