"""What a prepared split holds."""

from tests.support.footage import number_of, sample_frames


def shown(split, i):
    return number_of(sample_frames(split.media(i), 0, 0, 1, 40, "bilinear")[0])


def ids(split):
    return [example.id for example in split.examples]
