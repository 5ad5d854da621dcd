"""Scores predicted captions and events against references."""
