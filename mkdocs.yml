site_name: Spillover
site_description: How well adversarial examples carry over from one image model to others
site_dir: build/site
use_directory_urls: false

theme:
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - index.md
  - Guides: [own-attack.md, paper.md, peers.md, audit.md, verify.md]
  - Reference:
      - studies.md
      - data.md
      - models.md
      - encoders.md
      - language-models.md
      - hog.md
      - gradients.md
      - services.md
      - attacks.md
      - threats.md
      - defences.md
      - reports.md
      - statistics.md
      - api.md
  - Results: [leaderboard.md, encoder-transfer.md, feature-transformation.md, hog-transfer.md, speed.md]
  - architecture.md

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
