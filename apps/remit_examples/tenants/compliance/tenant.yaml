# A compliance review in which each agent reads only what its own step needs.
version: 1
tenant: compliance

sign_in:
  issuer: local
  people: {admin: owner, officer-1: reader}

roles:
  owner:
    powers: [admin, revoke, lift, audit, watch]
  reader:
    tools: {case.read: {}, policy.read: {}}

agents:
  orchestrator: {owner: compliance-it, roles: reader, delegates_to: compliance-review}
  compliance-review: {owner: compliance-it, roles: reader, delegates_to: policy-lookup}
  policy-lookup: {owner: compliance-it, roles: reader}

systems:
  library:
    url: http://127.0.0.1:8080
    credential: {bearer: library-write}

tools:
  case.read:
    kind: read
    system: library
    title: Read case $params.case
    classification: confidential
    params: {case: integer}
    call: {method: GET, path: /documents/case-$params.case, result: text}
  policy.read:
    kind: read
    system: library
    title: Read policy section $params.section
    params: {section: integer}
    call: {method: GET, path: /documents/section-$params.section, result: text}

tasks:
  review:
    purpose: compliance review
    roles: reader
    agents: orchestrator
    tools: {case.read: {}, policy.read: {}}

policies: policies.cedar
