# The dependencies themselves are listed once, in pyproject.toml.
name: groupfa
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - -e .
