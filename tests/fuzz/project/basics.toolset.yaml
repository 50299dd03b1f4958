name: basics
tools: [read]
