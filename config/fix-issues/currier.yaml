# Fixes issues. claude works in a checkout of REPOSITORY, the tests judge it, and the patch goes to patches/.
#   currier submit issues --id 42 --var branch=main --text "add() subtracts"
runners:
  claude:
    env: {ANTHROPIC_API_KEY: "{{env:ANTHROPIC_API_KEY}}"}
    quota: {runs: 50, window: 5h}
