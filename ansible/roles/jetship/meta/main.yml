galaxy_info:
  role_name: jetship
  description: Deliver a jetship bundle and call its installer. Needs no Python on the device.
  min_ansible_version: "2.15"
dependencies: []
