"""Hardware decoding. The device is a stand-in, which gives the CPU's frames in a GPU's layout."""

from types import SimpleNamespace

import av
import numpy as np
import pytest

from capera_jax.errors import MediaError
from capera_jax.media import hardware, playback, stream
from capera_jax.media.containers import UnreadableMedia, open_video
from capera_jax.media.scan import scan_of
from tests.support.footage import blanked, encode, number_of
from tests.support.moving_scenes import opened

COUNT = 40
MEDIA = encode(COUNT)


class Wrapped:
    """Has these attributes, and all others of the original."""

    def __init__(self, original, **own):
        vars(self).update(own, original=original)

    def __getattr__(self, name):
        return getattr(self.original, name)

    def __setattr__(self, name, value):
        setattr(self.original, name, value)


@pytest.fixture(autouse=True)
def costly(monkeypatch):
    monkeypatch.setattr(stream, "COSTLY_PIXELS", 0)
    monkeypatch.delenv(hardware.VARIABLE, raising=False)
    hardware._opened.cache_clear()
    yield
    hardware._opened.cache_clear()


@pytest.fixture
def device(monkeypatch):
    """The stand-in, which counts its frames and can be made to misbehave."""
    device = SimpleNamespace(names=[], frames=0, most=np.inf, refuses=False, layout="nv12")
    device.spoil = lambda frame: None

    def find(name):
        device.names.append(name)
        return SimpleNamespace(create=lambda codec: None)

    def open_on_device(file, lens, hardware=None):
        container, video = open_video(file, lens)
        if hardware and device.refuses:
            container.close()
            raise UnreadableMedia("not a video")
        if not hardware:
            return container, video

        def decode(packet):
            if device.frames >= device.most:
                raise av.ExternalError(1, "The device has run out of memory")
            frames = [one.reformat(format=device.layout) for one in codec.decode(packet)]
            device.frames += len(frames)
            for frame in frames:
                device.spoil(frame)
            return frames

        codec = video.codec_context
        on_device = Wrapped(video, codec_context=Wrapped(codec, decode=decode))
        return Wrapped(
            container,
            demux=lambda stream: container.demux(video),
            seek=lambda offset, stream: container.seek(offset, stream=video),
        ), on_device

    monkeypatch.setattr(hardware, "HWAccel", find)
    monkeypatch.setattr(playback, "open_video", open_on_device)
    return device


def assert_shows_every_frame(media=MEDIA):
    with opened(media) as video:
        scan_of(video)
        frames = video.frames((np.arange(COUNT) + 0.5) / 10, 40, "bilinear")
        assert list(map(number_of, frames)) == list(range(COUNT))


@pytest.mark.parametrize(
    ("codec", "pixels", "layout"),
    [("libx264", "yuv420p", "nv12"), ("libx265", "yuv420p10le", "p010le")],
)
def test_a_costly_video_is_decoded_by_the_device(device, codec, pixels, layout):
    device.layout = layout
    assert_shows_every_frame(encode(COUNT, codec=codec, pixels=pixels))
    assert device.names == ["cuda"] and device.frames == COUNT


def test_no_device_is_opened_for_a_cheap_video(device, monkeypatch):
    monkeypatch.setattr(stream, "COSTLY_PIXELS", 10**6)
    assert_shows_every_frame()
    assert not device.names


@pytest.mark.parametrize(("name", "tried"), [("none", []), ("videotoolbox", ["videotoolbox"])])
def test_the_environment_chooses_the_device(device, monkeypatch, name, tried):
    monkeypatch.setenv(hardware.VARIABLE, name)
    assert_shows_every_frame()
    assert device.names == tried


def test_the_cpu_decodes_a_file_that_the_device_refuses(device):
    device.refuses = True
    assert_shows_every_frame()
    assert device.names and not device.frames


@pytest.mark.parametrize("most", [0, 1, 17])
def test_the_cpu_goes_on_where_the_device_fails(device, most, warnings):
    device.most = most
    assert_shows_every_frame()
    assert most <= device.frames < COUNT and "WARNING" not in warnings.text


@pytest.mark.parametrize(
    "spoil",
    [
        lambda frame: frame.planes[0].update(bytes(frame.planes[0].buffer_size)),
        lambda frame: setattr(frame, "colorspace", 1),
        lambda frame: setattr(frame, "pts", frame.pts + 1024),
    ],
    ids=["pixels", "colours", "times"],
)
def test_a_device_whose_frames_differ_is_not_used(device, spoil):
    device.spoil = spoil
    assert_shows_every_frame()
    assert 0 < device.frames < 10


def test_damage_is_reported_as_it_is_without_a_device(device):
    with opened(blanked(MEDIA, 14, 34)) as video, pytest.raises(MediaError, match="damaged: part"):
        list(scan_of(video).samples((0, video.duration)))
    assert device.frames


def test_without_a_stand_in_the_frames_are_right_and_nothing_is_said(warnings):
    assert_shows_every_frame()
    assert not warnings.text


def test_a_device_that_was_named_and_is_missing_gets_one_warning(monkeypatch, warnings):
    monkeypatch.setenv(hardware.VARIABLE, "abacus")
    assert_shows_every_frame()
    assert_shows_every_frame()
    assert warnings.text.count("CAPERA_HWACCEL=abacus cannot be used, so the CPU decodes") == 1
