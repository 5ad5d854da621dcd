-- The tables of catalogue.sqlite that are derived from those of schema.sql, for searching and browsing.
-- Their rows are of the moments that are shown.

CREATE TABLE gists (  -- The pooled embeddings.
    id INTEGER PRIMARY KEY REFERENCES moments ON DELETE CASCADE,
    checksum INTEGER NOT NULL,
    gist BLOB NOT NULL,  -- A unit vector for the moment and the footage around it, then one for each close-up.
    vectors INTEGER NOT NULL  -- How many vectors that is.
);
CREATE INDEX gists_by_checksum ON gists (checksum);  -- With it, a change shows without reading the vectors.

CREATE TABLE measurements (  -- What a search can filter on. Each is NULL where it is unknown.
    id INTEGER PRIMARY KEY REFERENCES moments ON DELETE CASCADE,
    digest TEXT NOT NULL,
    start REAL NOT NULL,
    "end" REAL NOT NULL,
    mark TEXT NOT NULL,  -- confirmed, rejected or unmarked.
    camera TEXT,
    moving INTEGER,  -- Whether the moment has a mover.
    height REAL,
    speed REAL,
    clock REAL,  -- When its footage began, in seconds since 1970 by the camera's own clock.
    zone REAL,  -- The seconds by which that clock is ahead of UTC.
    x REAL, y REAL, z REAL,  -- Its place, as a unit vector from the Earth's centre.
    reach REAL  -- How far from that its legs go, in the same unit.
);

CREATE TABLE legs (  -- The straight parts of the way that the camera went during a moment.
    moment INTEGER NOT NULL REFERENCES measurements ON DELETE CASCADE,
    number INTEGER NOT NULL,
    x REAL NOT NULL, y REAL NOT NULL, z REAL NOT NULL,  -- Where it begins.
    dx REAL NOT NULL, dy REAL NOT NULL, dz REAL NOT NULL,  -- The step to its end.
    PRIMARY KEY (moment, number)
) WITHOUT ROWID;

CREATE TABLE flights (  -- What the map and the list of flights show of each video or photo.
    digest TEXT PRIMARY KEY REFERENCES footage ON DELETE CASCADE,
    clock REAL,
    latitude REAL,  -- The first place that is known.
    longitude REAL,
    outline TEXT  -- JSON: a few places that follow the track.
);

-- The full-text index. `text` has the caption, the answers and the note. `written` has only what a
-- person wrote, and `affirmed` has that without what it denies, such as "no smoke".
CREATE VIRTUAL TABLE words USING fts5 (text, written, affirmed, tokenize = 'porter unicode61');
CREATE TRIGGER drop_words AFTER DELETE ON gists BEGIN
    DELETE FROM words WHERE rowid = old.id;
END;
