project:
  type: website
  output-dir: _docs

format:
  html:
    theme: cosmo
    toc: true
    html-math-method: mathml
    code-overflow: wrap
    css: site.css
    include-after-body: site.html

wrap: none
filters: [readme_links.lua, contents.lua]

website:
  title: bpe_nb
  page-navigation: true
  search: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - text: Start here
        href: index.ipynb
      - section: The book
        contents:
          - 00_bpe.ipynb
          - 01_bytes.ipynb
          - 02_pretokenization.ipynb
          - 03_counting.ipynb
          - 04_merging.ipynb
          - 05_encoding.ipynb
          - 06_real_tokenizers.ipynb
          - 07_classic.ipynb
          - 08_faster.ipynb
          - 09_language_model.ipynb
          - 10_compression.ipynb
          - project.ipynb
          - cs336.ipynb
      - section: Guides
        contents:
          - guides/tokenizer.ipynb
          - guides/command_line.ipynb
          - guides/production.ipynb
          - guides/corpora.ipynb
          - guides/shuffling.ipynb
          - guides/chats.ipynb
          - guides/other_tools.ipynb
          - guides/interop.ipynb
          - guides/serving.ipynb
          - guides/mixing.ipynb
          - guides/reshaping.ipynb
          - guides/superwords.ipynb
          - guides/dropout.ipynb
          - guides/classic.ipynb
          - guides/pictures.ipynb
          - guides/reference.ipynb
      - api.ipynb
      - section: Inside the library
        contents:
          - section: Basics
            contents: internals/basics/*.ipynb
          - section: Text
            contents: internals/text/*.ipynb
          - section: The model
            contents: internals/model/*.ipynb
          - section: The engine
            contents: internals/engine/*.ipynb
          - section: Corpora
            contents: internals/corpus/*.ipynb
          - section: Formats
            contents: internals/formats/*.ipynb
          - section: Chats
            contents: internals/chat/*.ipynb
          - section: Jobs
            contents: internals/jobs/*.ipynb
          - section: New vocabularies
            contents: internals/vocabulary/*.ipynb
          - section: The public face
            contents:
              - internals/tokenizer.ipynb
              - internals/under_transformers.ipynb
              - internals/training.ipynb
              - internals/classic.ipynb
              - internals/codes.ipynb
              - internals/stages.ipynb
              - internals/checker.ipynb
              - internals/samples.ipynb
              - internals/compat.ipynb
          - section: Pictures
            contents: internals/display/*.ipynb
          - section: Measuring
            contents: internals/study/*.ipynb
          - section: The command
            contents: internals/cli/*.ipynb
