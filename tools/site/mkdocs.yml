site_name: ndbridge
docs_dir: ../../docs
site_dir: ../../build/site
use_directory_urls: false  # So that the pages can be opened as files.
strict: true
hooks: [source_pages.py]
theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from another site.
markdown_extensions:
  - codehilite: {guess_lang: false, noclasses: true}
  - toc: {permalink: true}
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: |
  /examples/
  /benchmarks/
  /tests/
nav:
  - index.md
  - installing.md
  - Tutorials:
      - tutorial-operator.md
      - tutorial-extension.md
      - tutorial-runtime.md
      - tutorial-host.md
  - Writing a module:
      - ndb.md
      - c.md
      - bindings.md
      - kernels.md
      - operators.md
      - frameworks.md
      - adapters.md
      - sparse.md
      - moving.md
  - Writing a runtime:
      - ownership.md
      - callbacks.md
      - arrays.md
      - runtimes.md
      - cuda.md
  - Hosting Python:
      - embedding.md
      - workers.md
      - fortran.md
      - shipping.md
  - Working with tensors:
      - dtypes.md
      - records.md
      - views.md
      - copies.md
      - blocks.md
      - exchange.md
      - sharing.md
  - Reference:
      - python.md
      - cpp.md
      - limits.md
      - platforms.md
      - performance.md
      - glossary.md
      - changelog.md
  - For contributors:
      - contributing.md
      - architecture.md
