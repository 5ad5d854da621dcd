-- Format 3 of catalogue.sqlite. Times are seconds from the start of the footage.
-- search_index.sql has the tables that are derived from these.

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- Each value is JSON.

-- A video or a photo, wherever it lies. Only `index --prune` deletes one.
CREATE TABLE footage (
    digest TEXT PRIMARY KEY,  -- The first 16 hexadecimal digits of its content's SHA-256.
    duration REAL NOT NULL,  -- It is 0 for a photo.
    shown INTEGER  -- The id of the analysis whose moments are searched and listed.
);

-- The paths at which footage has been seen. Cards that share a mount point also share paths.
CREATE TABLE copies (
    digest TEXT NOT NULL REFERENCES footage ON DELETE CASCADE,
    path BLOB NOT NULL,  -- It is absolute, in the system's bytes, which need not be text.
    name BLOB NOT NULL,  -- The path from the indexed folder on. Those above it may be private.
    stamp TEXT NOT NULL,  -- Its size, its time of change, and any digest of samples. See stamps.py.
    log_stamp TEXT NOT NULL,  -- Our reader's version, and the size and time of each log beside it.
    UNIQUE (digest, path)
);

-- Files and folders. The stamp is empty for one that could not even be opened.
CREATE TABLE unreadable (
    path BLOB PRIMARY KEY, name BLOB NOT NULL, stamp TEXT NOT NULL, problem TEXT NOT NULL
);

-- A span of footage with its pictures and its motion. All analyses that find the same span share its row.
CREATE TABLE moments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- It is never used twice, as a search may hold old ones.
    digest TEXT NOT NULL REFERENCES footage ON DELETE CASCADE,
    start REAL NOT NULL,
    "end" REAL NOT NULL,
    version INTEGER NOT NULL,  -- The version of the code that made both. The setting "embedder" has the model.
    checksum INTEGER NOT NULL,  -- The CRC-32 of the next five.
    times BLOB NOT NULL,  -- The time of each embedded frame, as little-endian float64.
    frames BLOB NOT NULL,  -- A unit vector for each of those times, as little-endian float16.
    thumbnail BLOB NOT NULL,  -- WebP.
    close_ups INTEGER NOT NULL,  -- So many of the last times and frames are close-ups of movers.
    motion TEXT NOT NULL,  -- JSON: [camera, [[time, box, direction], ...]], or null if not measured.
    UNIQUE (digest, start, "end")
);

-- One pass over footage. A later one is added beside it, and replaces nothing.
CREATE TABLE analyses (
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL REFERENCES footage ON DELETE CASCADE,
    kind TEXT NOT NULL,  -- events, captions or answers.
    model TEXT NOT NULL,  -- The digest of a model and its fields, which the setting "models" spells out.
    question TEXT NOT NULL,  -- The prompt, for answers.
    version INTEGER NOT NULL,  -- The version of the code that found the events, and gave their text.
    UNIQUE (digest, kind, model, question, version)
);

CREATE TABLE results (
    analysis INTEGER NOT NULL REFERENCES analyses ON DELETE CASCADE,
    moment INTEGER NOT NULL REFERENCES moments ON DELETE CASCADE,
    text TEXT NOT NULL,  -- A caption or an answer. It is empty for events alone.
    logprob REAL,
    probability REAL,  -- That of yes, for the answer to a yes-or-no question.
    PRIMARY KEY (analysis, moment)
);
CREATE INDEX results_by_moment ON results (moment);

-- Where and when footage was filmed. Its row with the highest id is in use.
CREATE TABLE geotags (
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL REFERENCES footage ON DELETE CASCADE,
    version INTEGER NOT NULL,  -- The version of the code that read the logs and tags.
    filmed TEXT NOT NULL,  -- ISO 8601, with an offset only where one is known, or empty.
    fixes TEXT NOT NULL,  -- JSON: [[time, [latitude, longitude], height, speed, altitude, heading], ...].
    track TEXT NOT NULL  -- JSON: [[latitude, longitude], ...], the line that maps draw.
);
CREATE INDEX geotags_by_digest ON geotags (digest);

-- What people wrote, which no analysis touches. corrections.py says to which moment a row belongs.
-- A NULL leaves a field as it was, and an empty text takes back what was written there.
CREATE TABLE corrections (
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL REFERENCES footage ON DELETE CASCADE,
    start REAL NOT NULL,
    "end" REAL NOT NULL,
    caption TEXT,  -- It takes the place of the model's caption.
    note TEXT,
    mark TEXT  -- confirmed or rejected.
);
CREATE INDEX corrections_by_digest ON corrections (digest);

-- What we wrote in the catalogue's folder. A file with any other content is a person's.
CREATE TABLE outputs (name BLOB NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (name, digest));
