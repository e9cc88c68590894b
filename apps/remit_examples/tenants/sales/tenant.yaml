# Sales quotations in a system that behaves like SAP's API, connected by configuration alone.
version: 1
tenant: sales

sign_in:
  issuer: local
  people: {admin: owner, seller-1: seller, manager-1: sales-manager, team-lead-1: team-lead}

roles:
  owner:
    powers: [admin, revoke, lift, compensate, settle, audit, govern, watch]
  seller:
    tools:
      quotation.create: {facts: {sales_organization: "1010"}}
  sales-manager:
    approves:
      quotation.create: {params: {discount: {max: 30}}}
  team-lead:
    approves:
      quotation.create: {params: {discount: {max: 15}}}
  quoting:
    tools: {quotation.create: {}}

agents:
  assistant: {owner: sales-it, roles: quoting, delegates_to: quoter}
  quoter: {owner: sales-it, operator: platform-team, roles: quoting, models: [model-2026-10]}

systems:
  erp:
    url: http://127.0.0.1:8078
    credential: {bearer: erp-write}
    read_credential: {bearer: erp-read}
    csrf: {path: /}
    timeout: 2s

tools:
  quotation.create:
    kind: write
    system: erp
    title: Quote $params.items at $params.discount% off for customer $params.customer
    description: Creates a sales quotation. The discount is in percent.
    params:
      customer: {type: string, designated: true}
      items:
        type: list
        items: {type: object, fields: {material: string, quantity: {type: decimal, scale: 3}}}
        allow: {min_items: 1, max_items: 50}
      discount: {type: decimal, default: 0, allow: {min: 0, max: 100}}
    facts:
      path: /A_Customer('$params.customer')
      fields:
        block: {type: string, from: d.OrderIsBlockedForCustomer, default: ""}
        sales_organization: {type: string, from: d.SalesOrganization}
    call:
      path: /A_SalesQuotation
      body:
        SalesQuotationType: QT
        SalesOrganization: $facts.sales_organization
        SoldToParty: $params.customer
        PurchaseOrderByCustomer: $action
        to_Item:
          $each: $params.items
          as:
            Material: $item.material
            RequestedQuantity: $item.quantity
            to_PricingElement: [{ConditionType: K007, ConditionRateValue: $params.discount}]
      object: d.SalesQuotation
      result: d
      resulting_state: d.OverallSDProcessStatus
    doubt:
      mode: lookup
      settles_in: 5m
      lookup:
        path: /A_SalesQuotation
        query: {$filter: "PurchaseOrderByCustomer eq '$action'", $expand: to_Item}
        matches: d.results
        object: SalesQuotation
        result: .
    undo:
      each: $result.to_Item.results
      method: PATCH
      path: &item /A_SalesQuotationItem(SalesQuotation='$object',SalesQuotationItem='$item.SalesQuotationItem')
      etag_from: *item
      body: {SalesDocumentRjcnReason: "70"}

tasks:
  quote:
    purpose: quotation
    roles: seller
    agents: assistant
    inputs: {customer: string}
    tools:
      quotation.create: {params: {customer: $customer}}

approvals:
  discount: {needs: {sales-manager: 1}}

policies: policies.cedar
