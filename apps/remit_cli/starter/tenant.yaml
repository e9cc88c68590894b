# What agents may do in this tenant. Check a change with `remit test` and `remit plan`,
# and publish it with `remit apply`.
version: 1
tenant: TENANT

# Who people are, and their roles. Outside the local stack, name your OIDC provider's issuer.
sign_in:
  issuer: local
  people:
    admin: owner
    supervisor-1: supervisor
    c-104: customer
    user: customer

roles:
  owner:
    powers: [admin, revoke, lift, compensate, settle, audit, govern, watch]
  customer:
    tools:
      shop.refund: {facts: {customer: {is_subject: true}}}
  supervisor:
    approves:
      shop.refund: {params: {amount: {max: 500}}}
  support:
    tools:
      shop.refund: {}

agents:
  operations:
    owner: support-team
    roles: support
    keys: "OPERATIONS_KEY"
    # Lets an MCP client act as this agent:
    #   remit mcp --agent operations --task refund --input order=o-77 --as c-104
    audience: http://127.0.0.1:8079/mcp
  # Without options, `remit mcp` and `remit call` act as this agent, for `user`, in the task `assist`.
  assistant:
    owner: support-team
    roles: support
    keys: "ASSISTANT_KEY"
    audience: http://127.0.0.1:8079/mcp

# `remit shop` runs this one. A real system has a `credential`, which only the executor holds.
systems:
  shop:
    url: http://127.0.0.1:8077

tools:
  shop.refund:
    kind: write
    system: shop
    title: Refund $params.amount EUR for $params.order
    description: Pays money back for an order.
    params:
      order: {type: string, designated: true}
      amount: money
    facts:
      path: /orders/$params.order
      fields: {customer: string, total: money}
    call:
      path: /refunds
      body: {order: $params.order, amount: $params.amount, reference: $action}
      object: id
    doubt:
      mode: lookup
      settles_in: 1m
      lookup: {path: /refunds, query: {reference: $action}, matches: refunds, object: id}
    undo: {path: /refunds/$object/cancel}
    business_key: order
    spends: {EUR: amount}

# What a person can ask an agent to do. Each use is a task, with a mandate for just this.
tasks:
  refund:
    purpose: refund
    roles: customer
    agents: operations
    inputs: {order: string}
    tools:
      shop.refund: {params: {order: $order}}
    budgets: {EUR: 500.00}
  assist:
    purpose: refund
    roles: customer
    agents: assistant
    # In the example shop, o-60 is the order of `user`.
    inputs: {order: {type: string, default: o-60}}
    tools:
      shop.refund: {params: {order: $order}}
    budgets: {EUR: 500.00}

approvals:
  supervisor: {needs: {supervisor: 1}}

policies: policies.cedar
