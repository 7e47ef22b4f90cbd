PRAGMA journal_mode = OFF;
-- `label` is the key by which the sides are matched, and `spelt` the side's own spelling, if that is another.
-- `id` and `key` are the corpus's. `mark` is a hash of the vector and the fields.
CREATE TABLE a (label TEXT, spelt TEXT, id INTEGER, key TEXT, mark INTEGER, fields TEXT, vector BLOB);
CREATE TABLE b (label TEXT, spelt TEXT, id INTEGER, key TEXT, mark INTEGER, fields TEXT, vector BLOB);
CREATE TABLE again (label TEXT, spelt TEXT, mark INTEGER);
CREATE TABLE repeated (label TEXT PRIMARY KEY) WITHOUT ROWID;
-- `other` is the field that differs, or the key under which A has the vector.
CREATE TABLE differences (kind TEXT, label TEXT, other TEXT, detail TEXT);
CREATE TABLE unsteady (label TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE cells (cell INTEGER, row INTEGER);
CREATE VIEW pairs AS
SELECT label, a.vector AS vector_a, b.vector AS vector_b, a.fields AS fields_a, b.fields AS fields_b
FROM a JOIN b USING (label) WHERE label NOT IN repeated;
