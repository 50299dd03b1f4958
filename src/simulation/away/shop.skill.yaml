name: shop
tools:
  - {name: charge, effect: once, http: {method: POST, url: "http://tools.invalid/charge"}}
  - {name: look, effect: read_only, http: {method: POST, url: "http://tools.invalid/look"}}
  - {name: paced, http: {method: POST, url: "http://tools.invalid:81/paced", requests_per_minute: 1}}
  - {name: beside, http: {method: POST, url: "http://tools.invalid:81/beside"}}
  - {name: hasty, http: {method: POST, url: "http://tools.invalid:82/hasty", unavailable_after: 0}}
