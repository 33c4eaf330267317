# The objects that the DaemonSets of the benchmark use. REPLICAS is a hundredth of the fleet.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  settings.toml: |
    interval = 10
    upstream = "collector.default.svc.cluster.local:8080"
    [retry]
    attempts = 5
---
apiVersion: v1
kind: ConfigMap
metadata: {name: variables}
data: {LOG_LEVEL: info, REGION: north}
---
apiVersion: v1
kind: Secret
metadata: {name: credentials}
stringData: {token: 5f0c1c3e8a7b4d21b9e6a0d47c2f91aa}
---
apiVersion: v1
kind: Service
metadata: {name: collector}
spec:
  selector: {app: collector}
  ports: [{port: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: sensor}
spec:
  podSelector: {matchLabels: {app: sensor}}
  policyTypes: [Egress]
  egress:
    - to: [{podSelector: {matchLabels: {app: collector}}}]
      ports: [{port: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: collector}
spec:
  replicas: REPLICAS
  selector: {matchLabels: {app: collector}}
  template:
    metadata: {labels: {app: collector}}
    spec:
      containers: [{name: main, image: "registry.example/collector:1", resources: {requests: {cpu: 200m, memory: 128Mi}}}]
      topologySpreadConstraints:
        - {topologyKey: site, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: collector}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cache}
spec:
  replicas: REPLICAS
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      containers: [{name: main, image: "registry.example/cache:1", resources: {requests: {cpu: 100m, memory: 64Mi}}}]
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: site, labelSelector: {matchLabels: {app: collector}}}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: cache}}}
