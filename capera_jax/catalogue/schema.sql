-- Format 1 of catalogue.sqlite. Times are seconds, and vectors are little-endian float16.

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- Each value is JSON.

CREATE TABLE files (
    path BLOB PRIMARY KEY,  -- Absolute, in the system's bytes, which need not be text.
    stamp TEXT NOT NULL,  -- Its size and time of change,
    log_stamp TEXT NOT NULL,  -- and those of the flight log beside it.
    digest TEXT NOT NULL,  -- Of its content.
    captioner TEXT NOT NULL,  -- A digest of the model and its settings; empty without captions.
    problem TEXT NOT NULL,  -- Why it cannot be read, if so. Then it has no moments.
    duration REAL NOT NULL,  -- 0 for a photo.
    filmed TEXT NOT NULL,  -- ISO 8601, or empty.
    track TEXT NOT NULL  -- JSON: [[latitude, longitude], ...], about one a second.
);
CREATE INDEX files_by_digest ON files (digest);

CREATE TABLE moments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- Never used twice, since a search may hold old ones.
    path BLOB NOT NULL REFERENCES files ON DELETE CASCADE,
    start REAL NOT NULL,
    "end" REAL NOT NULL,
    caption TEXT NOT NULL,
    logprob REAL,
    latitude REAL,
    longitude REAL,
    thumbnail BLOB NOT NULL,  -- WebP.
    frames BLOB NOT NULL  -- A unit vector for the middle of each equal part of the span.
);
CREATE INDEX moments_by_path ON moments (path);

-- Apart from the moments, since a search reads all of these and few of those.
CREATE TABLE gists (
    id INTEGER PRIMARY KEY REFERENCES moments ON DELETE CASCADE,
    gist BLOB NOT NULL  -- One unit vector for the moment and the footage around it.
);

CREATE VIRTUAL TABLE words USING fts5 (
    caption, content = moments, content_rowid = id, tokenize = 'porter unicode61'
);
CREATE TRIGGER add_words AFTER INSERT ON moments BEGIN
    INSERT INTO words (rowid, caption) VALUES (new.id, new.caption);
END;
CREATE TRIGGER drop_words AFTER DELETE ON moments BEGIN
    INSERT INTO words (words, rowid, caption) VALUES ('delete', old.id, old.caption);
END;
