# A hospital. It publishes no port. In site.toml, name the case list as /data/cases.csv.
#   export COMPOSE_FILE=deploy/site.compose.yaml FEDLUNG_USER=$(id -u):$(id -g)
#   export FEDLUNG_KIT=/srv/kit FEDLUNG_DATA=/srv/scans
#   docker compose run --rm site site check .
#   docker compose run --rm site site approve . HASH
#   docker compose up --detach
name: fedlung-site
services:
  site:
    image: fedlung
    pull_policy: never
    command: [site, start, .]
    user: ${FEDLUNG_USER:?set it to the uid:gid that owns the kit}
    working_dir: /kit
    environment:
      XDG_CACHE_HOME: /kit/state/cache
      HTTPS_PROXY: ${HTTPS_PROXY:-}
    volumes:
      - ${FEDLUNG_KIT:?set it to the full path of the kit}:/kit
      - ${FEDLUNG_DATA:?set it to the full path of the folder with the case list and scans}:/data:ro
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
