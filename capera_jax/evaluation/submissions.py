"""Puts predictions into COCO's format for results, or ActivityNet's for submissions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from capera_jax.annotations.records import Event
from capera_jax.metrics.dense import EventsByVideo
from capera_jax.metrics.pairing import Prediction


def by_video(predictions: Sequence[Prediction]) -> dict[str, list[Event]]:
    """Returns each video's events, with the predicted captions in place of the references."""
    videos: dict[str, list[Event]] = {}
    for p in predictions:
        videos.setdefault(p.id, []).append(replace(p.event, captions=(p.caption,)))
    return videos


def submission(predictions: Sequence[Prediction], data_format: str, left_out: list[str]) -> Any:
    """Returns COCO's results for whole clips, and ActivityNet's format for timed events."""
    videos = by_video(predictions)
    if data_format != "activitynet" and len(videos) == len(predictions):
        return [{"image_id": p.id, "caption": p.caption} for p in predictions]
    return activitynet_submission(videos, left_out)


def activitynet_submission(videos: EventsByVideo, left_out: list[str]) -> dict[str, Any]:
    """Returns timed events in ActivityNet's format, with the ids of the videos that it lacks."""
    return {
        "version": "VERSION 1.0",
        "results": {
            id: [{"timestamp": [e.start, e.end], "sentence": e.captions[0]} for e in events]
            for id, events in videos.items()
        },
        "external_data": {"used": True, "details": "Pretrained visual features."},
        "left_out": left_out,
    }
