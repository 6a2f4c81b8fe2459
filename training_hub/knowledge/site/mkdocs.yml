# What every site of incidents shares: ours inherits it, and `training-hub incidents site` builds from it.
site_url: !ENV [SITE_URL, null]
not_in_nav: /incidents/

# No web fonts, and no repo_url, whose badge calls GitHub's API: the site loads nothing from outside.
theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.tabs
    - navigation.top
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
      accent: teal
      toggle: {icon: material/weather-night, name: Dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
      accent: teal
      toggle: {icon: material/weather-sunny, name: Light mode}
extra_css: [theme/site.css]
extra_javascript:
  - {path: theme/search.js, type: module}
  - {path: theme/paste.js, type: module}
  - {path: theme/filters.js, type: module}

plugins:
  # Punctuation separates words, so that a pasted error line finds the page that quotes it. `_` does not.
  - search:
      separator: "[\\s\\-,:;!=\\[\\]()<>{}\"'`/.|*+~^]+"
      fields:
        tags: {boost: 100}

markdown_extensions:
  - admonition
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  anchors: warn
