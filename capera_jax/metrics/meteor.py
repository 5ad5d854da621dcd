"""METEOR 1.5 through its official Java program. Whatever goes wrong, the result is None."""

import contextlib
import importlib.util
import itertools
import logging
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path

from capera_jax.metrics.overlap import CaptionPair

log = logging.getLogger(__name__)

TIMEOUT = 180.0  # Seconds without an answer. The first waits for the paraphrase table to load.


def find_jar() -> Path | None:
    package = importlib.util.find_spec("pycocoevalcap")  # Without importing it.
    if not (package and package.submodule_search_locations):
        return None
    jars = (Path(root, "meteor", "meteor-1.5.jar") for root in package.submodule_search_locations)
    return next((jar for jar in jars if jar.is_file()), None)


def meteor_scores(corpora: Sequence[Sequence[CaptionPair]]) -> list[float] | None:
    """METEOR of each corpus, from 0 to 1; or None, with a line in the log that says why."""
    with one_process():
        scores = _shared.get().scores(corpora)
    return None if scores is None else [corpus for *_, corpus in scores]


def meteor_of_each(samples: Sequence[CaptionPair]) -> list[float] | None:
    """The same for each sample by itself."""
    with one_process():
        scores = _shared.get().scores([samples])
    return None if scores is None else scores[0][:-1]


def meteor_counts(samples: Sequence[CaptionPair]) -> list[list[float]] | None:
    """The program's statistics of each sample, whose sums `meteor_of` scores."""
    with one_process():
        counts = _shared.get().counts(samples)
    for row in counts or ():
        length, reference_length, *_, chunks, matches, reference_matches = row
        if (matches, reference_matches, chunks) == (length, reference_length, 1):
            row[-3] = 0  # A perfect match pays no penalty.
    return counts


def meteor_of(sums: Sequence[float]) -> float:
    """Denkowski and Lavie 2014, section 2, with their parameters for English."""
    alpha, beta, gamma, delta = 0.85, 0.2, 0.6, 0.75
    weights = 1.0, 0.6, 0.8, 0.6  # Of exact matches, stems, synonyms and paraphrases.

    def matched(side: int) -> float:
        """The weighted share of the candidate's words (0) or the reference's (1)."""
        length, function_words, *by_stage = sums[side:-3:2]
        pairs = zip(weights, by_stage[::2], by_stage[1::2], strict=True)
        found = sum(w * (delta * content + (1 - delta) * other) for w, content, other in pairs)
        return found / (delta * (length - function_words) + (1 - delta) * function_words)

    *_, chunks, matches, reference_matches = sums
    if not matches:
        return 0.0
    precision, recall = matched(0), matched(1)
    mean = precision * recall / (alpha * precision + (1 - alpha) * recall)
    return mean * (1 - gamma * (2 * chunks / (matches + reference_matches)) ** beta)


@contextlib.contextmanager
def one_process(start_now: bool = False) -> Iterator[None]:
    """Makes all scoring inside share one Java process, which takes seconds to start.

    It starts now or when first needed, and is not tried again after a failure.
    """
    with contextlib.ExitStack() as cleanup:
        if not _shared.get(None):
            token = _shared.set(_Scorer(cleanup))
            cleanup.callback(_shared.reset, token)
        if start_now:
            _shared.get().counts([])
        yield


class _Scorer:
    """The program's line protocol: SCORE gives a sample's statistics, and EVAL pools them."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self._cleanup = cleanup
        self._started = self._failed = False
        self._known: dict[tuple[str, ...], str] = {}  # Java hears each distinct sample once.
        self._normalised: dict[str, str] = {}

    def scores(self, corpora: Sequence[Sequence[CaptionPair]]) -> list[list[float]] | None:
        """For each corpus, its samples' scores and then its own."""
        return self._attempt(
            itertools.chain(*corpora),
            lambda: [self._pooled(list(map(self._statistics, corpus))) for corpus in corpora],
        )

    def counts(self, samples: Sequence[CaptionPair]) -> list[list[float]] | None:
        return self._attempt(
            samples, lambda: [[*map(float, self._statistics(sample).split())] for sample in samples]
        )

    def _attempt(
        self, samples: Iterable[CaptionPair], work: Callable[[], list[list[float]]]
    ) -> list[list[float]] | None:
        if self._failed:
            return None
        try:
            if not self._started:
                self._start()
            texts = {text for sample in samples for text in _fields(sample)}
            self._normalised |= _normalise(sorted(texts - self._normalised.keys()))
            return work()
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            self._failed = True
            log.warning("METEOR is left out: %s", error)
            return None

    def _start(self) -> None:
        command, keep = _scorer_command(), self._cleanup.enter_context
        # A socket rather than pipes, since it can time out.
        self._socket, theirs = map(keep, socket.socketpair())
        self._socket.settimeout(TIMEOUT)
        self._answers = keep(self._socket.makefile(encoding="utf-8", errors="replace"))
        self._errors = keep(tempfile.TemporaryFile())  # noqa: SIM115
        stream = theirs.fileno()
        java = keep(subprocess.Popen(command, stdin=stream, stdout=stream, stderr=self._errors))
        self._cleanup.callback(java.kill)
        theirs.close()  # Or we would not see Java close its copy.
        self._started = True

    def _statistics(self, sample: CaptionPair) -> str:
        if (fields := _fields(sample)) not in self._known:
            [numbers] = self._ask("SCORE", [self._normalised[text] for text in fields], answers=1)
            self._known[fields] = " ".join(map(str, numbers))
        return self._known[fields]

    def _pooled(self, statistics: Sequence[str]) -> list[float]:
        if not statistics:
            return [0.0]
        return [score for score, *_ in self._ask("EVAL", statistics, answers=len(statistics) + 1)]

    def _ask(self, command: str, fields: Sequence[str], answers: int) -> list[list[float]]:
        request = " ||| ".join([command, *fields]) + "\n"
        try:
            self._socket.sendall(request.encode(errors="replace"))
            return [self._answer() for _ in range(answers)]
        except TimeoutError:
            raise TimeoutError(f"Java gave no answer for {TIMEOUT:g} seconds.") from None
        except ConnectionError:
            self._errors.seek(0)
            said = " ".join(self._errors.read(300).decode(errors="replace").split())
            raise ChildProcessError(f"Java stopped early. {said}".strip()) from None

    def _answer(self) -> list[float]:
        for line in self._answers:
            if line.startswith("["):  # Java's own warnings come this way too.
                continue
            with contextlib.suppress(ValueError):
                if numbers := [float(word) for word in line.split()]:
                    return numbers
            raise ValueError(f"Java answered {line.strip()[:200]!r} where numbers were due.")
        raise ConnectionError


def _normalise(texts: Sequence[str]) -> dict[str, str]:
    """As the scorer's own `-norm` would, which does it all again for each pair of sentences."""
    if not texts:
        return {}
    java, jar = _installed()
    arguments = ["edu.cmu.meteor.util.Normalizer", "en", "true"]  # True keeps punctuation.
    command = [*java, "-cp", str(jar), *arguments]
    lines = "".join(f"{text}\n" for text in texts).encode(errors="replace")
    done = subprocess.run(command, input=lines, capture_output=True, timeout=TIMEOUT, check=True)
    answers = done.stdout.splitlines()[-len(texts) :]  # Java's own warnings come first.
    return {text: answer.decode() for text, answer in zip(texts, answers, strict=True)}


def _scorer_command() -> list[str]:
    java, jar = _installed()
    # Left to find its table alone, the scorer fails where the path has a space or an accent.
    table = jar.parent / "data" / "paraphrase-en.gz"
    arguments = ["-", "-", "-stdio", "-l", "en", "-lower", "-a", str(table)]
    return [*java, "-jar", str(jar), *arguments]


def _installed() -> tuple[list[str], Path]:
    """The command that starts Java, and the scorer's jar."""
    java, jar = shutil.which("java"), find_jar()
    if not (java and jar):
        lacking = "its scorer is not installed" if java else "there is no java on the PATH"
        raise FileNotFoundError(f'{lacking}. It needs `pip install ".[meteor]"` and Java.')
    memory = ["-Xmx2G", "-XX:+UseSerialGC"]
    text = ["-Duser.language=en", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8"]
    return [java, *memory, *text], jar


def _fields(sample: CaptionPair) -> tuple[str, ...]:
    # Tokens hold no line break, and each "|" is a token, so no caption can end a line or a field.
    candidate, references = sample
    return (*(reference.text for reference in references), candidate.text)


_shared: ContextVar[_Scorer] = ContextVar("meteor")
