"""METEOR 1.5 through its official Java program. Whatever goes wrong, the result is None."""

import contextlib
import importlib.util
import logging
import queue
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path

from capera_jax.metrics.overlap import Sample, Sentence

logger = logging.getLogger(__name__)

TIMEOUT = 180.0  # Seconds without an answer. The first waits for the paraphrase table to load.


def find_jar() -> Path | None:
    package = importlib.util.find_spec("pycocoevalcap")
    folders = (package and package.submodule_search_locations) or []
    jars = (Path(folder, "meteor", "meteor-1.5.jar") for folder in folders)
    return next((jar for jar in jars if jar.is_file()), None)


def meteor_scores(corpora: Sequence[Sequence[Sample]]) -> list[float] | None:
    """METEOR of each corpus, from 0 to 1; or None, with a line in the log that says why."""
    with one_process():
        return _current.get().scores(corpora)


@contextlib.contextmanager
def one_process() -> Iterator[None]:
    """Makes all scoring inside share one Java process, which takes seconds to start.

    It starts when first needed, and is not tried again after a failure.
    """
    if _current.get(None):
        yield
        return
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(_current.reset, _current.set(_Scorer(cleanup)))
        yield


class _Scorer:
    """The program's line protocol: SCORE gives a sample's statistics, and EVAL pools them."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self._cleanup = cleanup
        self._java: _Program | None = None
        self._failed = False

    def scores(self, corpora: Sequence[Sequence[Sample]]) -> list[float] | None:
        if self._failed:
            return None
        try:
            self._java = self._java or self._start()
            return self._converse(self._java, corpora)
        except (OSError, ValueError) as error:
            self._failed = True
            logger.warning("METEOR is left out: %s", error)
            return None

    def _start(self) -> "_Program":
        java, jar = shutil.which("java"), find_jar()
        if not (java and jar):
            lacking = "its scorer is not installed" if java else "there is no java on the PATH"
            raise FileNotFoundError(f'{lacking}. It needs `pip install ".[meteor]"` and Java.')
        options = ["-Xmx2G", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", "-Duser.language=en"]
        # Left to find its table alone, the scorer fails where the path has a space or an accent.
        table = jar.parent / "data" / "paraphrase-en.gz"
        arguments = ["-", "-", "-stdio", "-l", "en", "-norm", "-a", str(table)]
        program = _Program([java, *options, "-jar", str(jar), *arguments])
        self._cleanup.callback(program.close)
        return program

    def _converse(self, java: "_Program", corpora: Sequence[Sequence[Sample]]) -> list[float]:
        requests = [[_request(*sample) for sample in corpus] for corpus in corpora]
        distinct = list(dict.fromkeys(request for corpus in requests for request in corpus))
        java.send(distinct)
        statistics = {request: " ".join(map(str, java.numbers())) for request in distinct}
        java.send([" ||| ".join(["EVAL", *map(statistics.__getitem__, c)]) for c in requests])
        # Each answer is a line for each sample, then one for the corpus.
        return [[java.numbers() for _ in range(len(corpus) + 1)][-1][0] for corpus in corpora]


def _request(candidate: Sentence, references: Sequence[Sentence]) -> str:
    # Tokens hold no line break, and each "|" is a token, so no caption can end a line or a field.
    return " ||| ".join(["SCORE", *(reference.text for reference in references), candidate.text])


class _Program:
    """A child process whose pipes are served by threads, so that only `numbers` ever waits."""

    def __init__(self, command: Sequence[str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
        )
        self._requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        for serve in (self._write, self._read):
            threading.Thread(target=serve, daemon=True).start()

    def send(self, lines: Sequence[str]) -> None:
        self._requests.put("".join(f"{line}\n" for line in lines).encode(errors="replace"))

    def numbers(self) -> list[float]:
        """The next line of output."""
        try:
            line = self._answers.get(timeout=TIMEOUT).decode(errors="replace")
        except queue.Empty:
            raise TimeoutError(f"Java gave no answer for {TIMEOUT:g} seconds.") from None
        if not line:
            self._errors.seek(0)
            said = " ".join(self._errors.read(300).decode(errors="replace").split())
            raise ChildProcessError(f"Java stopped early. {said}".strip())
        with contextlib.suppress(ValueError):
            if numbers := [float(word) for word in line.split()]:
                return numbers
        raise ValueError(f"Java answered {line.strip()[:200]!r} where numbers were due.")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._requests.put(b"")
        self._errors.close()

    def _write(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError), self._process.stdin as pipe:  # The reader reports it.
            for text in iter(self._requests.get, b""):
                pipe.write(text)
                pipe.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            for line in pipe:
                if not line.startswith(b"["):  # Java's own warnings come this way too.
                    self._answers.put(line)
        self._answers.put(b"")


_current: ContextVar[_Scorer] = ContextVar("meteor")
