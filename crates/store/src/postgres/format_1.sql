-- The tables are those of the SQLite store, where that needs no index of its own making. Names sort by their bytes.

-- One row. A commit keeps it locked while it takes its positions, so they rise in commit order, without gaps.
CREATE TABLE onceward.log (
    format   bigint NOT NULL,
    epoch    text NOT NULL,
    position bigint NOT NULL
) WITH (fillfactor = 10);

CREATE TABLE onceward.events (
    position       bigint PRIMARY KEY,
    source         text COLLATE "C" NOT NULL,
    stream         text COLLATE "C" NOT NULL,
    seq            bigint NOT NULL,
    id             text COLLATE "C" NOT NULL,
    type           text COLLATE "C" NOT NULL,
    time           timestamptz NOT NULL,
    schema_version bigint NOT NULL,
    terminal       boolean NOT NULL,
    snapshot       boolean NOT NULL,
    secret         bigint,
    note           text,
    headers        bytea NOT NULL,
    body           bytea NOT NULL
);
CREATE UNIQUE INDEX events_by_identity ON onceward.events (id, source, (CASE source WHEN 'api' THEN stream ELSE '' END));
CREATE UNIQUE INDEX events_by_stream ON onceward.events (stream, seq);
CREATE INDEX snapshots ON onceward.events (stream, seq) WHERE snapshot;
DO $$ BEGIN
    ALTER TABLE onceward.events ALTER body SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
END $$;

CREATE TABLE onceward.sources (
    name           text PRIMARY KEY,
    first_position bigint NOT NULL
);

-- Where each stream ended at the position in `listing`. Only someone who lists streams brings it up to date.
CREATE TABLE onceward.streams (
    name      text COLLATE "C" PRIMARY KEY,
    seq       bigint NOT NULL,
    closed    boolean NOT NULL,
    last_time timestamptz NOT NULL
);
CREATE INDEX open_streams ON onceward.streams (name) WHERE NOT closed;
CREATE TABLE onceward.listing (position bigint NOT NULL);
INSERT INTO onceward.listing VALUES (0);

CREATE TABLE onceward.withheld (
    id       text COLLATE "C" NOT NULL,
    source   text COLLATE "C" NOT NULL,
    stream   text COLLATE "C" NOT NULL,
    state    text NOT NULL,
    number   bigint,
    cause    text,
    time     timestamptz NOT NULL,
    copies   bigint NOT NULL,
    type     text NOT NULL,
    terminal boolean NOT NULL,
    secret   bigint,
    note     text,
    headers  bytea NOT NULL,
    body     bytea NOT NULL,
    entry    bigint GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (id, source)
);
CREATE INDEX withheld_by_stream ON onceward.withheld (state, stream, number NULLS FIRST, entry);

CREATE TABLE onceward.gaps (
    stream text COLLATE "C" NOT NULL,
    first  bigint NOT NULL,
    last   bigint NOT NULL,
    time   timestamptz NOT NULL,
    PRIMARY KEY (stream, first)
);

CREATE TABLE onceward.trace (
    position    bigint NOT NULL,
    time        timestamptz NOT NULL,
    result      text NOT NULL,
    secret      bigint,
    destination text,
    replay      text,
    attempt     bigint,
    status      bigint,
    duration_ms bigint,
    cause       text,
    entry       bigint GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (position, entry)
);

CREATE TABLE onceward.tracks (
    destination  text NOT NULL,
    replay       text NOT NULL,
    cursor       bigint NOT NULL,
    delivered    bigint NOT NULL,
    dead_letters bigint NOT NULL,
    paused_since timestamptz,
    paused_cause text,
    pending      text NOT NULL,
    PRIMARY KEY (destination, replay)
) WITH (fillfactor = 30);

CREATE TABLE onceward.waiting (
    destination text NOT NULL,
    replay      text NOT NULL,
    stream      text COLLATE "C" NOT NULL,
    next_seq    bigint NOT NULL,
    position    bigint,
    attempts    bigint,
    waits_spent bigint,
    since       timestamptz,
    cause       text,
    retry_at    timestamptz,
    not_before  timestamptz,
    PRIMARY KEY (destination, replay, stream)
);

CREATE TABLE onceward.dead_letters (
    destination text NOT NULL,
    position    bigint NOT NULL,
    time        timestamptz NOT NULL,
    cause       text NOT NULL,
    PRIMARY KEY (destination, position)
);

CREATE TABLE onceward.notes (
    kind text NOT NULL,
    name text NOT NULL,
    json text NOT NULL,
    PRIMARY KEY (kind, name)
);

-- A node that has not renewed its row in time is deleted by another, and its leases and calls go with it.
CREATE TABLE onceward.nodes (
    id      text PRIMARY KEY,
    address text NOT NULL,
    offers  text[] NOT NULL,
    expires timestamptz NOT NULL
);

CREATE TABLE onceward.leases (
    duty  text PRIMARY KEY,
    node  text NOT NULL REFERENCES onceward.nodes ON DELETE CASCADE,
    token bigint GENERATED ALWAYS AS IDENTITY
);

-- Fails the transaction unless the lease stands, and keeps it standing until the commit.
CREATE FUNCTION onceward.fence(held bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    PERFORM FROM onceward.leases WHERE token = held FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE 'the lease has passed on' USING ERRCODE = 'OW001';
    END IF;
END $$;

-- Questions and orders for the node that does a duty, so that nodes need no way to reach each other.
CREATE UNLOGGED TABLE onceward.calls (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    node     text NOT NULL REFERENCES onceward.nodes ON DELETE CASCADE,
    request  text NOT NULL,
    made     timestamptz NOT NULL DEFAULT now(),
    is_taken boolean NOT NULL DEFAULT false,
    answer   text
);
