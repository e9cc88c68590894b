# Run these with `remit test`. They need no server.

# What the business system answers.
replies:
  GET /orders/o-77:
    body: {customer: c-104, total: "200.00"}
  POST /refunds:
    body: {id: r-1}

# The first steps of every test.
setup:
  - open: refund
    subject: c-104
    inputs: {order: o-77}

tests:
  - name: a small refund is paid once
    steps:
      - call: shop.refund
        params: {order: o-77, amount: "120.00"}
        expect: {state: succeeded, object: r-1}
      - call: shop.refund
        params: {order: o-77, amount: "10.00"}
        expect: {state: refused, code: already_done}

  - name: a large refund waits for a supervisor
    steps:
      - call: shop.refund
        params: {order: o-77, amount: "150.00"}
        expect: {state: awaiting_approval, policies: large-refund}
      - approve: supervisor-1
        expect: succeeded

  - name: a refund cannot exceed the order's total
    steps:
      - call: shop.refund
        params: {order: o-77, amount: "200.01"}
        expect: {state: refused, code: policy_silent}

  - name: another customer's order cannot be refunded
    replies:
      GET /orders/o-77:
        body: {customer: c-200, total: "200.00"}
    steps:
      - call: shop.refund
        params: {order: o-77, amount: "10.00"}
        expect: {state: refused, code: outside_subject_role}
