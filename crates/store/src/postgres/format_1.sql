-- The tables are those of the SQLite store, where that needs no index of its own making. Names sort by their bytes.

-- One row. A commit keeps it locked while it takes its positions, so they rise in commit order, without gaps.
CREATE TABLE onceward.log (
    format          bigint NOT NULL,
    epoch           text NOT NULL,
    position        bigint NOT NULL,
    -- From these, each node learns that events which it has in memory were erased or pruned.
    blankings       bigint NOT NULL DEFAULT 0,
    blanked_through bigint NOT NULL DEFAULT 0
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

CREATE TABLE onceward.kinds (
    type      text COLLATE "C" NOT NULL,
    block     bigint NOT NULL,
    source    text COLLATE "C" NOT NULL,
    positions bigint[] NOT NULL,
    PRIMARY KEY (type, block, source)
);
CREATE INDEX kinds_by_source ON onceward.kinds (source, block);
CREATE INDEX kinds_by_both ON onceward.kinds (type, source, block);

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

CREATE INDEX duplicates ON onceward.trace (time) WHERE result = 'duplicate';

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

-- Functions keep their plans for the session, which a statement of ours cannot do behind a pooler.

-- The stored events that have these identities. A withheld one has seq and position 0.
CREATE FUNCTION onceward.copies(sources text[], streams text[], ids text[])
RETURNS TABLE (its_source text, its_id text, its_stream text, its_seq bigint, its_position bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$ BEGIN
    RETURN QUERY SELECT copy.* FROM unnest(sources, streams, ids) AS key (source, stream, id), LATERAL (
        SELECT source, id, stream, seq, position FROM onceward.events WHERE id = key.id AND source = key.source
            AND CASE source WHEN 'api' THEN stream ELSE '' END = CASE key.source WHEN 'api' THEN key.stream ELSE '' END LIMIT 1
    ) AS copy
    UNION ALL SELECT source, id, stream, 0, 0 FROM onceward.withheld WHERE id = ANY(ids);
END $$;

-- Puts events after position `head`, if the log ends there, and says whether it did. `is_guess` is for a writer that has
-- not looked first, and takes it that none of them is a copy and that their seqs are free. A log that has gone back and
-- grown again has another `head_time`.
CREATE FUNCTION onceward.append(
    is_guess boolean, head bigint, its_epoch text, now timestamptz, sources text[], streams text[], seqs bigint[], ids text[], types text[],
    versions bigint[], terminals boolean[], snapshots boolean[], secrets bigint[], notes text[], all_headers bytea[], bodies bytea[],
    head_time timestamptz
) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '3s' AS $$ BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    UPDATE onceward.log SET position = head + cardinality(ids) WHERE position = head AND epoch = its_epoch;
    IF FOUND THEN
        -- Only now, with the log locked, can no other node be withholding one of them.
        IF is_guess AND (EXISTS (SELECT FROM onceward.withheld WHERE id = ANY(ids))
                         OR head_time <> (SELECT time FROM onceward.events WHERE position = head)) THEN
            RAISE unique_violation;
        END IF;
        INSERT INTO onceward.events SELECT generate_series(head + 1, head + cardinality(ids)), unnest(sources), unnest(streams),
            unnest(seqs), unnest(ids), unnest(types), now, unnest(versions), unnest(terminals), unnest(snapshots), unnest(secrets),
            unnest(notes), unnest(all_headers), unnest(bodies);
    END IF;
    RETURN FOUND;
EXCEPTION WHEN unique_violation THEN
    IF is_guess THEN
        RETURN false;
    END IF;
    RAISE;
END $$;

CREATE FUNCTION onceward.heads(streams text[])
RETURNS TABLE (its_stream text, its_source text, its_seq bigint, is_closed boolean, last_time timestamptz)
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$ BEGIN
    RETURN QUERY SELECT last.* FROM unnest(streams) AS name, LATERAL (
        SELECT stream, source, seq, terminal, time FROM onceward.events WHERE stream = name ORDER BY seq DESC LIMIT 1
    ) AS last;
END $$;
