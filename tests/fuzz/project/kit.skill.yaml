name: kit
tools:
  - name: read
    http: {url: 'http://tool.invalid/'}
    parameters: {type: object, properties: {n: {type: integer}}}
  - {name: pay, http: {method: POST, url: 'http://tool.invalid/'}}
