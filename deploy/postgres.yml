# The site `west` reads its rows from PostgreSQL. See docs/deployment.md.
#
#   echo "WEST_PASSWORD=$(openssl rand -hex 16)" >> .env
#   docker compose --file docker-compose.yml --file deploy/postgres.yml up --wait

x-password: &password ${WEST_PASSWORD:?put a password for the database in .env}

services:
  west:
    environment:
      DKDE_SITE_DATA: postgresql://dkde@west-database/west#visits
      PGPASSWORD: *password
    depends_on:
      west-database: {condition: service_healthy}
    networks: [sites, west]

  # In place of a site's own database. Only that site can reach it.
  west-database:
    image: docker.io/library/postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_DB: west
      POSTGRES_PASSWORD: *password
    healthcheck:
      # While it loads the table, the server has no TCP port.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      start_period: 2m
    networks: [west]
    volumes:
      - west-database:/var/lib/postgresql/data
      - ./deploy/postgres.sql:/docker-entrypoint-initdb.d/postgres.sql:ro

networks:
  west: {internal: true}

volumes:
  west-database:
