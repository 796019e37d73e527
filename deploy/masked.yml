# The three sites release only masked totals. See docs/deployment.md.
#
#   docker compose --file docker-compose.yml --file deploy/masked.yml up --wait

x-masked: &masked
  DKDE_SITE_RELEASE: masked
  DKDE_SITE_ROSTER: /roster/roster.txt
  # A masked site does not reveal its extremes, so a fit needs ranges.
  DKDE_SITE_RANGE: x=-10:10 y=-10:10

x-member: &member
  environment: *masked
  volumes: ["roster:/roster:ro"]

services:
  # Separate hosts make their own keys, and their operators exchange the lines of the roster.
  prepare:
    command:
      - sh
      - -ec
      - |
        python /opt/prepare.py /prepare
        for site in north east west; do
          dkde site key --name $$site --state /prepare/state/$$site
        done > /roster/roster.txt
    volumes:
      - roster:/roster
      - north-state:/prepare/state/north
      - east-state:/prepare/state/east
      - west-state:/prepare/state/west

  north: *member
  east: *member
  west: *member

volumes:
  roster:
