# The six services and the console on one host, against your own Kafka and PostgreSQL. See docs/deploying.md.
# `remit setup /etc/remit` writes each service's files. Add common.env and tls/, and give it all to user 10001.
# FOLDER names another directory than /etc/remit. Of the files in `env_file`, the last one wins.
name: remit

x-part: &part
  image: remit
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: 512m
  stop_grace_period: 30s
  environment:
    REMIT_HOST: 0.0.0.0
    REMIT_TLS_CERT_FILE: /etc/remit/tls/tls.crt
    REMIT_TLS_KEY_FILE: /etc/remit/tls/tls.key
    REMIT_TLS_CA_FILE: /etc/remit/tls/ca.crt

services:
  intent:
    <<: *part
    command: [serve, intent]
    ports: ["8001:8000"]
    env_file: [compose.env, "${FOLDER:-/etc/remit}/compose/intent.env", "${FOLDER:-/etc/remit}/common.env"]
    volumes:
      - ${FOLDER:-/etc/remit}/trust.json:/etc/remit/trust.json:ro
      - ${FOLDER:-/etc/remit}/keys/intent:/etc/remit/keys/intent:ro
      - ${FOLDER:-/etc/remit}/secrets/intent:/etc/remit/secrets/intent:ro
      - ${FOLDER:-/etc/remit}/tls:/etc/remit/tls:ro
      - ${FOLDER:-/etc/remit}/compose/ca:/etc/remit/compose/ca:ro
  authority:
    <<: *part
    command: [serve, authority]
    ports: ["8002:8000"]
    env_file: [compose.env, "${FOLDER:-/etc/remit}/compose/authority.env", "${FOLDER:-/etc/remit}/common.env"]
    volumes:
      - ${FOLDER:-/etc/remit}/trust.json:/etc/remit/trust.json:ro
      - ${FOLDER:-/etc/remit}/keys/authority:/etc/remit/keys/authority:ro
      - ${FOLDER:-/etc/remit}/secrets/authority:/etc/remit/secrets/authority:ro
      - ${FOLDER:-/etc/remit}/tls:/etc/remit/tls:ro
      - ${FOLDER:-/etc/remit}/compose/ca:/etc/remit/compose/ca:ro
  policy:
    <<: *part
    command: [serve, policy]
    ports: ["8003:8000"]
    env_file: [compose.env, "${FOLDER:-/etc/remit}/compose/policy.env", "${FOLDER:-/etc/remit}/common.env"]
    volumes:
      - ${FOLDER:-/etc/remit}/trust.json:/etc/remit/trust.json:ro
      - ${FOLDER:-/etc/remit}/keys/policy:/etc/remit/keys/policy:ro
      - ${FOLDER:-/etc/remit}/secrets/policy:/etc/remit/secrets/policy:ro
      - ${FOLDER:-/etc/remit}/tls:/etc/remit/tls:ro
      - ${FOLDER:-/etc/remit}/compose/ca:/etc/remit/compose/ca:ro
  executor:
    <<: *part
    command: [serve, executor]
    ports: ["8004:8000"]
    env_file: [compose.env, "${FOLDER:-/etc/remit}/compose/executor.env", "${FOLDER:-/etc/remit}/common.env"]
    volumes:
      - ${FOLDER:-/etc/remit}/trust.json:/etc/remit/trust.json:ro
      - ${FOLDER:-/etc/remit}/keys/executor:/etc/remit/keys/executor:ro
      - ${FOLDER:-/etc/remit}/secrets/executor:/etc/remit/secrets/executor:ro
      - ${FOLDER:-/etc/remit}/tls:/etc/remit/tls:ro
      - ${FOLDER:-/etc/remit}/compose/ca:/etc/remit/compose/ca:ro
  evidence:
    <<: *part
    command: [serve, evidence]
    ports: ["8005:8000"]
    env_file: [compose.env, "${FOLDER:-/etc/remit}/compose/evidence.env", "${FOLDER:-/etc/remit}/common.env"]
    volumes:
      - ${FOLDER:-/etc/remit}/trust.json:/etc/remit/trust.json:ro
      - ${FOLDER:-/etc/remit}/keys/evidence:/etc/remit/keys/evidence:ro
      - ${FOLDER:-/etc/remit}/secrets/evidence:/etc/remit/secrets/evidence:ro
      - ${FOLDER:-/etc/remit}/tls:/etc/remit/tls:ro
      - ${FOLDER:-/etc/remit}/compose/ca:/etc/remit/compose/ca:ro
  revocation:
    <<: *part
    command: [serve, revocation]
    ports: ["8006:8000"]
    env_file: [compose.env, "${FOLDER:-/etc/remit}/compose/revocation.env", "${FOLDER:-/etc/remit}/common.env"]
    volumes:
      - ${FOLDER:-/etc/remit}/trust.json:/etc/remit/trust.json:ro
      - ${FOLDER:-/etc/remit}/keys/revocation:/etc/remit/keys/revocation:ro
      - ${FOLDER:-/etc/remit}/secrets/revocation:/etc/remit/secrets/revocation:ro
      - ${FOLDER:-/etc/remit}/tls:/etc/remit/tls:ro
      - ${FOLDER:-/etc/remit}/compose/ca:/etc/remit/compose/ca:ro
  console:
    <<: *part
    command: [serve, console]
    ports: ["8443:8000"]
    env_file: [compose.env, "${FOLDER:-/etc/remit}/compose/console.env", "${FOLDER:-/etc/remit}/common.env"]
    volumes: ["${FOLDER:-/etc/remit}/tls:/etc/remit/tls:ro"]
