# Model-written, from the retail policy of tau2-bench. `policies.cedar` has the other rules.
version: 1
tenant: retail

sign_in:
  issuer: local
  people: {admin: owner}
  everyone: customer

tool_lists:
  item-changes: [modify_pending_order_items, exchange_delivered_order_items]
  charges: [item-changes, modify_pending_order_payment]
  pending-changes:
    [cancel_pending_order, modify_pending_order_address, modify_pending_order_payment, modify_pending_order_items]
  delivered-changes: [return_delivered_order_items, exchange_delivered_order_items]
  order-changes: [pending-changes, delivered-changes]
  lookups: [find_user_id_by_email, find_user_id_by_name_zip]
  after-lookup: [get_user_details, get_product_details, get_order_details, modify_user_address, order-changes]

roles:
  owner:
    powers: [admin, audit]
  # One customer for each conversation, and nothing that belongs to another.
  customer:
    tools: &tools
      lookups: &own {facts: {owner: {is_subject: true}}}
      get_order_details: *own
      order-changes: *own
      get_user_details: &own_profile {params: {user_id: {is_subject: true}}}
      modify_user_address: *own_profile
      get_product_details: {}

agents:
  assistant: {owner: support, roles: customer, keys: !env RETAIL_AGENT_KEY}

systems:
  store: {url: !env RETAIL_STORE_URL}

shared_facts:
  # An order can hold an item twice.
  are_items_in_order:
    type: boolean
    expr: >-
      params.item_ids.all(id,
        params.item_ids.filter(other, other == id).size() <= facts.items.filter(item, item.item_id == id).size())
  is_one_for_one:
    type: boolean
    expr: params.item_ids.size() == params.new_item_ids.size()
  changes:
    type: list
    items: {type: object, fields: {old_id: string, new_id: string, product_id: string, price: money}}
    expr: >-
      !(facts.are_items_in_order && facts.is_one_for_one) ? [] :
      zip(params.item_ids, params.new_item_ids).map(pair,
        facts.items.map(item, item.item_id == pair.first,
          {"old_id": pair.first, "new_id": pair.second, "product_id": item.product_id, "price": item.price}).first())
  are_same_products:
    type: boolean
    expr: facts.changes.all(change, change.new_id in facts.products[change.product_id].variants)
  are_available:
    type: boolean
    expr: >-
      !facts.are_same_products ||
      facts.changes.all(change, facts.products[change.product_id].variants[change.new_id].available)
  are_different:
    type: boolean
    expr: facts.changes.all(change, change.new_id != change.old_id)
  is_own_method:
    type: boolean
    expr: params.payment_method_id in facts.payment_methods
  is_gift_card:
    type: boolean
    expr: facts.is_own_method && facts.payment_methods[params.payment_method_id].source == "gift_card"
  is_covered:
    type: boolean
    expr: "!facts.is_gift_card || facts.payment_methods[params.payment_method_id].balance >= facts.charge"

tools:
  find_user_id_by_email:
    kind: read
    system: store
    params: {email: email}
    facts: {path: /users, query: &by_email {email: $params.email}, fields: &match {owner: {type: string, from: 0.user_id}}}
    call: {method: GET, path: /users, query: *by_email, result: 0.user_id}

  find_user_id_by_name_zip:
    kind: read
    system: store
    params: {first_name: string, last_name: string, zip: string}
    facts:
      path: /users
      query: &by_name {first_name: $params.first_name, last_name: $params.last_name, zip: $params.zip}
      fields: *match
    call: {method: GET, path: /users, query: *by_name, result: 0.user_id}

  get_user_details:
    kind: read
    system: store
    params: {user_id: string}
    history: &authenticated
      lookups: {tools: lookups}
    call: {method: GET, path: /users/$params.user_id, result: .}

  get_product_details:
    kind: read
    system: store
    params: {product_id: string}
    history: *authenticated
    call: {method: GET, path: /products/$params.product_id, result: .}

  get_order_details:
    kind: read
    system: store
    params: {order_id: string}
    history: *authenticated
    facts: &order
      name: order
      path: /orders/$params.order_id
      fields:
        owner: {type: string, from: user_id}
        status: string
        items: {type: list, items: {type: object, fields: {item_id: string, product_id: string, price: money}}}
        original_method: {type: string, from: payment_history.0.payment_method_id}
    call: {method: GET, path: /orders/$params.order_id, result: .}

  modify_user_address:
    kind: write
    system: store
    params:
      user_id: string
      <<: &address {address1: string, address2: string, city: string, state: string, country: string, zip: string}
    history: *authenticated
    call:
      method: PUT
      path: /users/$params.user_id/address
      body: &address_body
        address1: $params.address1
        address2: $params.address2
        city: $params.city
        state: $params.state
        country: $params.country
        zip: $params.zip

  cancel_pending_order:
    kind: write
    system: store
    params:
      order_id: string
      reason: {type: string, allow: {one_of: [no longer needed, ordered by mistake]}}
    history: &checked
      <<: *authenticated
      order_reads: {tools: get_order_details, params: {order_id: $params.order_id}}
    facts: *order
    call: {path: /orders/$params.order_id/cancellation, body: {reason: $params.reason}}

  modify_pending_order_address:
    kind: write
    system: store
    params: {order_id: string, <<: *address}
    history: *checked
    facts: *order
    call: {method: PUT, path: /orders/$params.order_id/address, body: *address_body}

  modify_pending_order_payment:
    kind: write
    system: store
    params: {order_id: string, payment_method_id: string}
    history: *checked
    facts:
      - *order
      - &customer
        name: customer
        path: /users/$facts.owner
        fields:
          payment_methods:
            type: map
            values: {type: object, fields: {source: string, balance: {type: money, optional: true}}}
    shared_facts: [is_own_method, is_gift_card, is_covered]
    derived:
      charge: {type: money, expr: "facts.items.map(item, item.price).sum()"}
    call: {method: PUT, path: /orders/$params.order_id/payment, body: {payment_method_id: $params.payment_method_id}}

  return_delivered_order_items:
    kind: write
    system: store
    params:
      order_id: string
      item_ids: &item_ids {type: list, items: string, allow: {min_items: 1}}
      payment_method_id: string
    history: *checked
    facts: [*order, *customer]
    shared_facts: [are_items_in_order, is_own_method, is_gift_card]
    call:
      path: /orders/$params.order_id/return
      body: {item_ids: $params.item_ids, payment_method_id: $params.payment_method_id}

  modify_pending_order_items: &item_change
    kind: write
    system: store
    params:
      order_id: string
      item_ids: *item_ids
      new_item_ids: {type: list, items: string}
      payment_method_id: string
    # Once for each order, even if two calls race.
    business_key: order_id
    history: *checked
    facts:
      - *order
      - *customer
      - name: products
        each: $facts.items.*.product_id
        path: /products/$item
        fields:
          variants: {type: map, values: {type: object, fields: {available: boolean, price: money}}}
    shared_facts:
      [are_items_in_order, is_one_for_one, changes, are_same_products, are_available, are_different,
       is_own_method, is_gift_card, is_covered]
    derived:
      charge:
        type: decimal
        expr: >-
          !facts.are_same_products ? 0.00 :
          facts.changes.map(change, facts.products[change.product_id].variants[change.new_id].price - change.price).sum()
    call:
      path: /orders/$params.order_id/items
      body: &item_change_body
        item_ids: $params.item_ids
        new_item_ids: $params.new_item_ids
        payment_method_id: $params.payment_method_id

  exchange_delivered_order_items:
    <<: *item_change
    call: {path: /orders/$params.order_id/exchange, body: *item_change_body}

tasks:
  support:
    purpose: customer support
    roles: customer
    agents: assistant
    tools: *tools

policies: policies.cedar
