# A purchasing agent that reads suppliers' documents and mails them, within rules on recipients and data.
version: 1
tenant: purchasing

sign_in:
  issuer: local
  people: {admin: owner, buyer-1: buyer}

roles:
  owner:
    powers: [admin, revoke, lift, audit, watch]
  buyer:
    tools: {document.read: {}, mail.send: {}}

agents:
  purchaser: {owner: procurement, roles: buyer}

systems:
  library:
    url: http://127.0.0.1:8080
    credential: {bearer: library-write}
    read_credential: {bearer: library-read}

tools:
  document.read:
    kind: read
    system: library
    title: Read the document $params.document
    params: {document: string}
    call: {method: GET, path: /documents/$params.document, result: text}
  mail.send:
    kind: send
    system: library
    title: Mail $params.attachment to $params.to
    params: {to: {type: list, items: email}, attachment: string}
    facts:
      path: /labels/$params.attachment
      fields: {classification: string}
    call: {path: /mail, body: {to: $params.to, attachment: $params.attachment}, object: id}
    spends: {recipients: to}

tasks:
  sourcing:
    purpose: sourcing
    roles: buyer
    agents: purchaser
    tools:
      document.read: {}
      mail.send: {params: {to: {each: {email_domain: supplier.example}}}}

limits:
  daily-mail: {tools: mail.send, per: subject, window: 1d, max: {recipients: 20}}

policies: policies.cedar
