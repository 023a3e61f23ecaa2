# A Hugging Face name, or a path in one of `volumes`.
model: ""
# More flags of `plimsoll serve`. Give `plimsoll plan` the same.
args: []
# The output of `plimsoll plan MODEL --json`, given as --set-file plan=plan.json.
# The hosts, GPUs, memory and /dev/shm follow from it.
plan: ""
# A Secret with the keys api-key, join-secret (for several hosts) and, for gated models, hf-token.
# Left empty, it is the Secret `plimsoll` if the namespace has one. Otherwise the chart makes its own, with random
# values that upgrades keep. `helm template` cannot see the cluster, so name one there.
secretName: ""
# Lets anyone who can reach the Service call it, with no api-key.
allowKeyless: false

image:
  repository: plimsoll
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Copies of a node of one host. For several nodes of several hosts, make a release for each.
replicas: 1
gpuResource: nvidia.com/gpu
# Added to each pod's limits, such as rdma/ib: 1.
extraResources: {}
# The longest that a download and a load may take.
startupSeconds: 3600
drainSeconds: 20

service:
  type: ClusterIP
  annotations: {}

# Where downloads go. With a persistentVolumeClaim they outlive the pod.
cache: {}
volumes: []
volumeMounts: []
env: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
runtimeClassName: ""
