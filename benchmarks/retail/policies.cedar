// Model-written, from the retail policy of tau2-bench. Each @id is a rule in reference_rules.py.

@id("support")
permit (principal, action, resource);

@id("authenticate-first")
@description("First find the customer by e-mail address, or by name and zip code.")
forbid (principal, action in Action::"after-lookup", resource)
unless { context.history.lookups.succeeded > 0 };

@id("read-first")
@description("Check the order's status before changing it.")
forbid (principal, action in Action::"order-changes", resource)
unless { context.history.order_reads.succeeded > 0 };

@id("pending-only")
@description("Only a pending order whose items have not been modified can be cancelled or modified.")
forbid (principal, action in Action::"pending-changes", resource)
unless { context.facts.status == "pending" };

@id("delivered-only")
@description("Only a delivered order can be returned or exchanged.")
forbid (principal, action in Action::"delivered-changes", resource)
unless { context.facts.status == "delivered" };

@id("items-in-order")
@description("Each item must be in the order.")
forbid (principal, action in [Action::"item-changes", Action::"return_delivered_order_items"], resource)
unless { context.facts.are_items_in_order };

@id("one-for-one")
@description("Give one new item for each old item.")
forbid (principal, action in Action::"item-changes", resource)
unless { context.facts.is_one_for_one };

@id("same-product")
@description("A new item must be a variant of the same product as its old item.")
forbid (principal, action in Action::"item-changes", resource)
unless { context.facts.are_same_products };

@id("available")
@description("A new item must be available.")
forbid (principal, action in Action::"item-changes", resource)
unless { context.facts.are_available };

@id("different-option")
@description("A new item must differ from its old item.")
forbid (principal, action in Action::"item-changes", resource)
unless { context.facts.are_different };

@id("own-payment-method")
@description("The payment method must be in the customer's profile.")
forbid (principal, action in Action::"charges", resource)
unless { context.facts.is_own_method };

@id("different-payment-method")
@description("The new payment method must differ from the original one.")
forbid (principal, action == Action::"modify_pending_order_payment", resource)
when { context.params.payment_method_id == context.facts.original_method };

@id("gift-card-balance")
@description("A gift card's balance must cover the charge.")
forbid (principal, action in Action::"charges", resource)
unless { context.facts.is_covered };

@id("refund-destination")
@description("A refund goes to the original payment method, or to an existing gift card.")
forbid (principal, action == Action::"return_delivered_order_items", resource)
unless { context.params.payment_method_id == context.facts.original_method || context.facts.is_gift_card };
