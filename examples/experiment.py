# %% [markdown]
# An experiment from Python. Run the file, or open it as a notebook: each `# %%` begins a cell.
# It needs no download, and writes in `runs/squares`.

# %% Some data: photos of coloured squares, and a table of their captions.
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import capera_jax

HOME = Path("runs/squares")
COLOURS = ["red", "green", "blue", "yellow"]
rng = np.random.default_rng(0)


def square(colour: str) -> Image.Image:
    photo, corner = Image.new("RGB", (32, 32)), rng.integers(0, 8, 2)
    ImageDraw.Draw(photo).rectangle([*corner, *(corner + 22)], fill=colour)
    return photo


(HOME / "photos").mkdir(parents=True, exist_ok=True)
rows = ["file_name,split,caption"]
for number, split in enumerate(["train"] * 64 + ["val"] * 8 + ["test"] * 8):
    colour = COLOURS[number % len(COLOURS)]
    square(colour).save(HOME / f"photos/{number}.png")
    rows.append(f"{number}.png,{split},a {colour} square on black")
(HOME / "photos/metadata.csv").write_text("\n".join(rows))

# %% Train. Running this cell again resumes the run, or only scores it again.
config = capera_jax.get_config("demo")
config.data.update(name="folder", source=str(HOME / "photos"), frames=1)
config.encoder.frozen = True
config.train.update(steps=150, batch_size=16, warmup_steps=10)
scores = capera_jax.train(config, HOME / "run")
print("CIDEr-D:", scores["test"]["cider"], "blind:", scores["test"]["blind"]["cider"])

# %% Score the same model with another search.
with_beams = capera_jax.evaluate(HOME / "run", split="val", overrides={"decode.beam_size": 3})
print("CIDEr-D on val, with 3 beams:", with_beams["cider"])

# %% Caption a new photo, and see what else the model thought of.
captioner = capera_jax.load(HOME / "run", overrides={"decode.beam_size": 3})
photo = np.asarray(square("blue"))
[candidates] = captioner.candidates(photo, count=3)
for candidate in candidates:
    print(f"{candidate.logprob:6.2f}  {candidate.caption}")

# %% The vectors that the decoder reads, for a probe or a search of your own.
features = captioner.features(HOME / "photos")
print("Photos, tokens and width:", features.shape)
