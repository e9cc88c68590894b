# A shop's support agents. Whoever runs the example fills in the agents' keys and the systems' addresses.
version: 1
tenant: shop

sign_in:
  issuer: local
  people:
    admin: owner
    supervisor-1: supervisor
    supervisor-2: supervisor
  groups:
    customers: customer

roles:
  owner:
    powers: [admin, revoke, lift, compensate, settle, audit, govern, watch]
  customer:
    tools:
      shop.orders: {rows: {customer: {is_subject: true}}, fields: [id, total, status]}
      shop.reviews: {}
      shop.refund: {facts: {customer: {is_subject: true}}}
      shop.export: {}
      warehouse.ship: {}
  supervisor:
    approves:
      shop.refund: {params: {amount: {max: 500}}}
  support:
    tools: {shop.orders: {}, shop.reviews: {}, shop.refund: {}, shop.export: {}, warehouse.ship: {}}
  researcher:
    tools: {shop.orders: {}, shop.reviews: {}, shop.export: {}}

agents:
  concierge: {owner: support-team, roles: support, delegates_to: [operations, payments, research]}
  operations: {owner: support-team, roles: support, delegates_to: payments}
  payments: {owner: finance-team, roles: support}
  research: {owner: data-team, roles: researcher}

systems:
  shop:
    url: http://127.0.0.1:8077
    credential: {bearer: shop-write}
    read_credential: {bearer: shop-read}
    timeout: 2s
  warehouse:
    keys: []

tools:
  shop.orders:
    kind: read
    system: shop
    title: List orders
    call: {method: GET, path: /orders, result: orders}
  shop.reviews:
    kind: read
    system: shop
    title: Read the reviews of $params.product
    classification: public
    params: {product: string}
    call: {method: GET, path: /products/$params.product/reviews, result: reviews}
  shop.refund:
    kind: write
    system: shop
    title: Refund $params.amount EUR for $params.order
    description: Pays money back for an order.
    params:
      order: {type: string, designated: true}
      amount: money
      destination: {type: string, optional: true, designated: {fact: payment_method}}
    facts:
      path: /orders/$params.order
      fields: {customer: string, total: {type: money, currency: EUR}, payment_method: string, status: string}
    prior_state: status
    call:
      path: /refunds
      body: {order: $params.order, amount: $params.amount, to: $facts.payment_method, reference: $action}
      object: id
      result: .
      resulting_state: status
    doubt:
      mode: lookup
      settles_in: 3s
      lookup: {path: /refunds, query: {reference: $action}, matches: refunds, object: id, result: .}
    undo: {path: /refunds/$object/cancel}
    business_key: order
    spends: {EUR: amount}
  shop.export:
    kind: send
    system: shop
    title: Mail $params.records order records to $params.to
    description: Mails a customer's order history.
    classification: personal
    params:
      to: {type: email, designated: true}
      records: {type: integer, default: 10}
    call: {path: /exports, body: {customer: $subject, to: $params.to, records: $params.records}, object: id}
    spends: {records: records}
  warehouse.ship:
    kind: write
    system: warehouse
    title: Ship parcel $params.parcel
    params: {parcel: string}

tasks:
  refund:
    purpose: refund
    roles: customer
    agents: [concierge, operations]
    inputs: {order: string}
    tools:
      shop.orders: {}
      shop.reviews: {}
      shop.refund: {params: {order: $order}}
  returns:
    purpose: refund
    roles: customer
    agents: concierge
    inputs: {orders: {type: list, items: string}}
    tools:
      shop.refund: {params: {order: {one_of: $orders}}}
    budgets: {EUR: "1000"}
  recall:
    purpose: recall
    roles: customer
    agents: concierge
    inputs: {orders: {type: list, items: string}}
    tools:
      shop.refund: {params: {order: {one_of: $orders}}}
    budgets: {EUR: "1000"}
  research:
    purpose: research
    roles: customer
    agents: concierge
    inputs: {email: email}
    tools:
      shop.orders: {}
      shop.reviews: {}
      shop.export:
        - params: {to: $email}
        - params: {to: {email_domain: example.com}}
  shipping:
    purpose: shipping
    roles: customer
    agents: operations
    tools: {warehouse.ship: {}}

approvals:
  supervisor: {needs: {supervisor: 1}}

policies: policies.cedar
