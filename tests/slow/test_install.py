"""The package, installed as a user would. PYTHON=python3.12 tries another interpreter."""

import os
import subprocess
import sys

from tests.support.commands import ROOT, render

SHORT = ["--config.train.steps=4", "--config.data.examples=16", "--config.cache_dir=cache"]


def test_the_wheel_and_a_git_url_train_and_caption_outside_the_checkout(tmp_path, monkeypatch):
    if "PYTHON" in os.environ:  # Its JAX may not know the flags that ours was given.
        monkeypatch.delenv("XLA_FLAGS", raising=False)

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    def installed():
        (site,) = tmp_path.glob("env/lib/*/site-packages")
        assert not any((site / name).exists() for name in ("configs", "tensorflow", "torch"))
        files = (path for path in (site / "capera_jax").rglob("*.*") if path.suffix != ".pyc")
        return {path: path.stat().st_mtime_ns for path in files}

    run(os.environ.get("PYTHON", sys.executable), "-m", "venv", "env")
    pip, capera = tmp_path / "env/bin/pip", tmp_path / "env/bin/capera"
    run(pip, "wheel", "--no-deps", "--wheel-dir=dist", ROOT)
    sources = [*tmp_path.glob("dist/*.whl"), *[f"git+{ROOT.as_uri()}"] * (ROOT / ".git").exists()]
    video = render(tmp_path / "clip.mp4", "red")
    tried = []
    for number, source in enumerate(sources):
        run(pip, "install", "--no-compile", source)
        before, workdir = installed(), f"run{number}"
        content = {path: path.read_bytes() for path in (*before, capera)}
        if content not in tried:  # From a clean checkout, both sources give the same files.
            tried.append(content)
            assert "CIDEr-D" in run(capera, "--config=demo", f"--workdir={workdir}", *SHORT)
            said = run(capera, "caption", f"--model={workdir}", video)
            assert "clip.mp4 [00:00:00.0 - 00:00:02.0]: " in said
            assert installed() == before  # So a read-only install would do.
        run(pip, "uninstall", "--yes", "capera_jax")
