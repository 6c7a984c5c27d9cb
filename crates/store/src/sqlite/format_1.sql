CREATE TABLE log (
    epoch           TEXT NOT NULL,
    -- Keys the hashes in event_index, so that nobody can choose ids that collide.
    index_secret    BLOB NOT NULL,
    -- Events past this position may be missing from event_index.
    indexed_through INTEGER NOT NULL,
    -- The same for the table streams.
    listed_through  INTEGER NOT NULL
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

-- Where each stream ends. It is brought up to date only when someone lists streams, so that writes do not pay for it.
CREATE TABLE streams (
    name      TEXT PRIMARY KEY,
    seq       INTEGER NOT NULL,
    closed    INTEGER NOT NULL,
    last_time INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX open_streams ON streams (name, seq, last_time) WHERE closed = 0;

-- Each stream's latest.
CREATE TABLE snapshots (
    stream TEXT PRIMARY KEY,
    seq    INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Acknowledged webhooks that have no place in the log, yet or ever.
CREATE TABLE withheld (
    id       TEXT NOT NULL,
    source   TEXT NOT NULL,
    stream   TEXT NOT NULL,
    state    TEXT NOT NULL, -- held, set_aside or dismissed
    number   INTEGER,
    cause    TEXT,
    time     INTEGER NOT NULL,
    copies   INTEGER NOT NULL,
    type     TEXT NOT NULL,
    terminal INTEGER NOT NULL,
    secret   INTEGER,
    note     TEXT,
    headers  BLOB NOT NULL,
    body     BLOB NOT NULL,
    PRIMARY KEY (id, source)
) STRICT;
CREATE INDEX withheld_by_stream ON withheld (state, stream, number);

-- The producer's numbers that an operator went on without, both included.
CREATE TABLE gaps (
    stream TEXT NOT NULL,
    first  INTEGER NOT NULL,
    last   INTEGER NOT NULL,
    time   INTEGER NOT NULL,
    PRIMARY KEY (stream, first)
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
