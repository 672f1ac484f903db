# Delivers a bundle from `jetship build --out` to the hosts of an inventory:
#
#   ansible-playbook -i inventory.ini ansible/deploy.yml -e jetship_bundle=$PWD/dist/resnet18-jetson-nano.tar
- name: Deploy a jetship bundle
  hosts: "{{ jetship_hosts | default('all') }}"
  gather_facts: false # Facts would need Python on the device.
  serial:
    - 1 # The canary.
    - "{{ jetship_batch | default(10) }}"
  max_fail_percentage: "{{ jetship_max_fail_percentage | default(0) }}"
  roles:
    - jetship
