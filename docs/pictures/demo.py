"""Draws the README's picture: the demo's first test clips, with the captions that it gives them.

Run `make demo` and `python examples/demo_clips.py` first, and then this, from the same folder.
"""

from pathlib import Path

import av
from PIL import Image, ImageDraw, ImageFont

import capera_jax

COLUMNS, ROWS, FRAMES = 2, 2, 4
SIDE, GAP, MARGIN, TEXT_HEIGHT = 96, 4, 20, 42  # In pixels.
CLIP_WIDTH, CLIP_HEIGHT = FRAMES * (SIDE + GAP) + MARGIN, SIDE + TEXT_HEIGHT
FOOTNOTE = "Rendered test clips, each shown as four frames, with the demo model's captions"

size = (MARGIN + COLUMNS * CLIP_WIDTH, 2 * MARGIN + ROWS * CLIP_HEIGHT + 10)
picture = Image.new("RGB", size, "white")
pen = ImageDraw.Draw(picture)
clips = sorted(Path("demo_clips").glob("*.mp4"))[: COLUMNS * ROWS]
captions = capera_jax.load("runs/demo").caption(clips)

for number, (clip, caption) in enumerate(zip(clips, captions, strict=True)):
    row, column = divmod(number, COLUMNS)
    left, top = MARGIN + column * CLIP_WIDTH, MARGIN + row * CLIP_HEIGHT
    with av.open(clip) as video:
        frames = [frame.to_image().resize((SIDE, SIDE)) for frame in video.decode(video=0)]
    for place, frame in enumerate(frames[:: len(frames) // FRAMES]):
        picture.paste(frame, (left + place * (SIDE + GAP), top))
    pen.text((left, top + SIDE + 6), caption.caption, "black", ImageFont.load_default(18))

pen.text((MARGIN, MARGIN + ROWS * CLIP_HEIGHT), FOOTNOTE, "dimgray", ImageFont.load_default(14))
picture.save(Path(__file__).with_name("demo.jpg"), quality=90, subsampling=0)
