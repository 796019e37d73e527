# Serve your own files in place of the generated shards. Copy this file to
# docker-compose.override.yml, beside docker-compose.yml, and edit the columns and the sources.

x-policy: &policy
  DKDE_SITE_RELEASE: rows
  DKDE_SITE_COLUMNS: age,chol

# A folder of CSV or Parquet files, which user 10001 must be able to read.
x-shard: &shard
  type: bind
  target: /data
  read_only: true
  bind: {create_host_path: false}

services:
  north:
    environment: *policy
    volumes: [{<<: *shard, source: ./data/north}]
  east:
    environment: *policy
    volumes: [{<<: *shard, source: ./data/east}]
  west:
    environment: *policy
    volumes: [{<<: *shard, source: ./data/west}]

  # Nothing is fitted until you ask.
  analyst:
    command: [sh, -ec, 'touch /tmp/ready; trap "exit 0" TERM; sleep infinity & wait']
