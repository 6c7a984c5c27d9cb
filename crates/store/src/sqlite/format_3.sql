-- The index, as sorted runs that are written once. It is made again from the log at the next start.
DROP TABLE event_index;
ALTER TABLE log DROP COLUMN indexed_through;
CREATE TABLE index_pages (
    id       INTEGER PRIMARY KEY,
    words    BLOB NOT NULL, -- of 64 bits, little-endian
    checksum INTEGER NOT NULL
) STRICT;

-- SQLite does not notice a changed byte. These are null in rows of earlier formats.
ALTER TABLE events ADD COLUMN checksum INTEGER;
ALTER TABLE withheld ADD COLUMN checksum INTEGER;
ALTER TABLE tracks ADD COLUMN checksum INTEGER;
ALTER TABLE waiting ADD COLUMN checksum INTEGER;
