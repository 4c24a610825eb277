# An S3 store for one workstation, with the bucket `embryoflow`. It listens on this machine only.
# Choose AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, export them, and: docker compose -f docker/compose.yaml up --wait
name: embryoflow
services:
  minio:
    image: ${MINIO_IMAGE:-minio/minio:RELEASE.2025-09-07T16-13-09Z}
    entrypoint: [sh, -c, "mkdir -p /data/embryoflow && exec minio server /data --address 127.0.0.1:9000"]
    network_mode: host
    environment:
      MINIO_ROOT_USER: ${AWS_ACCESS_KEY_ID:?choose a name}
      MINIO_ROOT_PASSWORD: ${AWS_SECRET_ACCESS_KEY:?choose a password of 8 characters or more}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    healthcheck:
      test:
        - CMD
        - bash
        - -c
        - >-
          exec 3<> /dev/tcp/127.0.0.1/9000
          && printf 'GET /minio/health/cluster HTTP/1.0\r\nHost: localhost\r\n\r\n' >&3
          && read _ code _ <&3 && ((code == 200))
      interval: 3s
      retries: 20
    volumes: [store:/data]
    restart: unless-stopped
volumes:
  store:
