site_name: dejascan
site_dir: build/manual
strict: true
theme:
  name: mkdocs
  highlightjs: false  # it would be loaded from the internet
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
nav:
  - Start:
      - index.md
      - install.md
      - words.md
  - Guides:
      - deployment.md
      - visits.md
      - datasets.md
      - review.md
  - Reference:
      - commands.md
      - configuration.md
      - pacs.md
      - operations.md
      - formats.md
      - cases.md
      - verdicts.md
      - reports.md
      - api.md
      - conformance.md
      - security.md
  - How it works:
      - matching.md
      - accuracy.md
      - speed.md
      - training.md
      - contributing.md
  - upgrading.md
