name: shop
tools:
  - {name: look, timeout: 2s, effect: read_only, http: {method: POST, url: "http://tools.invalid/look"}}
  - {name: reserve, timeout: 2s, effect: idempotent, http: {method: POST, url: "http://tools.invalid/reserve"}}
  - {name: charge, timeout: 2s, approval: {deadline: 2s}, http: {method: POST, url: "http://tools.invalid/charge"}}
  - {name: ship, timeout: 2s, on_unknown: fail, http: {method: POST, url: "http://tools.invalid/ship"}}
