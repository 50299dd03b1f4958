name: shop
tools:
  - name: find_order
    description: Get an order with its charges.
    parameters:
      type: object
      properties:
        order: {type: string, description: "The order's number, such as A-1042."}
      required: [order]
    http: {method: GET, url: "{{env:SHOP_URL}}/orders/{{order}}"}

  - name: refund
    description: Refund one charge in full.
    # Sent at most once. If a crash hides its outcome, the run waits for a person.
    effect: once
    on_unknown: park
    parameters:
      type: object
      properties:
        charge: {type: string, description: The id of the charge.}
      required: [charge]
    http: {method: POST, url: "{{env:SHOP_URL}}/refunds"}
