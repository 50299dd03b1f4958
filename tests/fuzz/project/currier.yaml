# The project that the fuzz targets work in. Nothing in it is ever contacted or started.
definitions: [., ../../../config/shop.skill.yaml]
providers:
  default: {base_url: 'http://model.invalid', model: m, prices: {input: 1, output: 2}}
runners:
  claude: {}
  opencode: {}
