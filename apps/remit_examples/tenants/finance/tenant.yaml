# Preparing a payment release and executing it are separate rights, held by separate actors.
version: 1
tenant: finance

sign_in:
  issuer: local
  people: {admin: owner, arranger-1: [arranger, treasurer], treasurer-1: treasurer}

roles:
  owner:
    powers: [admin, revoke, lift, compensate, settle, audit, govern, watch]
  arranger:
    tools: {release.prepare: {}}
  treasurer:
    powers: act
    tools:
      release.execute: {facts: {amount: {max: 5000000}}}
  closing:
    tools: {release.prepare: {}, release.execute: {}}

agents:
  closer: {owner: deal-desk, roles: closing}

systems:
  bank:
    url: http://127.0.0.1:8079
    credential: {bearer: bank-write}
    read_credential: {bearer: bank-read}
    timeout: 2s

tools:
  release.prepare:
    kind: draft
    system: bank
    title: Prepare a release of $params.amount for $params.asset to $params.counterparty
    params:
      asset: {type: string, designated: true}
      counterparty: {type: string, designated: true}
      amount: money
    call:
      path: /releases
      body:
        asset: $params.asset
        counterparty: $params.counterparty
        amount: $params.amount
        prepared_by: [$subject, $agent]
      object: id
  release.execute:
    kind: write
    system: bank
    title: Execute release $params.release of $facts.amount
    params: {release: string}
    facts:
      path: /releases/$params.release
      fields: {amount: money, prepared_by: {type: list, items: string}}
    prepared_by: prepared_by
    call: {path: /releases/$params.release/execute, object: id, resulting_state: status}
    doubt: {mode: idempotent, key_window: 24h}
    business_key: release

tasks:
  closing:
    purpose: closing
    roles: arranger
    agents: closer
    inputs: {asset: string, counterparty: string}
    tools:
      release.prepare: {params: {asset: $asset, counterparty: $counterparty}}

policies: policies.cedar
