# On the CPU:  ORTHANC_PASSWORD=... docker compose up
# On a GPU:    ORTHANC_PASSWORD=... docker compose --profile gpu up orthanc dejascan-gpu
# Set TZ too, as in TZ=Europe/Berlin, since schedules are in local time.

x-dejascan: &dejascan
  restart: unless-stopped
  init: true
  environment:
    TZ: ${TZ:-UTC}
    DEJASCAN_CONFIG: /etc/dejascan.toml
    DEJASCAN_PACS__MAIN__PASSWORD: ${ORTHANC_PASSWORD:?choose a password for Orthanc}
  ports:
    - 127.0.0.1:8080:8080
  volumes:
    - workspace:/workspace
    - ./orthanc/dejascan.toml:/etc/dejascan.toml:ro
  networks:
    default:
      aliases: [dejascan]

services:
  orthanc:
    image: orthancteam/orthanc:26.8.1
    entrypoint: [sh, /with-password.sh, /docker-entrypoint.sh, /tmp/orthanc.json]
    restart: unless-stopped
    environment:
      DICOM_WEB_PLUGIN_ENABLED: "true"
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?choose a password for Orthanc}
      TZ: ${TZ:-UTC}
      TCP_NODELAY: "1"
    ports:
      - 127.0.0.1:4242:4242
      - 127.0.0.1:8042:8042
    volumes:
      - orthanc:/var/lib/orthanc/db
      - ./orthanc/orthanc.json:/etc/orthanc/orthanc.json:ro
      - ./orthanc/route.lua:/etc/orthanc/route.lua:ro
      - ./orthanc/with-password.sh:/with-password.sh:ro

  dejascan:
    <<: *dejascan
    build: .

  dejascan-gpu:
    <<: *dejascan
    profiles: [gpu]
    build:
      context: .
      args:
        TORCH_OPTIONS: ""
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

networks:
  default:
    ipam:
      config:
        - subnet: 172.30.11.0/24

volumes:
  orthanc:
  workspace:
