CREATE TABLE log (
    epoch           TEXT NOT NULL,
    -- Keys the hashes in event_index, so that nobody can choose ids that collide.
    index_secret    BLOB NOT NULL,
    -- Events past this position may be missing from event_index.
    indexed_through INTEGER NOT NULL
) STRICT;

-- Only ever appended to. Small columns come first, so that reading them never follows a body's overflow pages.
CREATE TABLE events (
    position       INTEGER PRIMARY KEY,
    source         TEXT NOT NULL,
    stream         TEXT NOT NULL,
    seq            INTEGER NOT NULL,
    id             TEXT NOT NULL,
    type           TEXT NOT NULL,
    time           INTEGER NOT NULL, -- Unix milliseconds, like every time here
    schema_version INTEGER NOT NULL,
    terminal       INTEGER NOT NULL,
    snapshot       INTEGER NOT NULL,
    secret         INTEGER,          -- this and the note are the trace of the first arrival
    note           TEXT,
    headers        BLOB NOT NULL,
    body           BLOB NOT NULL
) STRICT;

-- Two rows an event: the hash of its identity with seq 0, and the hash of its stream with its seq.
CREATE TABLE event_index (
    key      INTEGER NOT NULL,
    seq      INTEGER NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (key, seq, position)
) STRICT, WITHOUT ROWID;

CREATE TABLE sources (
    name           TEXT PRIMARY KEY,
    first_position INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Later arrivals, and every delivery attempt.
CREATE TABLE trace (
    position    INTEGER NOT NULL,
    entry       INTEGER NOT NULL,
    time        INTEGER NOT NULL,
    result      TEXT NOT NULL,
    secret      INTEGER,
    destination TEXT,
    replay      TEXT,
    attempt     INTEGER,
    status      INTEGER,
    duration_ms INTEGER,
    cause       TEXT,
    PRIMARY KEY (position, entry)
) STRICT, WITHOUT ROWID;

-- A track is a destination's live deliveries, with replay '', or one replay to it.
CREATE TABLE tracks (
    destination  TEXT NOT NULL,
    replay       TEXT NOT NULL,
    cursor       INTEGER NOT NULL,
    delivered    INTEGER NOT NULL,
    dead_letters INTEGER NOT NULL,
    paused_since INTEGER,
    paused_cause TEXT,
    pending      TEXT NOT NULL, -- a JSON array of distances back from the cursor
    PRIMARY KEY (destination, replay)
) STRICT, WITHOUT ROWID;

-- The columns from position on are null for a stream that is only catching up.
CREATE TABLE waiting (
    destination TEXT NOT NULL,
    replay      TEXT NOT NULL,
    stream      TEXT NOT NULL,
    next_seq    INTEGER NOT NULL,
    position    INTEGER,
    attempts    INTEGER,
    waits_spent INTEGER,
    since       INTEGER,
    cause       TEXT,
    retry_at    INTEGER,
    not_before  INTEGER,
    PRIMARY KEY (destination, replay, stream)
) STRICT, WITHOUT ROWID;

CREATE TABLE dead_letters (
    destination TEXT NOT NULL,
    position    INTEGER NOT NULL,
    time        INTEGER NOT NULL,
    cause       TEXT NOT NULL,
    PRIMARY KEY (destination, position)
) STRICT, WITHOUT ROWID;

-- Small JSON documents that are read and written whole: a breaker's history, a replay's order.
CREATE TABLE notes (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (kind, name)
) STRICT;
