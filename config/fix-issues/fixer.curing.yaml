name: fixer
agent: fixer
queue: issues
output:
  - {name: patch, path: "patches/{{ item_id }}.patch", send: patch}
  - {name: message, path: "patches/{{ item_id }}.txt", when: changed_files}
