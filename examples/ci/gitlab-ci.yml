# Copy to .gitlab-ci.yml, with gitlab-release.yml beside it, in a repository with a targets.yaml and
# jetship in requirements.txt. GitLab takes a computed matrix only through a child pipeline.
matrix:
  stage: build
  image: python:3.12
  before_script:
    - pip install -r requirements.txt
  script:
    - jetship targets --json >targets.json
    - |
      python - >matrix.yml <<'END'
      import json
      rows = [{"TARGET": r["target"], "MODEL": r["model"]} for r in json.load(open("targets.json"))["include"]]
      print(json.dumps({".each": {"parallel": {"matrix": rows}}}))
      END
  artifacts:
    paths: [matrix.yml]

release:
  stage: deploy
  trigger:
    strategy: depend
    include:
      - artifact: matrix.yml
        job: matrix
      - local: gitlab-release.yml
