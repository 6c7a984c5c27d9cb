-- The positions of each type and source, for each whole block of 1,024 events. An index on events would cost every commit.
CREATE TABLE kinds (
    type      TEXT NOT NULL,
    block     INTEGER NOT NULL,
    source    TEXT NOT NULL,
    positions TEXT NOT NULL, -- a JSON array
    PRIMARY KEY (type, block, source)
) STRICT;
CREATE INDEX kinds_by_source ON kinds (source, block);
CREATE INDEX kinds_by_both ON kinds (type, source, block);
INSERT INTO kinds
SELECT type, position / 1024, source, json_group_array(position) FROM events
WHERE position < (SELECT (max(position) + 1) / 1024 * 1024 FROM events) GROUP BY 1, 2, 3;

CREATE INDEX duplicates ON trace (time) WHERE result = 'duplicate';
