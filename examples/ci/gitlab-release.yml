# The child pipeline of gitlab-ci.yml, which defines `.each`: one job for each TARGET and MODEL.
#
# The protected variables SSH_KEY and SSH_KNOWN_HOSTS hold the key and the devices' host keys.
stages: [build, rehearse, deploy]

variables:
  JETSHIP_CACHE: $CI_PROJECT_DIR/jetship-cache

default:
  image: python:3.12
  before_script:
    - pip install -r requirements.txt

build:
  extends: .each
  stage: build
  script:
    - jetship build --target "$TARGET" --model "$MODEL" --toolchain native --out dist
  artifacts:
    # The simulated board computes with the CUDA source, which a bundle never holds.
    paths: [dist, jetship-cache/cuda-source]

rehearse:
  extends: .each
  stage: rehearse
  script:
    - jetship deploy --target "$TARGET" --bundle "dist/$MODEL-$TARGET.tar" --host "sim://$TARGET" --no-hooks --junit junit.xml
  artifacts:
    when: always
    reports: {junit: junit.xml}

deploy:
  extends: .each
  stage: deploy
  dependencies: [build]
  tags: [devices] # A runner that can reach them.
  environment: production
  resource_group: $MODEL-$TARGET
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    # The targets say `ssh_config: ssh_config`: see the file of that name beside this one.
    - |
      printf '%s\n' "$SSH_KNOWN_HOSTS" >known_hosts
      eval "$(ssh-agent -s)"
      trap 'ssh-agent -k' EXIT
      printf '%s\n' "$SSH_KEY" | ssh-add -
      jetship deploy --target "$TARGET" --bundle "dist/$MODEL-$TARGET.tar" --require-hardware \
        --restore --report report.json --junit junit.xml
  artifacts:
    when: always
    paths: [report.json, jetship-cache/logs]
    reports: {junit: junit.xml}
