-- The database of deploy/postgres.yml: generated rows, and a role that can only read them.

CREATE TABLE visits AS
SELECT radius * cos(angle) - 3 AS x, radius * sin(angle) AS y
FROM (
    SELECT sqrt(-2 * ln(1 - random())) AS radius, 2 * pi() * random() AS angle
    FROM generate_series(1, 100000)
) AS polar;

-- The password passes from the superuser to that role.
\getenv password POSTGRES_PASSWORD
CREATE ROLE dkde LOGIN PASSWORD :'password';
GRANT SELECT ON visits TO dkde;
ALTER ROLE postgres PASSWORD NULL;
