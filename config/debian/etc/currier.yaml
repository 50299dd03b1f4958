# Every setting is in /usr/share/doc/currier/docs/configuration.md.
# Everyone can read this folder, so keep secrets in credentials: see systemd.md, beside that page.
# After changing a definition file, run `systemctl reload currier`. After changing this one, restart.

store: {path: /var/lib/currier/currier.redb}

providers:
  default:
    base_url: http://127.0.0.1:11434/v1    # any OpenAI-compatible server
    model: qwen3
    # api_key: "{{credential:provider}}"

# Without a broker, the queues are kept in the store.
# broker: {url: "{{credential:broker}}"}

api:
  listen: 127.0.0.1:7750
  # The token is in /etc/credstore/currier.admin, unless `token` is set here.
  # submit_token: "{{credential:producer}}"
