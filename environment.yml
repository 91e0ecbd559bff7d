# conda env create -f environment.yml && conda activate pkm-explore && pkm-explore
name: pkm-explore
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - torch==2.13.0
      - --editable .
