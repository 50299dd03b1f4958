name: waits
tools:
  - {name: wait, sleep: {max: 30d}}
  - {name: ask, callback: {deadline: 1s}, http: {method: POST, url: "http://tools.invalid/ask"}}
  - {name: nudge, http: {method: POST, url: "http://tools.invalid/nudge"}}
  - {name: delegate, agent: clerk}
