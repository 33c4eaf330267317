# Boards in QEMU, started when a pod asks for kind=virtual and stopped when they have been idle for ten minutes.
apiVersion: drupe.io/v1
kind: NodeGroup
metadata:
  name: virtual
spec:
  min: 0
  max: 3
  nodeLabels:
    kind: virtual
  provisioner: qemu
  parameters:
    image: /var/lib/drupe/drupe-arm64.img.xz
