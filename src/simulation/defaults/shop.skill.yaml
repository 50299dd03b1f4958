name: shop
tools:
  - {name: charge, effect: once, http: {method: POST, url: "http://tools.invalid/charge"}}
