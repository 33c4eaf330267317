apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: high}
value: 7
---
apiVersion: v1
kind: LimitRange
metadata: {name: a}
spec: {limits: [{type: Container, default: {memory: 64Mi}, defaultRequest: {cpu: 10m}}]}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: a}
spec: {hard: {pods: "20", requests.cpu: "1", limits.memory: 1Gi, requests.storage: 9Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec: {replicas: 2, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {priorityClassName: high, containers: [{name: a, image: "b:1"}]}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ordered}
spec: {replicas: 3, serviceName: db, selector: {matchLabels: {app: ordered}}, template: {metadata: {labels: {app: ordered}}, spec: {containers: [{name: a, image: "b:1"}]}}, volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: parallel}
spec: {replicas: 3, podManagementPolicy: Parallel, selector: {matchLabels: {app: parallel}}, template: {metadata: {labels: {app: parallel}}, spec: {containers: [{name: a, image: "b:1"}]}}, volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: indexed}
spec: {completions: 5, parallelism: 2, completionMode: Indexed, template: {metadata: {labels: {app: a}}, spec: {restartPolicy: Never, containers: [{name: a, image: "b:1"}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: queue}
spec: {parallelism: 3, template: {metadata: {labels: {app: a}}, spec: {restartPolicy: Never, containers: [{name: a, image: "b:1"}]}}}
